// Package shell builds a session's commands and file methods out of POSIX shell
// scripts, for backends that can do no more than start a process in a sandbox.
//
// A backend supplies one primitive, an [Exec], and gets all of
// [driver.Session] but Close:
//
//	type session struct{ shell.Session }
//	s := session{shell.Session{Files: shell.Files{Exec: c.exec, Workspace: "/workspace"}}}
//
// The parts also work alone. A backend whose far end runs commands by itself
// embeds [Files] only. One that cannot stream puts [Relay.Script] or
// [Launch.Script] inside a wrapper of its own, and ends the command with
// [Launch.KillScript].
//
// The sandbox needs /bin/sh (dash, bash or BusyBox), /proc, and GNU's or
// BusyBox's cat, chmod, env, mkdir, readlink, rm, sleep, stat and tar. It uses
// grep and setsid if they are there.
//
// Whatever comes out of a sandbox is parsed with limits and never trusted. The
// scripts run as the sandbox's user, so a process that swaps a path between
// its check and its use gains nothing that it could not reach by itself.
package shell

import (
	"context"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// An Exec runs a process in the sandbox, at most once, and returns its exit
// code after writing all of its output. It applies no timeout and no output cap,
// and is called concurrently.
//
// When ctx ends it hangs up and returns an error promptly, with no Write after
// that. It need not kill the process, and for [Session.Run] it must not.
type Exec func(ctx context.Context, p Process) (exitCode int, err error)

// A Process is what an [Exec] starts. Its strings are valid UTF-8 without NUL
// and each is under 128 KiB, so they can travel as JSON.
type Process struct {
	// Args starts with /bin/sh.
	Args []string
	// Env holds KEY=value entries to add. It is empty for the calls of [Files].
	Env []string
	// Stdin is nil for immediate EOF. The process may exit without reading it
	// and a Read may block for ever, so copy it in a goroutine and do not wait
	// for that. When a Read fails, ctx has ended.
	Stdin io.Reader
	// Stdout and Stderr are never nil. A Write may block, and fails only once
	// ctx has ended.
	Stdout, Stderr io.Writer
}

const sh = "/bin/sh"

// Quote returns shell text, itself valid UTF-8, that stands for exactly these
// words. They may hold any byte but NUL.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if utf8.ValidString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		} else {
			quoted[i] = quoteBytes(word)
		}
	}
	return strings.Join(quoted, " ")
}

func quoteBytes(word string) string {
	// Command substitution drops final newlines, so they go after it.
	head := strings.TrimRight(word, "\n")
	var format strings.Builder
	for _, c := range []byte(head) {
		if c < ' ' || c > '~' || strings.IndexByte(`'\%-`, c) >= 0 {
			fmt.Fprintf(&format, `\%03o`, c)
		} else {
			format.WriteByte(c)
		}
	}
	return `"$(printf '` + format.String() + `')"'` + word[len(head):] + "'"
}

// A Complaint is a writer that keeps the start of what a script had to say, for
// an error message.
type Complaint struct{ kept []byte }

func (c *Complaint) Write(p []byte) (int, error) {
	const most = 512
	c.kept = append(c.kept, p[:min(len(p), most-len(c.kept))]...)
	return len(p), nil
}

// String quotes the text, which the sandbox chose.
func (c *Complaint) String() string { return fmt.Sprintf("%q", strings.TrimSpace(string(c.kept))) }
