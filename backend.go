package sandbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/driver"
)

// A Backend is a Provider that holds resources: what [Open] and each backend's
// New return. Make one and share it between goroutines.
type Backend struct {
	driver driver.Driver
	opts   driver.Options
	gate   *gate
	slots  chan struct{} // nil without MaxConcurrent

	mu       sync.Mutex
	sessions map[*Session]struct{}
}

// NewBackend is for authors of backends: it puts validation, queueing,
// deadlines and output capture in front of d.
func NewBackend(d driver.Driver, opts driver.Options) *Backend {
	opts.Timeout = cmp.Or(max(opts.Timeout, 0), 30*time.Second)
	opts.MaxOutput = cmp.Or(max(opts.MaxOutput, 0), 100<<10)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	b := &Backend{driver: d, opts: opts, gate: newGate(context.Background()), sessions: map[*Session]struct{}{}}
	if opts.MaxConcurrent > 0 {
		b.slots = make(chan struct{}, opts.MaxConcurrent)
	}
	return b
}

// Run runs cmd in a fresh sandbox, of which nothing survives. See [Provider].
func (b *Backend) Run(ctx context.Context, cmd Command) (Result, error) {
	return b.run(ctx, b.gate, b.driver.Run, cmd)
}

// Isolation returns what confines this backend's commands.
func (b *Backend) Isolation() Isolation { return Isolation(b.opts.Isolation) }

// Ping checks that the service behind the backend, if there is one, answers and
// accepts its credentials. It starts nothing that costs money.
func (b *Backend) Ping(ctx context.Context) error {
	return b.gate.do(ctx, func(ctx context.Context) error {
		if p, ok := b.driver.(driver.Pinger); ok {
			return p.Ping(ctx)
		}
		return nil
	})
}

// Close ends the commands that are running or queued, which fail with
// [ErrClosed], closes the sessions and removes all that the backend made. It may
// be called more than once.
func (b *Backend) Close() error {
	return b.gate.close(func() error {
		b.mu.Lock()
		sessions := slices.Collect(maps.Keys(b.sessions))
		b.mu.Unlock()
		errs := make([]error, len(sessions))
		var closing sync.WaitGroup
		for i, s := range sessions {
			closing.Go(func() { errs[i] = s.Close() })
		}
		closing.Wait()
		return errors.Join(errors.Join(errs...), b.driver.Close())
	})
}
