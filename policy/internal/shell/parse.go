package shell

import (
	"errors"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

var parsers = sync.Pool{New: func() any { return syntax.NewParser(syntax.Variant(syntax.LangBash)) }}

// A shallowReader fails once the parser that reads from it has recursed too far.
type shallowReader struct {
	strings.Reader
	started, deep bool
}

func (r *shallowReader) Read(p []byte) (int, error) {
	if r.started && r.Len() > 0 && rule.StackIsDeep() {
		r.deep = true
		return 0, errors.New("too deep")
	}
	r.started = true
	return r.Reader.Read(p)
}

func (c *checker) parse(src source) (*syntax.File, error) {
	c.spend((len(src.code) + 1) * stepCost)
	r := new(shallowReader)
	r.Reset(src.code)
	p := parsers.Get().(*syntax.Parser)
	file, err := p.Parse(r, "")
	parsers.Put(p)
	if r.deep {
		panic(exhausted{src.start, rule.TooDeep})
	}
	return file, err
}

// script checks a script as its author meant it, without a byte-order mark and
// carriage returns. A shell takes those for letters, so where that can move the
// end of a comment, a line or a here-document, its reading must pass as well.
func (c *checker) script(src source, in stream) stream {
	if f, bad := rule.Unreadable(src.code); bad {
		c.foreign(src, []rule.Finding{f})
		return stream{}
	}
	before := len(c.findings)
	meant := src
	code, marked := strings.CutPrefix(src.code, rule.BOM)
	if marked {
		meant.code = code
		if !src.pinned && src.start.offset == 0 {
			meant.start.text = &rule.Text{Code: code}
		}
	}
	out := c.walk(meant, in)
	if len(c.findings) > before {
		return out
	}

	cause, offset := "", 0
	if first, _, _ := strings.Cut(code, "\n"); marked && strings.Contains(first, "#") && strings.ContainsAny(first, ";&|$`'\"<>(\\") {
		cause = "a shell takes the byte-order mark for part of a word, which changes what the first line runs; remove it"
	} else if n := strings.Count(code, "\r"); n > 0 && (n != strings.Count(code, "\r\n") || strings.Contains(code, "\\\r") || strings.Contains(code, "<<")) {
		cause = "a shell takes a carriage return for part of a word, which changes what this script runs; use LF line endings, not CRLF or CR"
		offset = strings.IndexByte(src.code, '\r')
	}
	if cause != "" {
		literal := src
		literal.code = strings.ReplaceAll(src.code, "\r", "\x02")
		if c.walk(literal, in); len(c.findings) > before {
			c.findings = c.findings[:before]
			c.report(src.place(offset), rule.Encoding, cause)
		}
	}
	return out
}

func (c *checker) walk(src source, in stream) stream {
	file, err := c.parse(src)
	if err != nil {
		offset, text := 0, err.Error()
		if e, ok := errors.AsType[syntax.ParseError](err); ok {
			offset, text = int(e.Pos.Offset()), e.Text
		} else if e, ok := errors.AsType[syntax.LangError](err); ok {
			offset, text = int(e.Pos.Offset()), e.Feature+" is not bash syntax"
		}
		c.report(src.place(offset), rule.Syntax, "the script does not parse: "+text)
		return stream{}
	}
	outer := c.src
	c.src = src
	out := c.stmts(file.Stmts, in)
	c.src = outer
	return out
}

// sourceOf returns the script that a word holds.
func (c *checker) sourceOf(a arg) source {
	src := source{code: a.text, start: a.at, bash: c.src.bash}
	if a.whole {
		src.start = place{text: &rule.Text{Code: a.text}}
	} else if i := strings.Index(a.src, a.text); i >= 0 && !a.pinned {
		src.start.offset += i
	} else {
		src.pinned = true
	}
	return src
}

// foreign reports findings whose positions count within src.
func (c *checker) foreign(src source, findings []rule.Finding) {
	text := rule.Text{Code: src.code}
	for _, f := range findings {
		c.report(src.place(text.Offset(f.Line, f.Column)), f.Rule, f.Message)
	}
}

// literal reports whether a word that is run as code can be read, and refuses
// it if not.
func (c *checker) literal(code arg) bool {
	switch {
	case code.download:
		c.refuse(code, rule.DownloadExec, whyDownload)
	case code.computed || code.glob:
		c.refuse(code, rule.ComputedCode, "is run as code but is only known at run time; write the code out in single quotes and pass values as arguments")
	default:
		return true
	}
	return false
}

// eval checks a word that the current shell runs.
func (c *checker) eval(code arg, in stream) stream {
	if !c.literal(code) {
		return stream{}
	}
	return c.script(c.sourceOf(code), in)
}

// spawn checks a word that a new shell runs.
func (c *checker) spawn(code arg, in stream) (out stream) {
	c.subshell(func() { out = c.eval(code, in) })
	return out
}

// perhaps checks text that may be a script, if it parses as one.
func (c *checker) perhaps(code arg) {
	src := c.sourceOf(code)
	if _, err := c.parse(src); err == nil {
		c.subshell(func() { c.script(src, stream{}) })
	}
}

// literalWords returns the words of the current source if it is one simple
// command with nothing to expand.
func (c *checker) literalWords() (words []string) {
	file, err := c.parse(c.src)
	if err != nil || len(file.Stmts) != 1 {
		return nil
	}
	s := file.Stmts[0]
	call, ok := s.Cmd.(*syntax.CallExpr)
	if _, declares := s.Cmd.(*syntax.DeclClause); declares {
		return strings.Fields(c.src.code)
	}
	if !ok || len(call.Assigns) > 0 || len(s.Redirs) > 0 || s.Background || s.Negated {
		return nil
	}
	for _, a := range c.everyField(call.Args) {
		if a.computed || a.glob {
			return nil
		}
		words = append(words, a.text)
	}
	return words
}
