// Package golang checks Go source.
package golang

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// banned lists packages, and members of packages.
var banned = rule.Bans(map[rule.Ban]string{
	rule.BanProcess:     "os/exec syscall golang.org/x/sys net/http/cgi go/build go/importer os.StartProcess os.FindProcess os.Process",
	rule.BanDestructive: "os.Remove os.RemoveAll os.Rename os.Truncate os.Chmod os.Chown os.Lchown os.OpenRoot os.Root",
	rule.BanHalt:        "os.Exit log.Fatal log.Fatalf log.Fatalln",
	rule.BanLoad:        "C plugin runtime/cgo",
	rule.BanReflection:  "reflect unsafe",
})

// pure lists the packages that Strict allows.
var pure = rule.Set(`bufio bytes cmp container/heap container/list container/ring context crypto/md5 crypto/sha1 crypto/sha256 crypto/sha512
	encoding/base32 encoding/base64 encoding/binary encoding/csv encoding/hex encoding/json errors fmt hash/crc32 hash/fnv io iter maps math
	math/big math/bits math/cmplx math/rand math/rand/v2 path regexp slices sort strconv strings sync sync/atomic text/tabwriter time
	unicode unicode/utf16 unicode/utf8`)

// partlyBanned lists the packages that have banned members.
var partlyBanned = rule.Set("os log")

type checker struct {
	text     rule.Text
	file     *token.File
	findings []rule.Finding
}

// Check judges a Go file.
func Check(code string, strict bool) []rule.Finding {
	c := &checker{text: rule.Text{Code: code}}
	if offset, deep := tooDeep(code); deep {
		return []rule.Finding{c.text.At(offset, rule.TooComplex, rule.TooDeep)}
	}
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "", code, parser.ParseComments|parser.SkipObjectResolution)
	if list, ok := errors.AsType[scanner.ErrorList](err); ok {
		return []rule.Finding{c.text.At(list[0].Pos.Offset, rule.Syntax, "the code does not parse as a Go file: "+list[0].Msg)}
	}
	c.file = fset.File(file.FileStart)

	imported, logs := map[string][]string{}, false
	for _, spec := range file.Imports {
		name, _ := strconv.Unquote(spec.Path.Value)
		local := path.Base(name)
		if spec.Name != nil {
			local = spec.Name.Name
		}
		if partlyBanned[name] && !slices.Contains(imported[local], name) {
			imported[local] = append(imported[local], name)
		}
		logs = logs || name == "log"
		if ban, ok := bannedPackage(name); ok {
			c.refuse(spec, name, ban)
		} else if local == "." && partlyBanned[name] {
			c.refuse(spec, name, rule.Ban{Rule: rule.Rebinding, Why: "is imported with a dot, which hides its names; import it plainly"})
		} else if strict && !pure[name] {
			c.refuse(spec, name, rule.BanUnlisted)
		}
	}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if strings.HasPrefix(comment.Text, "//go:linkname") || strings.HasPrefix(comment.Text, "//go:cgo_") {
				c.refuse(comment, comment.Text, rule.Ban{Rule: rule.Rebinding, Why: "binds a name to other code; remove it"})
			} else if strings.HasPrefix(comment.Text, "//go:generate") {
				c.refuse(comment, comment.Text, rule.BanProcess)
			}
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		if sel, ok := n.(*ast.SelectorExpr); ok {
			if logs && strings.HasPrefix(sel.Sel.Name, "Fatal") { // on a Logger too
				c.refuse(sel, sel.Sel.Name, rule.BanHalt)
			} else if pkg, ok := sel.X.(*ast.Ident); ok {
				for _, name := range imported[pkg.Name] {
					if ban, ok := banned[name+"."+sel.Sel.Name]; ok {
						c.refuse(sel, name+"."+sel.Sel.Name, ban)
					}
				}
			}
		}
		return true
	})
	return c.findings
}

func bannedPackage(name string) (rule.Ban, bool) {
	if strings.HasPrefix(name, "golang.org/x/sys/") {
		name = "golang.org/x/sys"
	}
	ban, ok := banned[name]
	return ban, ok
}

func (c *checker) refuse(n ast.Node, name string, ban rule.Ban) {
	c.findings = append(c.findings, c.text.At(c.file.Offset(n.Pos()), ban.Rule, rule.Quote(name)+" "+ban.Why))
}

// tooDeep finds open brackets and runs of operators past the limit, on which
// the parser would spend hundreds of megabytes of stack.
func tooDeep(code string) (offset int, deep bool) {
	var s scanner.Scanner
	file := token.NewFileSet().AddFile("", -1, len(code))
	s.Init(file, []byte(code), nil, 0)
	depth, run := 0, 0
	for {
		pos, tok, _ := s.Scan()
		run++
		switch tok {
		case token.EOF:
			return 0, false
		case token.LPAREN, token.LBRACK, token.LBRACE:
			depth++
		case token.RPAREN, token.RBRACK, token.RBRACE:
			depth = max(depth-1, 0)
		case token.SEMICOLON, token.COMMA:
			run = 0
		}
		if depth > rule.MaxDepth || run > 25*rule.MaxDepth {
			return file.Offset(pos), true
		}
	}
}
