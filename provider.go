package sandbox

import (
	"context"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
)

// A Provider runs commands. Its methods may be called concurrently.
type Provider interface {
	// Run runs cmd at most once and waits for it.
	//
	// A non-zero exit and a passed Timeout are results, with a nil error. When
	// ctx ends, the process tree is killed and the error wraps ctx's. Any other
	// error means that the command could not run or was lost track of.
	Run(ctx context.Context, cmd Command) (Result, error)
}

// ProviderFunc makes a Provider of a function, such as a fake in a test.
type ProviderFunc func(ctx context.Context, cmd Command) (Result, error)

// Run calls f.
func (f ProviderFunc) Run(ctx context.Context, cmd Command) (Result, error) { return f(ctx, cmd) }

// Wrap returns a Provider that sends each command through middleware on its way
// to p, for checks, metrics or auditing. [NewSession] works on it if it works
// on p, and calls middleware again to wrap the session's commands.
func Wrap(p Provider, middleware func(next Provider) Provider) Provider {
	return &wrapped{Provider: middleware(p), inner: p, middleware: middleware}
}

type wrapped struct {
	Provider
	inner      Provider
	middleware func(next Provider) Provider
}

// Unlimited lifts a limit, in a Command's Timeout or in a backend's Config,
// where zero means the default. In text it is written "unlimited".
const Unlimited = config.Unlimited

// A Mount shows the host's file or folder Source to commands at Target, or at
// the same path if that is empty. It is read-only unless Writable is set. In
// text it is written "source[:target][:ro|:rw]".
type Mount = driver.Mount
