package cloudflare

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	t.Setenv("CLOUDFLARE_SANDBOX_WORKER_URL", realWorker(t))
	t.Setenv("CLOUDFLARE_SANDBOX_AUTH_TOKEN", testToken)
	conform(t)
}

// TestDeployed starts about a hundred sandboxes in your account.
func TestDeployed(t *testing.T) {
	if os.Getenv("SANDBOX_TEST_CLOUDFLARE_DEPLOYED") == "" {
		t.Skip("set SANDBOX_TEST_CLOUDFLARE_DEPLOYED=1 to test the Worker at $CLOUDFLARE_SANDBOX_WORKER_URL")
	}
	conform(t)
}

func conform(t *testing.T) {
	sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
		b, err := sandbox.Open(fmt.Sprintf("cloudflare?instance=standard-1&max_output=%d", o.MaxOutput))
		require.NoError(t, err)
		return b
	})
}
