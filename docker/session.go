package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"io"
	"strconv"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/remote"
	"github.com/sandbox/sandbox/internal/remote/httpx"
	"github.com/sandbox/sandbox/internal/remote/posix"
)

//go:embed session.sh
var sessionSource string

var sessionScript = posix.Compact(sessionSource)

// A sessionJob is a command in a docker exec.
type sessionJob struct {
	*remote.ExecJob
	container *container
	launch    *posix.Launch
	kind      remote.Kind
}

// standBy tells the first process that commands will run in execs.
func (c *container) standBy() {
	if !c.standingBy.Swap(true) {
		_, _ = io.WriteString(c.control.conn.Conn, "_stand_by\n") // the exec meets a failure too
	}
}

func (c *container) newSessionJob(launch *posix.Launch, kind remote.Kind) sessionJob {
	c.witness.close()
	c.standBy()
	var j *remote.ExecJob
	j = remote.NewExecJob(func(ctx context.Context, p posix.Process) (int, error) {
		return c.execCommand(ctx, p, j.Definitions(), kind)
	}, launch)
	j.Hooks, j.RunKillScript = sessionScript(), c.runKillScript
	return sessionJob{j, c, launch, kind}
}

// Run implements [remote.Job].
func (j sessionJob) Run(ctx context.Context) (driver.Outcome, error) {
	c := j.container
	killsBefore := c.memory.kills.Load()
	outcome, err := j.ExecJob.Run(ctx)
	if err != nil {
		return outcome, c.explain(ctx, err, killsBefore)
	}
	c.allowance.noteDrains(j.launch.Trailer.Note)
	outcome.Reason, err = c.memoryVerdict(ctx, j.launch, outcome.ExitCode, killsBefore, j.kind)
	if err == nil && c.warm && j.kind == remote.OneOffCommand {
		err = c.killLeftovers(ctx)
	}
	return outcome, err
}

// killLeftovers kills all that a one-off command has left in a warm container, which
// is removed only after the caller has its result.
func (c *container) killLeftovers(ctx context.Context) error {
	// The command may have stopped the process that runs our scripts.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := c.runScript(brief, "kill -KILL -1"); err == nil {
		return nil
	}
	return c.kill(ctx)
}

// runKillScript runs a script that ends a command. If that fails, it ends the whole
// container, so that the command is dead either way.
func (c *container) runKillScript(ctx context.Context, script string) error {
	// The script cannot fork until the processes that it killed have been reaped.
	for range 3 {
		code, err := c.runScript(ctx, script)
		if err == nil && code == 0 {
			return nil
		}
		if err != nil || httpx.Sleep(ctx, 100*time.Millisecond) != nil {
			break
		}
	}
	return c.destroy(ctx)
}

// runScript has the first process run a script, unless that is a command's parent.
func (c *container) runScript(ctx context.Context, script string) (exitCode int, _ error) {
	if !c.standingBy.Load() {
		return c.exec(ctx, posix.Process{Args: []string{sh, "-c", script}, Stdout: io.Discard, Stderr: io.Discard})
	}
	c.scripting.Lock()
	defer c.scripting.Unlock()
	token := rand.Text()
	answer := newAnswer(token)
	c.stdout.set(answer)
	c.control.send(oneLine(`trap 'printf "\n%s\n" `+token+`$?' EXIT`+"\n"+script), nil)
	if code, ok := c.control.await(ctx, answer); ok {
		return strconv.Atoi(code)
	}
	return 0, cmp.Or(ctx.Err(), c.lost())
}
