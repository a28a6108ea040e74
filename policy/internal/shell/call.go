package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// An invocation is a command with its words expanded.
type invocation struct {
	name string // the program's base name
	args []arg  // with the program's word first
	in   stream
	out  stream
	// vetted is set by a handler that has checked all that the command runs, so
	// that Strict need not find it in its list.
	vetted bool
}

// handlers judge the commands whose arguments matter. They recurse into call,
// so the table is filled in init.
var handlers = map[string]func(*checker, *invocation){}

func handle(names string, h func(*checker, *invocation)) {
	for name := range strings.FieldsSeq(names) {
		if handlers[name] != nil {
			panic("policy: two handlers for " + name)
		}
		handlers[name] = h
	}
}

// call judges one command, and returns what is known of its output.
func (c *checker) call(args []arg, in stream) stream {
	if len(args) == 0 {
		return stream{}
	}
	program := args[0]
	c.enter(program.at)
	defer c.leave()
	for _, a := range args {
		c.spend(1 + len(a.text))
	}
	name, ok := c.programName(program)
	if !ok {
		return stream{download: in.download}
	}
	args = c.userRules(name, args)
	program = args[0]

	v := &invocation{name: name, args: args, in: in, out: c.printed(name, args, in)}
	if strings.Contains(program.text, "/") && c.isDownloaded(program) {
		c.refuse(program, rule.DownloadExec, whyDownload)
	}
	c.rebound(v)
	before := len(c.findings)
	c.denyList(v)
	if h := handlers[family(name)]; h != nil {
		h(c, v)
	}
	c.writes(v)
	if c.Strict && !program.allowed {
		c.allowList(v, len(c.findings) > before)
	}
	return v.out
}

// programName returns the base name of a command's program. Its directory may
// be computed, so long as that cannot change which word is the name.
func (c *checker) programName(program arg) (string, bool) {
	base := program.text[strings.LastIndexByte(program.text, '/')+1:]
	written := strings.TrimRight(program.src, `"'`)
	switch {
	case program.download:
		c.refuse(program, rule.DownloadExec, whyDownload)
	case program.glob:
		c.refuse(program, rule.ComputedName, "is a pattern where a command's name belongs; write the name out")
	case program.computed && (program.split || !strings.HasSuffix(written, "/"+base) || !strings.HasSuffix(program.text, "/"+base)), strings.Contains(base, unknown):
		c.refuse(program, rule.ComputedName, "is a command whose name is only known at run time; write the name out, and quote a variable in its directory")
	default:
		// macOS finds RM as well as rm.
		return strings.ToLower(base), true
	}
	return "", false
}

// family drops the version from an interpreter's name, as in python3.12.
func family(name string) string {
	if short := strings.TrimRight(name, "0123456789."); short != name {
		if _, ok := interpreters[short]; ok || short == "ksh" {
			return short
		}
	}
	return name
}

// rebound follows a name to the function or alias that the script gave it. The
// program of that name is judged as well, in case the definition did not run.
func (c *checker) rebound(v *invocation) {
	name := v.args[0].text
	for _, f := range c.funcs[name] {
		v.out = v.out.or(c.invoke(f, v.args, v.in))
	}
	if body, ok := c.aliases[name]; ok {
		delete(c.aliases, name)
		params := c.params
		c.params = v.args[1:]
		use := v.args[0].with(body.text)
		if len(c.params) > 0 {
			use.text += ` "$@"`
		}
		if words, plain := plainWords(v.args[0].with(body.text)); plain {
			v.out = v.out.or(c.call(append(words, c.params...), v.in))
		} else {
			v.out = v.out.or(c.eval(use, v.in))
		}
		c.params, c.aliases[name] = params, body
	}
}

// plainWords splits text that has no shell syntax but spaces.
func plainWords(a arg) (words []arg, plain bool) {
	if strings.ContainsAny(a.text, "\"'\\$`;&|<>(){}*?[~#\n") {
		return nil, false
	}
	a.whole = false
	for text := range strings.FieldsSeq(a.text) {
		words = append(words, a.with(text))
	}
	return words, len(words) > 0 && !strings.Contains(words[0].text, "=")
}

// A Prefix is a user's rule: a command and its first arguments.
type Prefix struct {
	Words  []string
	Reason string
}

// Words splits a rule's text as a shell would, and reports whether it is one
// command of literal words.
func Words(text string) (words []string, ok bool) {
	c := newChecker(&Options{}, len(text))
	findings := c.run(func() {
		c.src = source{code: text, start: place{text: &rule.Text{Code: text}}, bash: true}
		words = c.literalWords()
	})
	return words, len(findings) == 0 && len(words) > 0 && words[0] != ""
}

// userRules applies the deny rules, and marks the words that allow rules cover.
func (c *checker) userRules(name string, args []arg) []arg {
	for _, deny := range c.Deny {
		if strings.EqualFold(path.Base(deny.Words[0]), name) && mayStartWith(args[1:], deny.Words[1:]) {
			message := rule.Quote(strings.Join(deny.Words, " ")) + " is denied by this policy"
			if deny.Reason != "" {
				message += ": " + deny.Reason
			}
			c.report(args[0].at, rule.UserDeny, message)
		}
	}
	for _, allow := range c.Allow {
		n := len(allow.Words)
		if len(args) >= n && slices.EqualFunc(args[:n], allow.Words, func(a arg, word string) bool { return a.text == word }) {
			args = slices.Clone(args)
			for i := range n {
				args[i].allowed = true
			}
		}
	}
	return args
}

// mayStartWith reports whether a deny rule's words may match. Its flags match
// anywhere. Its operands match the first operands, where a word that follows a
// flag may be that flag's value, and a word that is not known may be anything.
func mayStartWith(args []arg, words []string) bool {
	given := options{}.parse(append([]arg{{}}, args...))
	vague := slices.ContainsFunc(args, mayBeFlag)
	var operands []string
	for _, word := range words {
		if len(word) < 2 || word[0] != '-' {
			operands = append(operands, word)
			continue
		}
		for _, f := range (options{}).parse([]arg{{}, {text: word}}).flags {
			if !vague && !slices.ContainsFunc(given.flags, func(g flag) bool {
				return g.is(f.name) && (f.value.text == "" || mayBe(g.value, f.value.text) || g.value.text == "")
			}) {
				return false
			}
		}
	}
	afterFlag := false
	for _, a := range args {
		isFlag := len(a.text) > 1 && (a.text[0] == '-' || a.text[0] == '+')
		switch {
		case len(operands) == 0, a.split:
			return true
		case mayBe(a, operands[0]):
			operands = operands[1:]
		case !isFlag && !afterFlag:
			return false
		}
		afterFlag = isFlag
	}
	return len(operands) == 0
}

func mayBe(a arg, word string) bool {
	if start, _, vague := strings.Cut(a.text, unknown); vague {
		return strings.HasPrefix(word, start)
	}
	if a.glob {
		if ok, err := path.Match(a.text, word); ok || err != nil {
			return true
		}
	}
	return a.text == word || a.text != "" && path.Clean(a.text) == path.Clean(word)
}

// mayBeFlag reports whether a word may turn into a flag that cannot be seen.
func mayBeFlag(a arg) bool {
	if a.split || strings.HasPrefix(a.text, unknown) {
		return true
	}
	if strings.HasPrefix(a.text, "-") {
		name, _, _ := strings.Cut(a.text, "=")
		return strings.Contains(name, unknown) || a.glob && strings.ContainsAny(name, "*?[")
	}
	return a.glob && (strings.HasPrefix(a.text, "?") || strings.HasPrefix(a.text, "["))
}
