package daytona

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/daytonaapi"
	"github.com/sandbox/sandbox/internal/httpx"
	"github.com/sandbox/sandbox/internal/shell"
)

// A session is a sandbox that has started.
type session struct {
	shell.Files
	backend *backend
	lease   *lease
	toolbox *daytonaapi.Toolbox

	stopKeepingAlive func()

	mu    sync.Mutex
	spent []string // jobs whose folders the next job removes
}

func newSession(b *backend, l *lease, toolbox *daytonaapi.Toolbox) *session {
	s := &session{backend: b, lease: l, toolbox: toolbox}
	s.Files = shell.Files{Exec: s.exec, Workspace: "."}
	ctx, cancel := context.WithCancel(context.Background())
	var keeping sync.WaitGroup
	keeping.Go(func() {
		for httpx.Sleep(ctx, b.timing.keepAlive) == nil {
			_, _ = toolbox.Execute(ctx, daytonaapi.Execution{Command: "true", Timeout: 30}, 0) // the next call meets a failure too
		}
	})
	s.stopKeepingAlive = func() {
		cancel()
		keeping.Wait()
	}
	return s
}

func (s *session) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	if err := s.Write(ctx, req.Files); err != nil {
		return driver.Outcome{}, err
	}
	return newJob(s, req, true).run(ctx)
}

// exec is the primitive of the file methods.
func (s *session) exec(ctx context.Context, p shell.Process) (int, error) {
	req := &driver.Request{Args: p.Args, Env: p.Env, Stdin: p.Stdin, Stdout: p.Stdout, Stderr: p.Stderr, StderrLimit: 1024, Started: func() {}}
	outcome, err := newJob(s, req, false).run(ctx)
	return outcome.ExitCode, err
}

func (s *session) Close() error {
	_, err := s.discard()
	return err
}

func (s *session) discard() (deleted bool, _ error) {
	s.stopKeepingAlive()
	return s.backend.release(s.lease)
}

func (s *session) spend(job string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spent = append(s.spent, job)
}

func (s *session) takeSpent() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	spent := s.spent
	s.spent = nil
	return spent
}

var errGone = fmt.Errorf("%w: daytona: the sandbox is gone", driver.ErrUnavailable)

// diagnose explains a toolbox's error, which for a sandbox that has stopped or
// been deleted may blame the key or the request.
func (s *session) diagnose(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case daytonaapi.Status(err) == 0 || daytonaapi.Status(err) == http.StatusTooManyRequests:
		return err
	}
	switch box, getErr := s.backend.api.Get(ctx, s.lease.box.ID); {
	case daytonaapi.Status(getErr) == http.StatusNotFound:
		return fmt.Errorf("%w: it has expired or been deleted", errGone)
	case getErr == nil && box.State != "started":
		return fmt.Errorf("%w: %s", errGone, describe(box))
	}
	if e, ok := errors.AsType[*daytonaapi.Error](err); ok && e.Uncertain {
		return lostTrack(err)
	}
	return err
}

// lostTrack keeps err from claiming, as some sentinels do, that nothing ran.
func lostTrack(err error) error {
	if errors.Is(err, driver.ErrUnavailable) {
		return err
	}
	return fmt.Errorf("%w: daytona: lost track of the command: %v", driver.ErrUnavailable, err) //nolint:errorlint // hides the sentinel
}
