package local_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/local"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
			p, err := local.New(local.Config{Isolation: level, MaxOutput: o.MaxOutput})
			require.NoError(t, err)
			return p
		})
	})
}
