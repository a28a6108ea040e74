package cloudflare

import (
	"cmp"
	"context"
	"io"
	"math"
	"sync"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/shell"
)

const (
	workspace = "/workspace"
	// timeoutMargin lets the caller's clock, which starts a little later than
	// the Worker's, run its full time.
	timeoutMargin = 500 * time.Millisecond
)

// A session is one sandbox. A one-off run uses one too.
type session struct {
	shell.Files
	provider *provider
	id       string

	stopRenewing context.CancelFunc
	renewing     sync.WaitGroup
}

func newSession(p *provider, id string) *session {
	s := &session{provider: p, id: id}
	s.Files = shell.Files{Exec: s.exec, Workspace: workspace}
	ctx, cancel := context.WithCancel(context.Background())
	s.stopRenewing = cancel
	s.renewing.Go(func() { s.renew(ctx) })
	return s
}

// renew keeps the sandbox from expiring while this program lives. It runs a
// command, which unlike a repeated start can never bring up an empty sandbox.
func (s *session) renew(ctx context.Context) {
	ticker := time.NewTicker(s.provider.settings.idle() / 4)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_, err := s.exec(ctx, shell.Process{Args: []string{"true"}, Stdout: io.Discard, Stderr: io.Discard})
		if err != nil && failureOf(err).code == "sandbox_gone" {
			return
		}
	}
}

func (s *session) Close() error {
	s.stopRenewing()
	s.renewing.Wait()
	return s.provider.destroy(s.id)
}

// exec is the primitive under the file methods. When ctx ends it hangs up, at
// which the Worker kills the process.
func (s *session) exec(ctx context.Context, p shell.Process) (int, error) {
	end, err := s.provider.newCall(s.id, command{Argv: p.Args, Env: p.Env}, p.Stdin, p.Stdout, p.Stderr).stream(ctx)
	return end.code, err
}

func (s *session) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	if err := cmp.Or(s.Write(ctx, req.Files), ctx.Err()); err != nil {
		return driver.Outcome{}, err
	}
	launch := shell.NewLaunch(workspace, req)
	p := shell.InEnvironment(launch.Script())
	cmd := command{Argv: p.Args, Env: p.Env, Kill: launch.KillScript(), MaxStderr: req.StderrLimit}
	if req.StdoutLimit > 0 {
		cmd.MaxStdout = req.StdoutLimit + shell.HeaderSize
	}
	if max(cmd.MaxStdout, cmd.MaxStderr, req.StdoutLimit) >= 1<<53 { // more than JSON's numbers hold
		cmd.MaxStdout, cmd.MaxStderr = 0, 0
	}
	if req.Timeout > 0 && req.Timeout < math.MaxInt32*time.Millisecond-timeoutMargin { // the Worker's longest timer
		cmd.TimeoutMS = (req.Timeout + timeoutMargin).Milliseconds()
	}
	end, err := s.provider.newCall(s.id, cmd, req.Stdin, launch, req.Stderr).run(ctx)
	switch {
	case err != nil:
		return driver.Outcome{}, err
	case end.timedOut:
		return driver.Outcome{Reason: driver.Timeout}, nil
	}
	return driver.Outcome{ExitCode: end.code}, launch.Err()
}
