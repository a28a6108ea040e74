package docker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/shell"
)

// boot is a container's first process. It reports, and waits for a line that
// says what the container is for. If the host dies first, it reads the end of
// stdin and exits. As process 1 it reaps orphans and cannot be killed from inside.
const boot = `_nl='
'
_report=ready
for _dir; do [ -w "$_dir" ] || _report="cannot write to $_dir"; done
command -v env >/dev/null || _report=bare
exec 4>&2 2>/dev/null
echo "$_report"
IFS= read -r _line && eval "$_line"`

var (
	errBare = errors.New("the image has no " + sh + " and env")
	// noShell matches what runc, crun and gVisor say of a missing first program.
	noShell = regexp.MustCompile(`(?i)/bin/sh\W.*(no such file|not found|not a directory)`)
)

func (e *engine) needsShell(feature string) error {
	return fmt.Errorf("docker: %s needs a shell, and the image %s has no %s and env: %w", feature, e.cfg.Image, sh, errors.ErrUnsupported)
}

// take returns a booted container that nothing has run in, or errBare.
func (e *engine) take(ctx context.Context) (b *box, err error) {
	select {
	case b = <-e.warm:
	default:
		b, err = e.bootNew(ctx)
	}
	if err == nil {
		b.keep = e.cfg.Keep
	}
	return b, err
}

func (e *engine) bootNew(ctx context.Context) (*box, error) {
	for retried := false; ; retried = true {
		img, err := e.resolve(ctx)
		if err != nil {
			return nil, err
		}
		if img.bare.Load() {
			return nil, errBare
		}
		spec := e.spec(img, sh, "-c", boot, "sh")
		for _, dir := range []string{workspace, home, tmp} {
			if spec.HostConfig.Tmpfs[dir] != "" {
				spec.Config.Cmd = append(spec.Config.Cmd, dir)
			}
		}
		b, err := e.prepare(ctx, img, spec, func(ctx context.Context, b *box) error { return b.boot(ctx) })
		if errors.Is(err, errBare) {
			img.bare.Store(true)
		}
		if retried || !errors.Is(err, errImageGone) {
			return b, err
		}
	}
}

func (b *box) boot(ctx context.Context) error {
	var said shell.Complaint
	report := newReply("")
	b.stdout.point(report)
	b.stderr.point(&said)
	if err := b.start(ctx); err != nil {
		if noShell.MatchString(err.Error()) {
			return errBare
		}
		return err
	}
	select {
	case line := <-report.line:
		switch line {
		case "ready":
			return nil
		case "bare":
			return errBare
		}
		return config.Invalid("Image (image)", "its user %s; remove that folder from the image, or make it writable", line)
	case <-b.link.done:
		return fmt.Errorf("%w: docker: a container of %s ended as it started: %s", driver.ErrUnavailable, b.e.cfg.Image, &said)
	case <-ctx.Done():
		return b.e.failure("start a container", ctx.Err())
	}
}

// keepWarm keeps one container on offer until Close.
func (e *engine) keepWarm() {
	// A start would compete with the short command that has just taken a container.
	const breather = 50 * time.Millisecond
	for pause := time.Duration(0); ; {
		select {
		case <-time.After(pause):
		case <-e.life.Done():
			return
		}
		b, err := e.bootNew(e.life)
		if err != nil {
			if e.life.Err() == nil {
				e.cfg.Logger.Warn("sandbox: docker: cannot start a warm container", "error", err)
			}
			pause = min(max(2*pause, time.Second), 30*time.Second)
			continue
		}
		b.warmed, pause = true, breather
		select {
		case e.warm <- b:
			continue
		case <-b.link.done:
		case <-e.life.Done():
		}
		_ = b.discard() // Close tries again
	}
}
