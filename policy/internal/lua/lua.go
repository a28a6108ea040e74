// Package lua checks Lua source.
package lua

import (
	"errors"
	"reflect"
	"strings"

	"github.com/arnodel/golua/ast"
	"github.com/arnodel/golua/parsing"
	"github.com/arnodel/golua/scanner"
	"github.com/arnodel/golua/token"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// banned lists globals, and members of them.
var banned = rule.Bans(map[rule.Ban]string{
	rule.BanProcess:     "os.execute io.popen posix",
	rule.BanDestructive: "os.remove os.rename",
	rule.BanHalt:        "os.exit",
	rule.BanLoad:        "load loadstring loadfile dofile package ffi golib",
	rule.BanReflection:  "_G _ENV debug getfenv setfenv string.dump",
})

var (
	// guarded lists the globals that may not be used as values.
	guarded = rule.Set("os io require")
	// impure lists the rest of the standard globals that Strict refuses, and
	// pure their members that it allows. Other globals are the script's own.
	impure = rule.Set("os io require collectgarbage warn runtime jit")
	pure   = rule.Set("os.time os.clock os.date os.difftime io.write io.read")
)

type checker struct {
	text     rule.Text
	strict   bool
	depth    int
	findings []rule.Finding
}

// A shallowScanner stops the parser before it overflows the stack.
type shallowScanner struct {
	*scanner.Scanner
	tokens int
}

var errDeep = errors.New("too deep")

func (s *shallowScanner) Scan() *token.Token {
	if s.tokens++; s.tokens%256 == 0 && rule.StackIsDeep() {
		panic(errDeep) // The parser returns it.
	}
	return s.Scanner.Scan()
}

// Check judges a Lua chunk. A local that has the name of a banned global is
// taken for that global.
func Check(code string, strict bool) []rule.Finding {
	c := &checker{text: rule.Text{Code: code}, strict: strict}
	if strings.HasPrefix(code, "#!") {
		code = "--" + code[2:]
	}
	chunk, err := parsing.ParseChunk(&shallowScanner{Scanner: scanner.New("", []byte(code))})
	if e, ok := errors.AsType[parsing.Error](err); ok {
		_, message, _ := strings.Cut(e.Error(), " ")
		return []rule.Finding{{Rule: rule.Syntax, Line: max(e.Got.Line, 1), Column: max(e.Got.Column, 1), Message: "the code does not parse as Lua: " + rule.Quote(message)}}
	} else if errors.Is(err, errDeep) {
		return []rule.Finding{c.text.At(0, rule.TooComplex, rule.TooDeep)}
	} else if err != nil {
		return []rule.Finding{c.text.At(0, rule.Syntax, "the code does not parse as Lua: "+err.Error())}
	}
	c.walk(reflect.ValueOf(chunk))
	return c.findings
}

// walk visits every field of the tree, so that no kind of node is overlooked.
func (c *checker) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.Interface, reflect.Pointer:
		if v.IsNil() {
			return
		}
		if c.depth++; c.depth > rule.MaxDepth {
			c.findings = append(c.findings, c.text.At(0, rule.TooComplex, rule.TooDeep))
		} else if v.Kind() == reflect.Pointer || !c.expression(v.Interface()) {
			c.walk(v.Elem())
		}
		c.depth--
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 {
			for i := range v.Len() {
				c.walk(v.Index(i))
			}
		}
	case reflect.Struct:
		if name, ok := v.Interface().(ast.Name); ok && name.Val == "_ENV" {
			c.use(name, name.Val)
		}
		for i := range v.NumField() {
			if field := v.Field(i); field.CanInterface() {
				c.walk(field)
			}
		}
	default:
	}
}

// expression judges a use of a name, and reports whether that was all of node.
func (c *checker) expression(node any) bool {
	switch n := node.(type) {
	case ast.Name:
		if !c.use(n, n.Val) && guarded[n.Val] {
			c.refuse(n, n.Val, rule.BanEscape)
		}
		return true
	case ast.IndexExp:
		name, ok := n.Coll.(ast.Name)
		if !ok {
			return false
		}
		if key, ok := n.Idx.(ast.String); ok {
			if member := name.Val + "." + string(key.Val); !pure[member] && !c.use(name, member) {
				c.use(name, name.Val)
			}
			return true
		}
	case ast.FunctionCall:
		return c.require(n.BFunctionCall)
	case *ast.BFunctionCall:
		return c.require(n)
	}
	return false
}

func (c *checker) require(call *ast.BFunctionCall) bool {
	name, ok := call.Target.(ast.Name)
	if !ok || name.Val != "require" || len(call.Args) != 1 {
		return false
	}
	module, ok := call.Args[0].(ast.String)
	top, _, _ := strings.Cut(string(module.Val), ".")
	if _, bad := banned[top]; !ok {
		c.refuse(name, name.Val, rule.BanComputed)
	} else if bad || guarded[top] {
		c.refuse(name, top, rule.BanLoad)
	} else {
		c.use(name, name.Val)
	}
	return ok
}

// use refuses a banned name, and reports whether it did.
func (c *checker) use(at ast.Name, name string) bool {
	ban, bad := banned[name]
	if !bad && c.strict && impure[name] {
		ban, bad = rule.BanUnlisted, true
	}
	if bad {
		c.refuse(at, name, ban)
	}
	return bad
}

func (c *checker) refuse(at ast.Name, name string, ban rule.Ban) {
	f := rule.Finding{Rule: ban.Rule, Line: 1, Column: 1, Message: rule.Quote(name) + " " + ban.Why}
	if pos := at.StartPos(); pos != nil {
		f.Line, f.Column = pos.Line, pos.Column
	}
	c.findings = append(c.findings, f)
}
