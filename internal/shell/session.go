package shell

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"io"
	"strconv"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sandbox/sandbox/driver"
)

// Once a run's context has ended, it waits this long for the command to be
// killed, and then for the output that is on its way.
const (
	killLimit  = 20 * time.Second
	drainLimit = 7 * time.Second
)

// A Session has the methods of a [driver.Session] but Close.
type Session struct{ Files }

//go:embed relay.sh
var relayScript string

// Run implements [driver.Session] with one Exec, and another to kill. The exit
// code comes in the streams themselves, so Run hangs up as soon as the command
// has ended, whatever still holds them. The command and its Env travel in
// [Process.Env], and so stay out of logs that record arguments.
func (s Session) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	if err := cmp.Or(s.Write(ctx, req.Files), ctx.Err()); err != nil {
		return driver.Outcome{}, err
	}
	l := NewLaunch(s.Workspace, req)
	link, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()

	var ended atomic.Int32
	end := func() {
		if ended.Add(1) == 2 {
			hangUp()
		}
	}
	token := rand.Text()
	stdout := &trailed{w: l, trailer: []byte("\xff" + token), end: end}
	stderr := &trailed{w: req.Stderr, trailer: stdout.trailer, end: end}
	p := inEnvironment("_trailer=" + token + "\n_launch() {\n" + l.Script() + "}\n" + relayScript)
	p.Stdout, p.Stderr = stdout, stderr
	if req.Stdin != nil {
		p.Stdin = stalling{link, req.Stdin}
	}

	var code int
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		code, err = s.Exec(link, p)
		stdout.flush()
		stderr.flush()
	}()
	select {
	case <-done:
	case <-ctx.Done():
		killErr := s.kill(ctx, l, done)
		if killErr == nil {
			select {
			case <-done:
			case <-time.After(drainLimit):
			}
		}
		hangUp()
		<-done
		return driver.Outcome{}, cmp.Or(killErr, ctx.Err())
	}

	switch {
	case ended.Load() == 2:
		return driver.Outcome{ExitCode: stdout.code}, l.Err()
	case !l.hasStarted():
		return driver.Outcome{}, cmp.Or(err, l.Err())
	case err == nil:
		err = fmt.Errorf("%w: lost track of the command: the shell around it exited with code %d", driver.ErrUnavailable, code)
	}
	_ = s.kill(ctx, l, done) // the sandbox may be gone, which err says already
	return driver.Outcome{}, err
}

// kill ends a launch's tree, once it has started or its Exec is done.
func (s Session) kill(ctx context.Context, l *Launch, done <-chan struct{}) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killLimit)
	defer cancel()
	select {
	case <-l.started:
	case <-done:
	case <-ctx.Done():
	}
	var said Complaint
	code, err := s.Exec(ctx, Process{Args: []string{sh, "-c", l.KillScript()}, Stdout: io.Discard, Stderr: &said})
	if err == nil && code != 0 {
		err = fmt.Errorf("exit code %d: %s", code, &said)
	}
	if err != nil {
		return fmt.Errorf("%w: the command may still be running, as killing it failed: %v", driver.ErrUnavailable, err) //nolint:errorlint // must not pass for the end of the caller's context
	}
	return nil
}

// inEnvironment returns a process that runs script, which it cuts into
// variables because the kernel limits the length of each string.
func inEnvironment(script string) Process {
	var p Process
	var names, text string
	for script != "" {
		n := min(len(script), 100<<10)
		for n < len(script) && !utf8.RuneStart(script[n]) {
			n--
		}
		name := "_SANDBOX_" + strconv.Itoa(len(p.Env))
		p.Env = append(p.Env, name+"="+script[:n])
		names, text, script = names+" "+name, text+"$"+name, script[n:]
	}
	p.Args = []string{sh, "-c", `eval "unset` + names + "; " + text + `"`}
	return p
}

// stalling holds back a reader's failure until ctx ends, so that the command
// is killed before it could take the failure for the end of its input.
type stalling struct {
	ctx context.Context
	r   io.Reader
}

func (s stalling) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // as io.Copy tests it
		<-s.ctx.Done()
	}
	return n, err
}

// trailed passes a stream on up to its trailer, which is followed by an exit
// code in three digits. Only the trailer's first byte is 0xff, which is in no
// text, so text is never held back.
type trailed struct {
	w       io.Writer
	trailer []byte
	end     func()

	held  []byte
	ended bool
	code  int
}

func (t *trailed) Write(p []byte) (int, error) {
	if t.ended {
		return len(p), nil
	}
	data := p
	if len(t.held) > 0 {
		data, t.held = append(t.held, p...), nil
	}
	for from := 0; ; from++ {
		i := bytes.IndexByte(data[from:], t.trailer[0])
		if i < 0 {
			break
		}
		from += i
		tail := data[from:]
		if !bytes.HasPrefix(t.trailer, tail[:min(len(tail), len(t.trailer))]) {
			continue
		}
		if len(tail) < len(t.trailer)+3 {
			data, t.held = data[:from], bytes.Clone(tail)
			break
		}
		if code, err := strconv.ParseUint(string(tail[len(t.trailer):][:3]), 10, 8); err == nil {
			data, t.ended, t.code = data[:from], true, int(code)
			defer t.end()
			break
		}
	}
	if len(data) > 0 {
		_, _ = t.w.Write(data)
	}
	return len(p), nil
}

func (t *trailed) flush() {
	if len(t.held) > 0 {
		_, _ = t.w.Write(t.held)
	}
}
