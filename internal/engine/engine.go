// Package engine is the local backend: the driver behind package local,
// sandbox.Default and the Lua workers.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/workspace"
)

// A maker makes sandboxes at one level of isolation.
type maker interface {
	// open returns a sandbox that no command has used.
	open(ctx context.Context, session bool) (box, error)
	close() error
}

// A box is a sandbox. Unless it is a session's, it runs one command.
type box interface {
	// files opens the workspace. The caller closes it.
	files() (*workspace.Dir, error)
	run(ctx context.Context, req *driver.Request) (driver.Outcome, error)
	close() error
}

// An Engine is a [driver.SessionDriver].
type Engine struct {
	settings *settings
	level    string
	maker    maker
}

// New returns an engine at the level that cfg names, or else at the strongest
// that works.
func New(cfg Config) (*Engine, error) { return start(cfg, false) }

// NewSelf is like New, but every command is the running program's own binary,
// even if that was replaced on disk, and a Request's Args are only its argv.
func NewSelf(cfg Config) (*Engine, error) { return start(cfg, true) }

var warnOnce sync.Once

func start(cfg Config, self bool) (*Engine, error) {
	if runtime.GOOS == "windows" {
		return nil, errNoUnix
	}
	s, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	s.self = self
	levels := []string{Namespaces, Landlock, Process}
	if s.Isolation != "" {
		levels = []string{s.Isolation}
	}
	var refusals []error
	for _, level := range levels {
		var m maker
		err := s.refuseMounts(level)
		if err == nil {
			m, err = newMaker(s, level)
		}
		if err == nil {
			if level == Process && s.Isolation == "" {
				warnUnconfined(s.Logger, errors.Join(refusals...))
			}
			return &Engine{settings: s, level: level, maker: m}, nil
		}
		// Only a level that the host lacks is passed over. A passing fault, such
		// as a full disk, must not weaken the sandbox.
		if !errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
		refusals = append(refusals, err)
	}
	return nil, errors.Join(refusals...)
}

var errNoUnix = unsupported("%s is not supported; use the docker, daytona or cloudflare provider", runtime.GOOS)

func warnUnconfined(logger *slog.Logger, why error) {
	warn := func() {
		cmp.Or(logger, slog.Default()).Warn(
			"sandbox: isolation is process: commands can reach the host's files and network", "why", why.Error())
	}
	if logger == nil {
		warnOnce.Do(warn)
		return
	}
	warn()
}

// Options returns what package sandbox needs to put its front on e.
func (e *Engine) Options() driver.Options {
	s := e.settings
	return driver.Options{Isolation: e.level, Timeout: s.Timeout, MaxOutput: s.MaxOutput, MaxConcurrent: s.MaxConcurrent, Logger: s.Logger}
}

// Run implements [driver.Driver].
func (e *Engine) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	b, err := e.maker.open(ctx, false)
	if err != nil {
		return driver.Outcome{}, err
	}
	defer func() {
		if err := b.close(); err != nil && e.settings.Logger != nil {
			e.settings.Logger.Warn("sandbox: clean-up failed", "error", err.Error())
		}
	}()
	if len(req.Files) > 0 {
		dir, err := b.files()
		if err != nil {
			return driver.Outcome{}, err
		}
		if err := errors.Join(copyFiles(ctx, dir, req), dir.Close()); err != nil {
			return driver.Outcome{}, err
		}
	}
	return b.run(ctx, req)
}

func copyFiles(ctx context.Context, dir *workspace.Dir, req *driver.Request) error {
	if err := dir.Write(ctx, req.Files); err != nil {
		return fmt.Errorf("sandbox: copy Files: %w", err)
	}
	return nil
}

// NewSession implements [driver.SessionDriver].
func (e *Engine) NewSession(ctx context.Context) (driver.Session, error) {
	b, err := e.maker.open(ctx, true)
	if err != nil {
		return nil, err
	}
	dir, err := b.files()
	if err != nil {
		return nil, errors.Join(err, b.close())
	}
	return &session{Dir: dir, box: b}, nil
}

// Close implements [driver.Driver].
func (e *Engine) Close() error { return e.maker.close() }

type session struct {
	*workspace.Dir
	box box
}

func (s *session) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	if err := copyFiles(ctx, s.Dir, req); err != nil {
		return driver.Outcome{}, err
	}
	return s.box.run(ctx, req)
}

func (s *session) Close() error { return errors.Join(s.Dir.Close(), s.box.close()) }
