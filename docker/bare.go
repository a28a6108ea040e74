package docker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/moby/moby/api/types/container"

	"github.com/sandbox/sandbox/driver"
)

// runBare runs a command in an image with no shell, under the daemon's own init.
func (e *engine) runBare(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	switch {
	case e.cfg.Warm > 0:
		return driver.Outcome{}, e.needsShell("Warm")
	case len(req.Files) > 0:
		return driver.Outcome{}, e.needsShell("Files")
	case req.Dir != "" && req.Dir != workspace:
		return driver.Outcome{}, e.needsShell("Dir")
	case slices.ContainsFunc(slices.Concat(req.Args, req.Env), func(s string) bool { return !utf8.ValidString(s) }):
		return driver.Outcome{}, e.needsShell("text in Args or Env that is not UTF-8")
	}
	img, err := e.resolve(ctx)
	if err != nil {
		return driver.Outcome{}, err
	}
	spec := e.spec(img, req.Args...)
	spec.HostConfig.Init = new(true)
	spec.Config.Env = append(spec.Config.Env, req.Env...)
	spec.Config.WorkingDir = workspace
	if cmp.Or(e.cfg.User, img.user) != "" {
		// The daemon makes the working directory in the image, for root alone, and
		// some versions of runc copy its mode to the tmpfs above it.
		spec.Config.WorkingDir = "/proc/self/root" + workspace
	}
	b, err := e.prepare(ctx, img, spec, func(context.Context, *box) error { return nil })
	if err != nil {
		return driver.Outcome{}, err
	}
	b.keep = e.cfg.Keep
	outcome, err := b.runBare(ctx, req)
	return outcome, b.finish(ctx, err)
}

func (b *box) runBare(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	var pace pace
	b.stdout.point(paced{&pace, req.Stdout})
	b.stderr.point(paced{&pace, req.Stderr})
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	exitCode := b.e.wait(waiting, b.name, container.WaitConditionNextExit)
	starting, started := context.WithTimeout(ctx, startLimit)
	defer started()
	if err := b.start(starting); err != nil {
		cancel()
		_, _ = exitCode()
		return driver.Outcome{}, cmp.Or(ctx.Err(), err)
	}
	req.Started()
	stdin := req.Stdin
	if stdin == nil {
		stdin = strings.NewReader("")
	}
	b.link.send("", stdin)
	code, err := exitCode()
	if err == nil {
		select {
		case <-b.link.done:
			if pace.risky() {
				return driver.Outcome{}, fmt.Errorf("%w: docker: the daemon may have dropped the end of the output, as it was read too slowly; an image with a shell has no such limit", driver.ErrUnavailable)
			}
			return b.outcome(code, 0), nil
		case <-ctx.Done():
		}
	}
	if ctx.Err() == nil {
		return driver.Outcome{}, b.lost()
	}
	b.interrupt()
	return driver.Outcome{}, ctx.Err()
}

// A pace notes where in the output the caller's writers were slow. Two seconds
// after an exit the daemon drops what has not found room in its buffer, and without
// a shell there is no [receipt] to show that.
type pace struct {
	bytes, since int64
	spent        time.Duration // writing the bytes after since
	slowAt       []int64       // the latest offsets
}

// risky reports whether a slow spell came with about a full buffer left to read.
func (p *pace) risky() bool {
	const daemonHolds, withSockets = 800_000, 8 << 20
	return slices.ContainsFunc(p.slowAt, func(at int64) bool { return p.bytes-at > daemonHolds && p.bytes-at < withSockets })
}

type paced struct {
	*pace
	w io.Writer
}

func (p paced) Write(data []byte) (int, error) {
	const stretch = 256 << 10
	start := time.Now()
	n, err := p.w.Write(data)
	p.bytes, p.spent = p.bytes+int64(n), p.spent+time.Since(start)
	if p.bytes-p.since >= stretch {
		if p.spent > time.Second {
			p.slowAt = append(p.slowAt[max(len(p.slowAt)-32, 0):], p.since)
		}
		p.since, p.spent = p.bytes, 0
	}
	return n, err
}
