package sandbox

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// A gate tracks the calls in progress on something that can be closed.
type gate struct {
	mu     sync.Mutex
	calls  sync.WaitGroup
	closed context.Context
	shut   context.CancelFunc
	once   sync.Once
	err    error
}

func newGate(parent context.Context) *gate {
	g := new(gate)
	g.closed, g.shut = context.WithCancel(parent)
	return g
}

// enter admits a call, which must then call leave. The call's context ends with
// ErrClosed as its cause when the gate closes.
func (g *gate) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed.Err() != nil {
		return nil, nil, ErrClosed
	}
	if ctx.Err() != nil {
		return nil, nil, whyEnded(ctx)
	}
	g.calls.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(g.closed, func() { cancel(ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
		g.calls.Done()
	}, nil
}

// do runs one call inside the gate.
func (g *gate) do(ctx context.Context, call func(context.Context) error) error {
	ctx, leave, err := g.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return explain(ctx, call(ctx))
}

// close ends the calls in progress, waits for them and runs release, once.
func (g *gate) close(release func() error) error {
	g.once.Do(func() {
		g.mu.Lock()
		g.shut()
		g.mu.Unlock()
		g.calls.Wait()
		g.err = release()
	})
	return g.err
}

// whyEnded is the error of a call whose context has ended.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	switch {
	case errors.Is(cause, ErrClosed):
		return cause
	case errors.Is(cause, ctx.Err()):
		return fmt.Errorf("sandbox: %w", cause)
	}
	return fmt.Errorf("sandbox: %w: %w", ctx.Err(), cause)
}

// explain adds to a driver's error why its context ended, if it did.
func explain(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case errors.Is(err, ctx.Err()):
		return whyEnded(ctx)
	}
	return fmt.Errorf("%w: %w", whyEnded(ctx), err)
}
