// Package daytona runs commands in Daytona's remote sandboxes. Import it for
// [New], or to register the spec "daytona" with [sandbox.Open].
//
// Each run or session gets a sandbox of its own, which is deleted afterwards and
// expires if this program dies. Close the provider before exiting: it waits for
// deletions that Daytona has put off.
//
// The image needs /bin/sh, a writable /tmp, and the basic tools that Debian and
// Alpine have.
//
// Unless [Config.Network] is set, Daytona is asked to block the network. It
// applies that in the background after a sandbox has started, does not report
// a failure, and on its lower billing tiers lets the organization's policy win.
// Do not make it your only guard against data leaving.
//
// The package is tested against Daytona's API specifications and a local server
// that runs the commands. It has not been run on the hosted service.
package daytona

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/daytonaapi"
	"github.com/sandbox/sandbox/internal/httpx"
)

func init() { sandbox.Register("daytona", New) }

// New returns a Daytona provider. It makes no network call; to check the key
// and the server, call [sandbox.Backend.Ping].
func New(cfg Config) (*sandbox.Backend, error) {
	b, err := newBackend(cfg)
	if err != nil {
		return nil, err
	}
	return b.front(), nil
}

// timing holds the waits that are not the user's to set.
type timing struct {
	keepAlive  time.Duration // between signs of life to an idle sandbox
	deleteWait time.Duration // a caller's for a deletion, which then goes on alone
	closeWait  time.Duration // Close's for those deletions
	lateCreate time.Duration // for a create that got no reply to take effect
	overtime   time.Duration // the sandbox's, past a timeout, for this side to kill
}

type backend struct {
	cfg    Config
	api    *daytonaapi.Client
	spec   daytonaapi.Spec
	timing timing
	hangUp func()

	// Deletions outlive the calls that start them.
	background context.Context
	abandon    context.CancelFunc
	deleting   sync.WaitGroup
	mu         sync.Mutex
	undeleted  []error
}

func newBackend(cfg Config) (*backend, error) {
	if err := config.Validate(cfg); err != nil {
		return nil, err
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 120*time.Second)
	cfg.StartTimeout = cmp.Or(cfg.StartTimeout, 5*time.Minute)
	cfg.IdleTimeout = cmp.Or(cfg.IdleTimeout, 15*time.Minute)
	cfg.Lifetime = cmp.Or(cfg.Lifetime, 24*time.Hour)
	cfg.Logger = cmp.Or(cfg.Logger, slog.New(slog.DiscardHandler))
	if cfg.Progress == nil {
		cfg.Progress = func(string) {}
	}
	b := &backend{cfg: cfg, timing: timing{
		keepAlive:  max(cfg.IdleTimeout, time.Minute) / 3,
		deleteWait: 3 * time.Second, closeWait: time.Minute, lateCreate: 30 * time.Second, overtime: 10 * time.Second,
	}}
	var err error
	if b.spec, err = cfg.spec(); err != nil {
		return nil, err
	}
	if b.api, err = cfg.client(); err != nil {
		return nil, err
	}
	b.api.HTTP, b.hangUp = httpx.NewClient(cfg.HTTPClient)
	b.api.Backoff = httpx.Backoff{Attempts: 8, First: 200 * time.Millisecond, Max: 5 * time.Second}
	b.background, b.abandon = context.WithCancel(context.Background())
	return b, nil
}

func (b *backend) front() *sandbox.Backend {
	return sandbox.NewBackend(b, driver.Options{
		Isolation: "daytona", Timeout: b.cfg.Timeout, MaxOutput: b.cfg.MaxOutput, MaxConcurrent: b.cfg.MaxConcurrent, Logger: b.cfg.Logger,
	})
}

func (b *backend) Ping(ctx context.Context) error { return b.api.Ping(ctx) }

func (b *backend) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	s, err := b.start(ctx, b.lifetime(req.Timeout))
	if err != nil {
		return driver.Outcome{}, err
	}
	outcome, err := s.Run(ctx, req)
	// A failed deletion must not cost the caller the result. Close reports it.
	if deleted, _ := s.discard(); deleted && errors.Is(err, errNotKilled) && ctx.Err() != nil {
		err = ctx.Err()
	}
	return outcome, err
}

func (b *backend) NewSession(ctx context.Context) (driver.Session, error) {
	s, err := b.start(ctx, b.lifetime(0))
	if err != nil {
		return nil, err
	}
	return s, nil
}

// lifetime returns the minutes that a sandbox may exist, or zero for no limit.
func (b *backend) lifetime(timeout time.Duration) int64 {
	const year = 365 * 24 * time.Hour
	switch {
	case timeout > 0 && max(timeout, b.cfg.StartTimeout) < year:
		return minutes(b.cfg.StartTimeout+timeout) + b.spec.AutoStop
	case max(timeout, b.cfg.Lifetime) < year:
		return minutes(max(timeout, b.cfg.Lifetime))
	}
	return 0
}

func (b *backend) Close() error {
	timer := time.AfterFunc(b.timing.closeWait, b.abandon)
	b.deleting.Wait()
	timer.Stop()
	b.abandon()
	b.hangUp()
	return errors.Join(b.undeleted...)
}
