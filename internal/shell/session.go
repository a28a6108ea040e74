package shell

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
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
type Session struct {
	Files
	// Kill, if set, runs a script that ends a command, in place of Exec.
	Kill func(ctx context.Context, script string) error
}

// passThrough runs a relay whose sinks are the shell's own streams.
const passThrough = `_starting() { :; }
_ended() { :; }
_sink() { [ "$1" = out ] || exec >&4; exec cat; }
command -v cat >/dev/null || { echo "cat: not found"; exit 1; }
exec 4>&2 2>/dev/null
_relay
`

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

	relay := NewRelay(l, hangUp)
	p := InEnvironment(relay.Script() + passThrough)
	p.Stdout, p.Stderr = relay.Stdout, relay.Stderr
	if req.Stdin != nil {
		p.Stdin = stalling{link, req.Stdin}
	}

	var code int
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		code, err = s.Exec(link, p)
		relay.Flush()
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
	case relay.Stdout.Ended() && relay.Stderr.Ended():
		return driver.Outcome{ExitCode: relay.Code()}, l.Err()
	case !l.Started():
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
	kill := s.Kill
	if kill == nil {
		kill = s.execScript
	}
	if err := kill(ctx, l.KillScript()); err != nil {
		return fmt.Errorf("%w: the command may still be running, as killing it failed: %v", driver.ErrUnavailable, err) //nolint:errorlint // must not pass for the end of the caller's context
	}
	return nil
}

func (s Session) execScript(ctx context.Context, script string) error {
	var said Complaint
	code, err := s.Exec(ctx, Process{Args: []string{sh, "-c", script}, Stdout: io.Discard, Stderr: &said})
	if err == nil && code != 0 {
		err = fmt.Errorf("exit code %d: %s", code, &said)
	}
	return err
}

// InEnvironment returns a process that runs script. That holds the caller's Env,
// so it stays out of the arguments, which ps prints. It is cut into several
// variables because the kernel limits the length of each string.
func InEnvironment(script string) Process {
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
