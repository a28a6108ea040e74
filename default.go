package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
)

const providerVariable = "SANDBOX_PROVIDER"

var (
	chosen atomic.Pointer[Provider]

	opening     sync.Mutex
	opened      atomic.Pointer[Backend]
	defaultSpec = sync.OnceValue(func() string { return strings.TrimSpace(os.Getenv(providerVariable)) })
)

// Default returns the provider given to [SetDefault] or else, opened on first
// use, the one that the spec in $SANDBOX_PROVIDER names, or "local" if that is
// unset. While that cannot be opened, each run tries again and fails with the
// cause: there is no fallback. It need not be closed, as its sandboxes end with
// the program.
func Default() Provider {
	if p := chosen.Load(); p != nil {
		return *p
	}
	if b, err := openDefault(); err == nil {
		return b
	}
	return unopened{}
}

// SetDefault makes p the provider that [Default] returns, for the whole
// process. It does not close the previous one. Nil restores the original.
func SetDefault(p Provider) {
	if p == nil {
		chosen.Store(nil)
		return
	}
	chosen.Store(&p)
}

func openDefault() (*Backend, error) {
	if b := opened.Load(); b != nil {
		return b, nil
	}
	opening.Lock()
	defer opening.Unlock()
	if b := opened.Load(); b != nil {
		return b, nil
	}
	b, err := Open(cmp.Or(defaultSpec(), "local"))
	if err != nil && defaultSpec() != "" {
		err = fmt.Errorf("%w (from $%s)", err, providerVariable)
	}
	opened.Store(b)
	return b, err
}

// unopened stands in for a default provider that could not be opened, perhaps
// only because its daemon had not started yet.
type unopened struct{}

func (unopened) Run(ctx context.Context, cmd Command) (Result, error) {
	b, err := openDefault()
	if err != nil {
		return Result{ExitCode: -1}, err
	}
	return b.Run(ctx, cmd)
}
