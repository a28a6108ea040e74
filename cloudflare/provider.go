package cloudflare

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/httpx"
)

// A provider starts and destroys sandboxes.
type provider struct {
	*client
	settings     settings
	startTimeout time.Duration
	progress     func(string)
	logger       *slog.Logger

	mu     sync.Mutex
	strays map[string]time.Time // sandboxes that could not be destroyed, and when
}

var (
	_ driver.SessionDriver = (*provider)(nil)
	_ driver.Pinger        = (*provider)(nil)
)

func (p *provider) Ping(ctx context.Context) error {
	ctx, cancel := limit(ctx, p.reply)
	defer cancel()
	return overdue(ctx, p.backoff.Do(ctx, func() error {
		return againIfPassing(p.hello(ctx, http.MethodGet, "/v1/info", nil))
	}))
}

// Run keeps a finished command's outcome even if its sandbox cannot be
// destroyed: the command must not be run again for that.
func (p *provider) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	s, err := p.open(ctx)
	if err != nil {
		return driver.Outcome{}, err
	}
	outcome, err := s.Run(ctx, req)
	if s.Close() == nil && errors.Is(err, errNotKilled) {
		err = ctx.Err()
	}
	return outcome, err
}

func (p *provider) NewSession(ctx context.Context) (driver.Session, error) {
	s, err := p.open(ctx)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// open chooses the sandbox's id itself, so that it can destroy one whose start
// was never confirmed.
func (p *provider) open(ctx context.Context) (*session, error) {
	id := httpx.NewID()
	mayExist, err := p.start(ctx, id)
	if err == nil {
		return newSession(p, id), nil
	}
	if mayExist {
		_ = p.destroy(id) // Close reports it
	}
	return nil, err
}

func (p *provider) start(ctx context.Context, id string) (mayExist bool, _ error) {
	body, err := json.Marshal(p.settings)
	if err != nil {
		return false, err
	}
	ctx, cancel := limit(ctx, p.startTimeout)
	defer cancel()
	p.progress("starting a Cloudflare sandbox")

	untilTimeout, faults := p.backoff, 0
	untilTimeout.Attempts = 0
	var full error // the latest refusal for lack of capacity
	err = untilTimeout.Do(ctx, func() error {
		err := p.hello(ctx, http.MethodPut, sandboxPath(id), body)
		if err == nil {
			return nil
		}
		f := failureOf(err)
		mayExist = mayExist || !f.inert
		switch {
		case f.code == "no_capacity":
			if full == nil {
				p.progress("waiting for capacity at Cloudflare")
			}
			full = err
		case ctx.Err() != nil:
			return errors.Join(ctx.Err(), full)
		default:
			if faults++; faults == p.backoff.Attempts {
				return err
			}
		}
		return againIfPassing(err)
	})
	if _, late := errors.AsType[expired](context.Cause(ctx)); late && err != nil {
		err = fmt.Errorf("%w; StartTimeout sets the limit", overdue(ctx, err))
	}
	return mayExist, err
}

// destroy ends a sandbox. If it cannot, Close tries again.
func (p *provider) destroy(id string) error {
	err := p.remove(context.Background(), sandboxPath(id))
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		delete(p.strays, id)
		return nil
	}
	maps.DeleteFunc(p.strays, p.hasExpired)
	p.strays[id] = time.Now()
	p.logger.Warn("sandbox: cloudflare: cannot destroy a sandbox", "id", id, "expires_in", p.settings.idle(), "error", err.Error())
	return fmt.Errorf("%w; the sandbox %s was not destroyed, and expires within %v", err, id, p.settings.idle())
}

func (p *provider) hasExpired(_ string, abandoned time.Time) bool {
	return time.Since(abandoned) > p.settings.idle()
}

// Close stops at the first stray that it cannot destroy, as the Worker is then
// still out of reach.
func (p *provider) Close() error {
	defer p.release()
	maps.DeleteFunc(p.strays, p.hasExpired)
	for _, id := range slices.Collect(maps.Keys(p.strays)) {
		if err := p.destroy(id); err != nil {
			return fmt.Errorf("%w (%d left in all)", err, len(p.strays))
		}
	}
	return nil
}
