//go:build cgo

package python

import (
	"slices"
	"strings"

	sitter "github.com/tree-sitter/go-tree-sitter"
	grammar "github.com/tree-sitter/tree-sitter-python/bindings/go"
	"golang.org/x/text/unicode/norm"

	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/policy/internal/rule"
)

var (
	syntax   = sitter.NewLanguage(grammar.Language())
	coding   = lazy.Regexp(`^(?:.*\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)`)
	utf8Name = lazy.Regexp(`(?i)^(utf[-_]?8|ascii|us-ascii)$`)
)

type checker struct {
	text     rule.Text
	strict   bool
	imported map[string][]string // what each name may stand for
	found    []policy.Violation

	calledWithOne *node // the function of the last call that has a single argument
}

// A node is a named node of the tree, copied out of C.
type node struct {
	kind, field string
	start, end  int
	children    []*node
}

func (n *node) child(field string) *node {
	for _, child := range n.children {
		if child.field == field {
			return child
		}
	}
	return &node{}
}

func (language) Check(code string, level policy.Level) []policy.Violation {
	// Python ends a line, and so a comment, at a carriage return too.
	code = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(code)
	c := &checker{text: rule.Text{Code: code}, strict: level == policy.Strict, imported: map[string][]string{}}
	if m := coding().FindStringSubmatchIndex(code); m != nil && !utf8Name().MatchString(code[m[2]:m[3]]) {
		c.report(m[2], rule.Encoding, "the code declares an encoding other than UTF-8, which changes how it is read; remove the declaration")
	} else if root := c.parse(); root != nil {
		c.imports(root)
		c.walk(root)
	}
	return c.found
}

func (c *checker) parse() *node {
	parser := sitter.NewParser()
	defer parser.Close()
	if err := parser.SetLanguage(syntax); err != nil {
		c.report(0, rule.Unchecked, "the Python grammar cannot be loaded: "+err.Error())
		return nil
	}
	tree := parseWithin(parser, []byte(c.text.Code), parseBudget)
	if tree == nil {
		c.report(0, rule.TooComplex, "the code takes too long to parse; split it")
		return nil
	}
	defer tree.Close()
	cursor := tree.Walk()
	defer cursor.Close()
	root := c.copyTree(cursor, 0)
	if len(c.found) == 0 && tree.RootNode().HasError() {
		c.report(0, rule.Syntax, "the code does not parse as Python")
	}
	if len(c.found) > 0 {
		return nil
	}
	return root
}

func (c *checker) copyTree(cursor *sitter.TreeCursor, depth int) *node {
	at := cursor.Node()
	n := &node{kind: at.Kind(), field: cursor.FieldName(), start: int(at.StartByte()), end: int(at.EndByte())}
	switch {
	case at.IsError(), at.IsMissing(), n.kind == "exec_statement", n.kind == "print_statement":
		c.report(n.start, rule.Syntax, "the code does not parse as Python 3")
	case depth > rule.MaxDepth:
		c.report(n.start, rule.TooComplex, rule.TooDeep)
	case cursor.GotoFirstChild():
		for more := true; more && len(c.found) == 0; more = cursor.GotoNextSibling() {
			if child := cursor.Node(); child.IsNamed() || child.IsMissing() {
				n.children = append(n.children, c.copyTree(cursor, depth+1))
			}
		}
		cursor.GotoParent()
	}
	return n
}

func (c *checker) report(offset int, id, message string) {
	c.found = append(c.found, policy.Violation(c.text.At(offset, id, message)))
}

func (c *checker) refuse(n *node, name string, ban rule.Ban) {
	c.report(n.start, ban.Rule, rule.Quote(name)+" "+ban.Why)
}

// name returns a name, dotted or not, as Python folds it.
func (c *checker) name(n *node) string {
	if n.kind != "dotted_name" {
		return norm.NFKC.String(c.text.Code[n.start:n.end])
	}
	var parts []string
	for _, part := range n.children {
		if part.kind == "identifier" {
			parts = append(parts, c.name(part))
		}
	}
	return strings.Join(parts, ".")
}

// imports checks every import and records its names, whatever their scope.
func (c *checker) imports(n *node) {
	if !strings.HasSuffix(n.kind, "import_statement") && n.kind != "import_from_statement" {
		for _, child := range n.children {
			c.imports(child)
		}
		return
	}
	from := c.name(n.child("module_name"))
	if n.kind == "future_import_statement" {
		from = "__future__"
	}
	for _, item := range n.children {
		if item.kind == "wildcard_import" && !c.judge(item, from, true) && guarded[from] {
			c.refuse(item, from, rule.Ban{Rule: rule.Rebinding, Why: "is imported with *, which hides its names; import them one by one"})
		}
		if item.field != "name" {
			continue
		}
		path, local := c.name(item), ""
		if item.kind == "aliased_import" {
			path, local = c.name(item.child("name")), c.name(item.child("alias"))
		}
		full := strings.TrimPrefix(from+"."+path, ".")
		c.judge(item, full, true)
		if local == "" {
			if local, _, _ = strings.Cut(path, "."); from == "" {
				full = local
			}
		}
		if known := c.imported[local]; len(known) >= maxMeanings {
			c.refuse(item, local, rule.Ban{Rule: rule.Rebinding, Why: "is imported from too many places; give each its own name"})
		} else if !slices.Contains(known, full) {
			c.imported[local] = append(known, full)
		}
	}
	n.children = nil
}

const maxMeanings = 8

