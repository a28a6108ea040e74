//go:build amd64 || arm64

package local_test

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/local"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/spawn"
	"github.com/sandbox/sandbox/internal/test/census"
)

func TestProviderForOneRunMakesOneSandbox(t *testing.T) {
	eachLevel(t, func(t *testing.T, level string) {
		if level != "namespaces" {
			return
		}
		var made atomic.Int64
		defer func() { spawn.BeforeSend = nil }()
		spawn.BeforeSend = func(p *plan.Plan) {
			if slices.ContainsFunc(p.Instructions(), func(in plan.Instruction) bool { return in.Step == confine.StepMapUser }) {
				made.Add(1)
			}
		}
		open := func() *sandbox.Backend {
			d, err := local.NewForOneRun(local.Config{Isolation: level})
			require.NoError(t, err)
			return sandbox.NewBackend(d, d.Options())
		}

		p := open()
		for run := range int64(2) {
			res, err := p.Run(t.Context(), sandbox.Shell("sleep 0.02; ls; touch mark"))
			require.NoError(t, err)
			assert.True(t, res.Success())
			assert.Empty(t, res.Stdout, "each run has a fresh sandbox")
			assert.Equal(t, run+1, made.Load())
		}
		require.NoError(t, p.Close())

		before := census.Descriptors()
		require.NoError(t, open().Close())
		assert.Eventually(t, func() bool { return census.Descriptors() <= before }, 5*time.Second, 10*time.Millisecond, "an unused sandbox is closed")
	})
}
