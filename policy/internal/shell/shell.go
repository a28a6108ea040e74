// Package shell checks shell scripts and argument lists.
//
// It walks a script in the order of execution and keeps what can be known
// without running it: the values that each variable may have, the directories
// that may be current, and what flows down each pipe. Every simple command is
// then judged by the tables, once for each value that its words may take.
package shell

import (
	"fmt"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// Options say what to check for.
type Options struct {
	// Strict adds the allow list to the deny list.
	Strict bool
	// Allow and Deny are the user's rules.
	Allow, Deny []Prefix
	// Source returns the checker of a language, or nil if none is linked.
	Source func(language string) func(code string, strict bool) []rule.Finding
}

// A Command is an argument list and what it starts with.
type Command struct {
	Args, Env []string
	Dir       string
	// Stdin, if not nil, is called when the command takes its input for code.
	Stdin func() (string, error)
}

const (
	// The budget counts bytes expanded, and stepCost for each node or byte parsed.
	// It is what keeps time linear
	// when loops, functions and eval make one text be walked many times.
	baseBudget    = 1 << 20
	budgetPerByte = 96
	stepCost      = 16
)

// A place is an offset in a text that the user can see.
type place struct {
	text   *rule.Text
	offset int
}

// A source is a script being walked. One that is not spelled out in the text
// that holds it is pinned: all its findings are at the word it came from.
type source struct {
	code   string
	start  place
	pinned bool
	bash   bool // it will not be run by a plain POSIX shell
}

type checker struct {
	*Options
	findings  []rule.Finding
	budget    int
	depth     int
	stdin     func() (string, error)
	stdinRead bool

	holdsSystemFile bool  // a redirection reads one
	reopened        []arg // names of descriptors that are written

	src source
	state
}

// exhausted is the panic that ends a check at a limit.
type exhausted struct {
	at      place
	message string
}

// Script checks a script that sh or bash will run.
func Script(code string, opts *Options) []rule.Finding {
	c := newChecker(opts, len(code))
	c.src = source{code: code, start: place{text: &rule.Text{Code: code}}}
	return c.run(func() { c.script(c.src, stream{}) })
}

// Argv checks a command that no shell expands. Positions count in its arguments
// joined by spaces, or in the argument or input that is code.
func Argv(cmd Command, opts *Options) []rule.Finding {
	line := &rule.Text{Code: strings.Join(cmd.Args, " ")}
	c := newChecker(opts, len(line.Code))
	c.stdin = cmd.Stdin
	c.src.start = place{text: line}
	args := make([]arg, len(cmd.Args))
	offset := 0
	for i, text := range cmd.Args {
		args[i] = arg{text: text, src: text, at: place{line, offset}, whole: true}
		offset += len(text) + 1
	}
	return c.run(func() {
		c.startIn(cmd.Dir)
		for _, entry := range cmd.Env {
			c.budget += budgetPerByte * len(entry)
			name, value, _ := strings.Cut(entry, "=")
			at := arg{src: name, at: c.src.start}
			c.assign(name, at, []arg{at.with(value)})
		}
		c.call(args, stream{})
	})
}

func newChecker(opts *Options, size int) *checker {
	return &checker{Options: opts, budget: baseBudget + budgetPerByte*size, state: state{dirs: startDirs, root: workspace}}
}

func (c *checker) run(check func()) (findings []rule.Finding) {
	defer func() {
		switch stop := recover().(type) {
		case nil:
		case exhausted:
			c.report(stop.at, rule.TooComplex, stop.message)
		default:
			c.report(c.src.start, rule.Unchecked, fmt.Sprint("the checker failed on this code: ", stop))
		}
		findings = c.findings
	}()
	check()
	return nil
}

func (c *checker) report(at place, id, message string) {
	if at.text == nil { // a value that no word stands for
		at = c.src.start
	}
	c.findings = append(c.findings, at.text.At(at.offset, id, message))
}

// refuse reports a word, unless an allow rule spells it out. why completes a
// sentence that starts with the word as it was written, never with its value,
// which may be a secret.
func (c *checker) refuse(a arg, id, why string) {
	if !a.allowed {
		c.report(a.at, id, rule.Quote(a.src)+" "+why)
	}
}

func (c *checker) spend(n int) {
	if c.budget -= n; c.budget < 0 {
		panic(exhausted{c.src.start, "the code expands to too much work to check; split it or simplify its loops and expansions"})
	}
}

func (c *checker) enter(at place) {
	c.spend(stepCost)
	if c.depth++; c.depth > rule.MaxDepth {
		panic(exhausted{at, rule.TooDeep})
	}
}

func (c *checker) leave() { c.depth-- }

func (s *source) place(offset int) place {
	if s.pinned {
		return s.start
	}
	return place{s.start.text, s.start.offset + offset}
}
