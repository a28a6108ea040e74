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

	fromEnvironment = sync.OnceValue(func() Provider {
		spec := strings.TrimSpace(os.Getenv(providerVariable))
		b, err := Open(cmp.Or(spec, "local"))
		switch {
		case err == nil:
			return b
		case spec != "":
			return broken{fmt.Errorf("%w (from $%s)", err, providerVariable)}
		}
		return broken{err}
	})
)

// Default returns the provider given to [SetDefault] or else, opened on first
// use, the one that the spec in $SANDBOX_PROVIDER names, or "local" if that is
// unset. If it cannot be opened, every run fails with the cause: there is no
// fallback. It need not be closed, as its sandboxes end with the program.
func Default() Provider {
	if p := chosen.Load(); p != nil {
		return *p
	}
	return fromEnvironment()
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

// broken stands in for a default provider that could not be opened.
type broken struct{ err error }

func (b broken) Run(context.Context, Command) (Result, error) { return Result{ExitCode: -1}, b.err }
