//go:build unix

package engine_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/engine"
	"github.com/sandbox/sandbox/sandboxtest"
)

func portable(t *testing.T, cfg engine.Config) *sandbox.Backend {
	e, err := engine.NewPortable(cfg)
	require.NoError(t, err)
	p := sandbox.NewBackend(e, e.Options())
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func TestPortableConformance(t *testing.T) {
	sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
		if strings.Contains(t.Name(), "Setsid") {
			t.Skip("a process group does not hold a child that calls setsid")
		}
		return portable(t, engine.Config{MaxOutput: o.MaxOutput})
	})
}

func TestPortableSetsLimitsAndRefusesTheRest(t *testing.T) {
	res, err := portable(t, engine.Config{}).Run(t.Context(), sandbox.Shell("ulimit -t; ulimit -n; ulimit -c; exec head -c 11000000 /dev/zero > f"))
	require.NoError(t, err)
	assert.Equal(t, "10\n200\n0\n", res.Stdout)
	assert.Equal(t, sandbox.ReasonFileSize, res.Reason)

	_, err = engine.NewPortable(engine.Config{Memory: 64 << 20})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "memory cannot be enforced")
}
