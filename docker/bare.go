package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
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
