//go:build amd64 || arm64

package lua

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
)

func TestMemoryIsLimitedFromOutsideToo(t *testing.T) {
	settings, err := Config{Memory: 1 << 20, Instructions: sandbox.Unlimited}.settings()
	require.NoError(t, err)
	r := &runner{settings: settings}
	r.pool, err = newPool(Config{}, settings)
	require.NoError(t, err)
	p := sandbox.NewBackend(r, driver.Options{})
	defer p.Close()

	// From here on, workers do not limit themselves.
	r.pool.take().end()
	settings.Memory = sandbox.Unlimited
	r.pool.args = settings.Args()

	res, err := p.Run(t.Context(), Script(fmt.Sprintf(
		`keep = {} for i = 1, %d do keep[i] = ("x"):rep(1 << 20) end while true do end`, ceiling(1<<20)>>20+16)))
	require.NoError(t, err)
	assert.Equal(t, sandbox.ReasonMemory, res.Reason)
	assert.Equal(t, "lua: memory limit exceeded\n", res.Stderr)
}
