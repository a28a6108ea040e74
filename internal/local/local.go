// Package local is the driver behind package local, sandbox.Default and the Lua
// workers. It checks the settings and chooses a level of isolation, which package
// linux or package portable then provides.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"sync"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/hostdir"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/level"
)

// A Driver is a [driver.SessionDriver] that runs commands on this machine.
type Driver struct {
	level    level.Level
	options  driver.Options
	settings *settings
}

// New returns a driver at the level that cfg names, or else at the strongest
// that works.
func New(cfg Config) (*Driver, error) { return start(cfg, func(*level.Settings) {}) }

// NewSelf is like New, but every command is the running program's own binary,
// even if that was replaced on disk, and a Request's Args are only its argv.
func NewSelf(cfg Config) (*Driver, error) {
	return start(cfg, func(s *level.Settings) { s.Self = true })
}

// NewForOneRun is like New, for a program that runs one command and exits. At the
// namespaces level, that command gets the sandbox whose set-up proved the level, and
// no other is prepared.
func NewForOneRun(cfg Config) (*Driver, error) {
	return start(cfg, func(s *level.Settings) { s.OneRun = true })
}

var errNoUnix = fault.Unsupported("%s is not supported; use the docker, daytona or cloudflare provider", runtime.GOOS)

func start(cfg Config, adjust func(*level.Settings)) (d *Driver, err error) {
	if runtime.GOOS == "windows" {
		return nil, errNoUnix
	}
	s, err := newSettings(cfg)
	if err != nil {
		return nil, err
	}
	defer func() {
		if d == nil {
			s.releaseRoot()
		}
	}()
	if err := s.chooseRoot(cfg); err != nil {
		return nil, err
	}
	adjust(&s.Settings)
	names := []string{level.Namespaces, level.Landlock, level.Process}
	if s.isolation != "" {
		names = []string{s.isolation}
	}
	var refusals []error
	for _, name := range names {
		var l level.Level
		err := s.refuse(name)
		if err == nil {
			l, err = openLevel(&s.Settings, name)
		}
		if err == nil {
			if name == level.Process && s.isolation == "" {
				warn(s.Logger, "isolation is process: commands can reach the host's files and network", errors.Join(refusals...))
			}
			s.options.Isolation = name
			return &Driver{level: l, options: s.options, settings: s}, nil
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

var warned sync.Map

// warn logs a weakness. Without a logger, it tells slog's default once.
func warn(logger *slog.Logger, message string, why error) {
	if logger == nil {
		if _, again := warned.LoadOrStore(message, nil); again {
			return
		}
	}
	cmp.Or(logger, slog.Default()).Warn("sandbox: "+message, "why", why.Error())
}

// Options returns what package sandbox needs to put its front on d.
func (d *Driver) Options() driver.Options { return d.options }

// Abilities implements [driver.Describer].
func (d *Driver) Abilities() driver.Abilities {
	a := d.level.Abilities()
	a.Snapshots = true
	return a
}

// Cannot lists, for people, what the driver's level cannot do on this host.
func (d *Driver) Cannot() []string { return d.level.Cannot() }

// Warm returns how many sandboxes are prepared ahead.
func (d *Driver) Warm() int { return d.level.Warm() }

// Run implements [driver.Driver].
func (d *Driver) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	s, err := d.level.Open(ctx, false)
	if err != nil {
		return driver.Outcome{}, err
	}
	defer func() {
		if err := s.Close(); err != nil && d.options.Logger != nil {
			d.options.Logger.Warn("sandbox: clean-up failed", "error", err.Error())
		}
	}()
	if len(req.Files) == 0 && req.Collect == nil {
		return s.Run(ctx, req)
	}
	dir, err := s.Files()
	if err != nil {
		return driver.Outcome{}, err
	}
	defer dir.Close()
	if err := copyFiles(ctx, dir, req); err != nil {
		return driver.Outcome{}, err
	}
	out, err := s.Run(ctx, req)
	if err == nil && req.Collect != nil {
		req.Collect(func(ctx context.Context, name string) (io.ReadCloser, error) { return dir.Read(ctx, name) })
	}
	return out, err
}

func copyFiles(ctx context.Context, dir *hostdir.Dir, req *driver.Request) error {
	if err := dir.Write(ctx, req.Files); err != nil {
		return fmt.Errorf("sandbox: copy Files: %w", err)
	}
	return nil
}

// NewSession implements [driver.SessionDriver].
func (d *Driver) NewSession(ctx context.Context) (driver.Session, error) {
	s, err := d.level.Open(ctx, true)
	if err != nil {
		return nil, err
	}
	dir, err := s.Files()
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &session{Dir: dir, sandbox: s, driver: d}, nil
}

// Close implements [driver.Driver].
func (d *Driver) Close() error {
	defer d.settings.releaseRoot()
	return d.level.Close()
}

// A session takes its file methods from its workspace.
type session struct {
	*hostdir.Dir
	sandbox level.Sandbox
	dialled connSet
	driver  *Driver
}

func (s *session) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	if err := copyFiles(ctx, s.Dir, req); err != nil {
		return driver.Outcome{}, err
	}
	return s.sandbox.Run(ctx, req)
}

func (s *session) Close() error {
	s.dialled.close()
	return errors.Join(s.Dir.Close(), s.sandbox.Close())
}