// guarded holds the modules that have banned members, and prefixes the entries
// of banned that end in *.
var guarded, prefixes = func() (map[string]bool, []string) {
	modules := map[string]bool{}
	var prefixes []string
	for name := range banned {
		for i := range name {
			if name[i] == '.' {
				modules[name[:i]] = true
			}
		}
		if prefix, ok := strings.CutSuffix(name, "*"); ok {
			prefixes = append(prefixes, prefix)
		}
	}
	return modules, prefixes
}()

// judge refuses a dotted name if any step of it is banned, and reports whether
// it did. imported says that it starts at a module.
func (c *checker) judge(n *node, dotted string, imported bool) bool {
	path, listed := "", false
	for i, part := range strings.Split(dotted, ".") {
		if i > rule.MaxDepth {
			c.report(n.start, rule.TooComplex, rule.TooDeep)
			return true
		}
		if module := strings.TrimLeft(part, "_"); i == 0 {
			path = part
		} else if carried[module] {
			path, listed, imported = module, false, true
		} else {
			path += "." + part
		}
		ban, bad := banned[path]
		if at := slices.IndexFunc(prefixes, func(p string) bool { return strings.HasPrefix(path, p) }); at >= 0 {
			ban, bad = banned[prefixes[at]+"*"], true
		}
		if i == 0 && !imported {
			bad = bad && isBuiltin[part]
		} else if !imported {
			bad = false
		}
		if !bad && i > 0 {
			ban, bad = c.attribute(part, imported)
		}
		if bad {
			c.refuse(n, path, ban)
			return true
		}
		listed = listed || pure[path]
	}
	if c.strict && (imported && !listed && dotted != "sys" || !imported && impure[strings.Split(dotted, ".")[0]]) {
		c.refuse(n, path, rule.BanUnlisted)
		return true
	}
	return false
}

var isBuiltin = rule.Set("eval exec compile __import__ breakpoint help exit quit globals locals vars __builtins__ __loader__ __spec__")

func (c *checker) attribute(name string, ofModule bool) (rule.Ban, bool) {
	dunder := strings.HasPrefix(name, "__") && strings.HasSuffix(name, "__")
	if dunder && !plainDunders[name] || c.strict && ofModule && !dunder && strings.HasPrefix(name, "_") {
		return rule.BanReflection, true
	}
	ban, bad := bannedAttributes[name]
	return ban, bad
}

func (c *checker) walk(n *node) {
	switch n.kind {
	case "identifier", "attribute", "dotted_name":
		c.use(n, "")
		return
	case "keyword_pattern": // It reads an attribute of the subject.
		c.judge(n, "(...)."+c.name(n.children[0]), false)
	case "call":
		if function := n.child("function"); function.kind == "identifier" && byName[c.name(function)] {
			c.byName(function, n.child("arguments"))
			return
		}
		if args := n.child("arguments").children; len(args) == 1 && !strings.HasSuffix(args[0].kind, "_splat") {
			c.calledWithOne = n.child("function")
		}
	}
	for _, child := range n.children {
		// These names are being defined, not used.
		if child.field != "name" || n.kind == "named_expression" {
			c.walk(child)
		}
	}
}

// byName checks getattr and its kin, whose second argument must be literal.
func (c *checker) byName(function, arguments *node) {
	args := arguments.children
	if len(args) < 2 || args[0].kind == "list_splat" || args[1].kind != "string" {
		c.refuse(function, c.name(function), rule.BanComputed)
		return
	}
	name := strings.Trim(c.name(args[1]), `"'`)
	if strings.ContainsAny(name, `"'\{`) {
		c.refuse(function, c.name(function), rule.BanComputed)
	}
	c.use(args[0], "."+name)
	for _, rest := range args[2:] {
		c.walk(rest)
	}
}

// use checks an expression and the attributes that are read from it.
func (c *checker) use(n *node, attributes string) {
	oneArgument := n == c.calledWithOne
	for n.kind == "attribute" {
		attributes = "." + c.name(n.child("attribute")) + attributes
		n = n.child("object")
	}
	if n.kind != "identifier" && n.kind != "dotted_name" {
		c.walk(n)
		c.judge(n, "(...)"+attributes, false)
		return
	}
	dotted := c.name(n) + attributes
	head, _, _ := strings.Cut(dotted, ".")
	if byName[head] {
		c.refuse(n, head, rule.BanComputed)
	}
	meanings := c.imported[head]
	if len(meanings) == 0 || isBuiltin[head] || impure[head] {
		if c.judge(n, dotted, false) {
			return
		}
		if last := dotted[strings.LastIndexByte(dotted, '.')+1:]; last != dotted && guarded[strings.TrimLeft(last, "_")] && carried[strings.TrimLeft(last, "_")] {
			c.refuse(n, dotted, rule.BanEscape)
		}
	}
	for _, meaning := range meanings {
		full := meaning + dotted[len(head):]
		// Its further arguments name attributes to copy.
		if strings.Contains("."+full+".", ".functools.wraps.") && (!oneArgument || !strings.HasSuffix(full, ".wraps")) {
			c.refuse(n, full, rule.BanReflection)
		}
		last := strings.TrimLeft(full[strings.LastIndexByte(full, '.')+1:], "_")
		if !c.judge(n, full, true) && (guarded[full] || carried[last] || c.strict && pure[full] && !strings.Contains(full, ".")) {
			c.refuse(n, full, rule.BanEscape)
		}
	}
}
