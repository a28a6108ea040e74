package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/moby/moby/api/types/container"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/shell"
)

func (e *engine) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	b, err := e.take(ctx)
	if errors.Is(err, errBare) {
		return e.runBare(ctx, req)
	}
	if err != nil {
		return driver.Outcome{}, err
	}
	outcome, err := b.run(ctx, req)
	if err == nil && b.warmed {
		e.background.Go(func() { _ = b.discard() }) // Close tries again
		return outcome, nil
	}
	if err == nil && req.Stdin == nil && !b.keep && b.leave() {
		return outcome, nil
	}
	return outcome, b.finish(ctx, err)
}

// leave hangs up on a shell that is waiting for that, and reports whether the
// daemon has removed the container. That is quicker than having it killed.
func (b *box) leave() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	removed := b.e.wait(ctx, b.name, container.WaitConditionRemoved)
	b.unwatch()
	b.link.close()
	_, err := removed()
	return err == nil
}

// finish discards the box after a run that ended in err. A true result stands
// even if the container cannot be removed, but a kill needs proof.
func (b *box) finish(ctx context.Context, err error) error {
	left := b.discard()
	if err != nil && errors.Is(err, ctx.Err()) {
		return cmp.Or(left, err)
	}
	return err
}

// run has the booted shell run the command, which costs no call to the daemon.
func (b *box) run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	if err := cmp.Or(b.files().Write(ctx, req.Files), ctx.Err()); err != nil {
		return driver.Outcome{}, err
	}
	launch := shell.NewLaunch(workspace, req)
	receipt := newReceipt(launch, req.Stderr)
	b.stdout.point(receipt.Stdout)
	b.stderr.point(receipt.Stderr)
	b.link.send(oneLine(supervise(req, launch, receipt)), req.Stdin)

	// The command's own deadline does not run until it has started.
	defer time.AfterFunc(startLimit, func() {
		if !launch.Started() {
			b.link.conn.Close()
		}
	}).Stop()

	var err error
	select {
	case <-receipt.done:
	case <-b.link.done:
	case <-ctx.Done():
		err = ctx.Err()
		b.interrupt()
	}
	b.stdout.point(nil)
	b.stderr.point(nil)
	receipt.Flush()
	switch {
	case err != nil:
		return driver.Outcome{}, err
	case receipt.arrived():
		return b.outcome(receipt.Code(), 0), launch.Err()
	}
	// The kernel may have taken the shell along with the command.
	if outcome := b.outcome(killed, 0); outcome.Reason == driver.Memory && launch.Started() {
		return outcome, nil
	}
	return driver.Outcome{}, b.lost()
}

// supervise returns the script with which process 1 runs the command, ends what
// that left behind, and gives the receipt.
//
// The container must end even if the host dies. The end of stdin shows that at
// once, unless stdin is the command's: then a timer outlasts the host's own.
func supervise(req *driver.Request, launch *shell.Launch, receipt *receipt) string {
	const grace = 10 * time.Second
	outlast, guard, stdin := "read -r _line <&5 || :", "_outlast", "</dev/null"
	if req.Stdin != nil {
		outlast, stdin = fmt.Sprint("sleep ", int64(cmp.Or(req.Timeout, time.Hour).Seconds()+grace.Seconds())), ""
		if req.Timeout == 0 {
			guard = "false"
		}
	}
	return `exec 5<&0
_outlast() { ` + outlast + `; }
{ ` + guard + ` && kill -KILL -1; } >/dev/null 4>&- &
(exec 2>&4 4>&- 5<&- ` + stdin + "\n" + launch.Script() + `)
_code=$? _round=0
while kill -KILL -1 && [ $((_round += 1)) -lt 20000 ]; do jobs >/dev/null; done
` + receipt.script() + `_outlast
exit $_code`
}
