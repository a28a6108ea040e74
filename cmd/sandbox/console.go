package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"golang.org/x/term"

	"github.com/sandbox/sandbox/policy"
)

// A console keeps this program's messages and its line of progress apart from a
// command's output.
type console struct {
	stdout, stderr io.Writer
	onTerminal     bool        // stderr is one
	midLine        atomic.Bool // output has left an unfinished line where messages go

	mu    sync.Mutex
	shown int // the width of the line of progress
}

func newConsole() *console {
	c := &console{onTerminal: isTerminal(os.Stderr)}
	c.stdout = stream{c, os.Stdout, sameFile(os.Stdout, os.Stderr)}
	c.stderr = stream{c, os.Stderr, true}
	return c
}

type stream struct {
	console     *console
	file        *os.File
	hasMessages bool
}

func (s stream) Write(p []byte) (int, error) {
	s.console.progress("")
	if s.hasMessages && len(p) > 0 {
		s.console.midLine.Store(p[len(p)-1] != '\n')
	}
	return s.file.Write(p)
}

// say writes a message on a line of its own.
func (c *console) say(message string) {
	lead := ""
	if c.midLine.Load() {
		lead = "\n"
	}
	fmt.Fprintf(c.stderr, "%ssandbox: %s\n", lead, message)
}

// progress replaces the line of progress, if stderr is a terminal. An empty
// message erases it.
func (c *console) progress(message string) {
	if !c.onTerminal {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shown > 0 {
		fmt.Fprintf(os.Stderr, "\r%*s\r", c.shown, "")
		c.shown = 0
	}
	if message == "" || c.midLine.Load() {
		return
	}
	width, _, _ := term.GetSize(int(os.Stderr.Fd()))
	if width < 2 {
		width = 80
	}
	line := []rune("sandbox: " + printable(message))
	c.shown = min(len(line), width-1)
	fmt.Fprint(os.Stderr, string(line[:c.shown]))
}

func (c *console) printJSON(v any) error {
	enc := json.NewEncoder(c.stdout)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

// printable keeps a service's or a script's text on one line, and from steering
// the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// describe returns an error's text without the library's name in front.
func describe(err error) string {
	text := strings.ReplaceAll(strings.TrimPrefix(err.Error(), "sandbox: "), ": sandbox: ", ": ")
	if refusal, ok := errors.AsType[*policy.Error](err); ok && len(refusal.Violations) > 1 {
		text = strings.Replace(text, ": ", ":\n", 1) // each violation on a line of its own
	}
	return text
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func sameFile(a, b *os.File) bool {
	first, errA := a.Stat()
	second, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(first, second)
}
