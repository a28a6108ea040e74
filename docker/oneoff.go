package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	containertypes "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/remote"
	"github.com/sandbox/sandbox/internal/remote/posix"
)

// A oneOffJob has the container's first process run the command. It talks over the
// control connection, so starting it costs no call to the daemon.
type oneOffJob struct {
	container *container
	req       *driver.Request
	launch    *posix.Launch
	trailer   *posix.ExitTrailer
}

// script calls _run_once of boot.sh. The end of stdin shows at once that the host
// has died, unless stdin is the command's. Then a timer outlasts the host's own.
func (j *oneOffJob) script() string {
	const grace = 10 * time.Second
	if j.req.Stdin == nil {
		return j.launch.Definitions() + "_run_once true"
	}
	seconds := int64(cmp.Or(j.req.Timeout, time.Hour).Seconds() + grace.Seconds())
	return j.launch.Definitions() + fmt.Sprintf("_outlive_host() { sleep %d & wait $!; }\n_choose_stdin() { :; }\n_run_once %t", seconds, j.req.Timeout != 0)
}

// Run implements [remote.Job].
func (j *oneOffJob) Run(ctx context.Context) (driver.Outcome, error) {
	c := j.container
	c.stdout.set(j.trailer.Stdout)
	c.stderr.set(j.trailer.Stderr)
	c.control.send(oneLine(j.script()), j.req.Stdin)

	// The command's own deadline does not run until it has started.
	startTimer := time.AfterFunc(startLimit, func() {
		if !j.launch.Started() {
			c.control.conn.Close()
		}
	})
	defer startTimer.Stop()

	select {
	case <-j.trailer.Done():
	case <-c.control.done:
	case <-ctx.Done():
	}
	c.stdout.set(nil)
	c.stderr.set(nil)
	j.trailer.Flush()

	if !j.trailer.Arrived() {
		// The kernel may have killed the shell along with the command.
		if j.launch.Started() && c.memory.awaitKillSince(ctx, 0) {
			return driver.Outcome{ExitCode: remote.ExitKilled, Reason: driver.Memory}, nil
		}
		return driver.Outcome{}, c.lost()
	}
	if err := j.launch.Err(); err != nil {
		return driver.Outcome{}, err
	}
	outcome := driver.Outcome{ExitCode: j.trailer.Code()}
	var err error
	if outcome.Reason, err = c.memoryVerdict(ctx, j.launch, outcome.ExitCode, 0, remote.OneOffCommand); err != nil {
		return driver.Outcome{}, err
	}
	if c.witness.confirms(ctx, outcome.ExitCode) {
		return outcome, nil
	}
	return outcome, j.confirm(ctx)
}

// confirm lets the first process exit, which is also the quickest way to have the
// container removed. A success counts only if the daemon's exit code agrees.
func (j *oneOffJob) confirm(ctx context.Context) error {
	c, success := j.container, j.trailer.Code() == 0
	limit, until := answerLimit, containertypes.WaitConditionRemoved
	if !success {
		limit = 2 * time.Second
	}
	if c.keep() {
		until = containertypes.WaitConditionNotRunning
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	exitCode := c.daemon.wait(ctx, c.name, until)
	c.control.close()
	if j.req.Stdin != nil {
		_, _ = c.daemon.api.ContainerKill(ctx, c.name, client.ContainerKillOptions{Signal: "TERM"}) // the wait shows a failure
	}
	code, err := exitCode()
	c.removed.Store(err == nil)
	switch {
	case !success:
		return nil
	case err != nil && !errors.Is(err, errAfterExit):
		return c.daemon.failure("confirm the command's success", err)
	case code != 0:
		return posix.Disagreement(code)
	}
	return nil
}

// Kill implements [remote.Job].
func (j *oneOffJob) Kill(ctx context.Context) error {
	if j.trailer.Arrived() {
		return remote.ErrEnded
	}
	j.container.memory.stop() // so that Run does not wait to see whether memory was the cause
	if j.req.Stdin == nil && j.launch.Started() {
		// A line has the shell kill the command, and so report what that has used.
		j.container.control.send("\n", nil)
		select {
		case <-j.trailer.Done():
		case <-time.After(200 * time.Millisecond):
		}
	}
	return j.container.kill(ctx)
}
