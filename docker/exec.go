package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/remote/httpx"
	"github.com/sandbox/sandbox/internal/remote/posix"
)

// detachKeys replace Ctrl-P Ctrl-Q, at which the daemon would hang up on a terminal.
// It cannot be turned off, and holds back the first key until the next is typed.
const detachKeys = "ctrl-^,ctrl-],ctrl-_,ctrl-^,q,ctrl-],z,ctrl-_,j,ctrl-^,x"

// An execution is a docker exec that has started.
type execution struct {
	id   string
	conn *connection
}

// exec is a [posix.Exec].
func (c *container) exec(ctx context.Context, p posix.Process) (int, error) {
	c.used.Store(true)
	c.beginExec(ctx)
	defer c.allowance.endExec()
	e, err := c.startExec(ctx, "", p)
	if err != nil {
		return 0, err
	}
	return c.finishExec(ctx, e, "", p.Stdin)
}

// startExec starts p and copies its output, but leaves its input to finishExec. An empty
// user is the container's.
func (c *container) startExec(ctx context.Context, user string, p posix.Process) (*execution, error) {
	starting, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	terminal := p.Terminal != nil
	created, err := c.daemon.api.ExecCreate(starting, c.name, client.ExecCreateOptions{
		User: user, Cmd: p.Args, Env: p.Env,
		AttachStdin: true, AttachStdout: true, AttachStderr: true, TTY: terminal, DetachKeys: detachKeys,
	})
	var attached client.ExecAttachResult
	if err == nil {
		attached, err = c.daemon.api.ExecAttach(starting, created.ID, client.ExecAttachOptions{TTY: terminal})
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), c.daemon.failure("start a process in the container", err))
	}
	if terminal {
		p.Terminal.Resize = func(ctx context.Context, size driver.Terminal) error {
			_, err := c.daemon.api.ExecResize(ctx, created.ID, client.ExecResizeOptions{Height: uint(size.Rows), Width: uint(size.Cols)})
			return c.daemon.failure("resize the terminal", err)
		}
	}
	return &execution{created.ID, newConnection(attached.HijackedResponse, p.Stdout, p.Stderr, terminal)}, nil
}

// finishExec sends first and then stdin, and waits for the exit code.
func (c *container) finishExec(ctx context.Context, e *execution, first string, stdin io.Reader) (int, error) {
	if stdin == nil {
		stdin = strings.NewReader("")
	}
	e.conn.send(first, stdin)
	select {
	case <-e.conn.done:
	case <-ctx.Done():
	}
	e.conn.close()

	code, err := c.daemon.execExitCode(ctx, e.id)
	if err != nil {
		return 0, cmp.Or(ctx.Err(), c.lost())
	}
	return code, nil
}

// execExitCode returns the exit code of an exec whose streams have ended. The
// daemon may learn it a moment later.
func (d *daemon) execExitCode(ctx context.Context, id string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	var code *int
	err := httpx.Backoff{Attempts: 16, First: 2 * time.Millisecond, Max: 250 * time.Millisecond}.Do(ctx, func() (err error) {
		if code, err = d.inspectExec(ctx, id); err == nil && code == nil {
			return httpx.Again(errors.New("the daemon has no exit code"), 0)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return *code, nil
}

// inspectExec makes its own request, because the client's ExecInspect turns a null
// exit code into 0.
func (d *daemon) inspectExec(ctx context.Context, id string) (code *int, _ error) {
	_, body, err := d.get(ctx, "/v"+d.api.ClientVersion()+"/exec/"+id+"/json")
	if err != nil {
		return nil, err
	}
	var exec struct {
		Running  bool
		ExitCode *int
	}
	if err := json.Unmarshal(body, &exec); err != nil || exec.Running {
		return nil, err
	}
	return exec.ExitCode, nil
}
