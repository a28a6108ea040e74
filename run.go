package sandbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sandbox/sandbox/driver"
)

// A runFunc is the Run method of a driver or of its session.
type runFunc func(context.Context, *driver.Request) (driver.Outcome, error)

var errTimeout = errors.New("timeout")

// run is the one path of every command, on every backend.
func (b *Backend) run(ctx context.Context, g *gate, run runFunc, cmd Command) (Result, error) {
	res, err := b.queue(ctx, g, run, &cmd)
	res.Isolation = b.Isolation()
	b.log(ctx, &res, err)
	return res, err
}

// queue validates cmd and executes it once there is a free slot.
func (b *Backend) queue(ctx context.Context, g *gate, run runFunc, cmd *Command) (Result, error) {
	req, err := cmd.request()
	if err != nil {
		return Result{ExitCode: -1}, err
	}
	ctx, leave, err := g.enter(ctx)
	if err != nil {
		return Result{ExitCode: -1, Reason: ReasonCanceled}, err
	}
	defer leave()
	if b.slots != nil {
		select {
		case b.slots <- struct{}{}:
			defer func() { <-b.slots }()
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return Result{ExitCode: -1, Reason: ReasonCanceled}, whyEnded(ctx)
	}
	return b.execute(ctx, run, req, cmd)
}

func (b *Backend) execute(ctx context.Context, run runFunc, req *driver.Request, cmd *Command) (Result, error) {
	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)

	if timeout := cmp.Or(cmd.Timeout, b.opts.Timeout); timeout != Unlimited {
		req.Timeout = timeout
	}
	clock := deadline{timeout: req.Timeout, expire: func() { cancel(errTimeout) }}
	req.Started = clock.start

	streams := newStreams(running, cancel)
	stdout := streams.output("Stdout", cmd.Stdout, b.opts.MaxOutput)
	stderr := streams.output("Stderr", cmd.Stderr, b.opts.MaxOutput)
	req.Stdin = streams.input(cmd.Stdin)
	req.Stdout, req.StdoutLimit = stdout, stdout.needs()
	req.Stderr, req.StderrLimit = stderr, stderr.needs()

	outcome, err := run(running, req)

	res := Result{ExitCode: -1, Usage: Usage{Wall: clock.stop(), CPU: outcome.CPU, PeakMemory: outcome.PeakMemory}}
	res.Stdout, res.StdoutTruncated = stdout.text()
	res.Stderr, res.StderrTruncated = stderr.text()
	res.Truncated = res.StdoutTruncated || res.StderrTruncated

	fault, stalled := streams.finish()
	killedOnTime := errors.Is(context.Cause(running), errTimeout) && errors.Is(err, context.Canceled)
	switch {
	case fault != nil:
		res.Reason = ReasonCanceled
		return res, fault
	case killedOnTime, err == nil && outcome.Reason == driver.Timeout:
		res.TimedOut, res.Reason = true, ReasonTimeout
		return res, nil
	case err != nil || stalled != nil:
		if ctx.Err() != nil {
			res.Reason = ReasonCanceled
		}
		return res, explain(ctx, cmp.Or(err, stalled))
	}
	res.ExitCode, res.Reason = outcome.ExitCode, Reason(outcome.Reason)
	return res, nil
}

// log leaves out arguments, environment and output, where secrets travel.
func (b *Backend) log(ctx context.Context, res *Result, err error) {
	level := slog.LevelInfo
	if err != nil {
		level = slog.LevelWarn
	}
	if !b.opts.Logger.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("isolation", res.Isolation.String()),
		slog.Int("exit_code", res.ExitCode),
		slog.String("reason", res.Reason.String()),
		slog.Duration("wall", res.Usage.Wall),
		slog.Duration("cpu", res.Usage.CPU),
		slog.Int64("peak_memory", res.Usage.PeakMemory),
		slog.Bool("truncated", res.Truncated),
	}
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	b.opts.Logger.LogAttrs(ctx, level, "sandbox: run", attrs...)
}

// A deadline is a command's clock, which the driver starts.
type deadline struct {
	timeout time.Duration // zero for none
	expire  func()

	once  sync.Once
	began time.Time
	timer *time.Timer
}

func (d *deadline) start() {
	d.once.Do(func() {
		d.began = time.Now()
		if d.timeout > 0 {
			d.timer = time.AfterFunc(d.timeout, d.expire)
		}
	})
}

// stop returns the time since start, or zero if the command never started.
func (d *deadline) stop() time.Duration {
	d.once.Do(func() {})
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.began.IsZero() {
		return 0
	}
	return time.Since(d.began)
}
