package daytona

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/daytonatest"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	server := daytonatest.New(t, daytonatest.Options{})
	sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
		p, err := sandbox.Open(fmt.Sprintf("daytona?server_url=%s&api_key=%s&max_output=%d", server.URL, daytonatest.Key, o.MaxOutput))
		require.NoError(t, err)
		return p
	})
}

func TestConformanceOnOtherImages(t *testing.T) {
	for name, opts := range map[string]daytonatest.Options{
		"zsh and BusyBox": {Shell: "zsh", Sh: "busybox"},
		"bash":            {Shell: "bash", Sh: "bash"},
	} {
		t.Run(name, func(t *testing.T) {
			server := daytonatest.New(t, opts)
			sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
				if !strings.Contains(t.Name(), "/Session/") {
					t.Skip("a one-off run uses the same scripts as a session")
				}
				return connect(t, server, Config{MaxOutput: o.MaxOutput})
			})
		})
	}
}

// TestRealAccount creates about a hundred sandboxes, which cost money.
func TestRealAccount(t *testing.T) {
	spec := os.Getenv("SANDBOX_TEST_DAYTONA_LIVE")
	if !strings.HasPrefix(spec, "daytona") {
		t.Skip("set SANDBOX_TEST_DAYTONA_LIVE to a spec, such as daytona, to use the account of DAYTONA_API_KEY")
	}
	for name, value := range account {
		t.Setenv(name, value)
	}
	separator := "?"
	if strings.Contains(spec, "?") {
		separator = "&"
	}
	sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
		p, err := sandbox.Open(fmt.Sprintf("%s%smax_output=%d", spec, separator, o.MaxOutput))
		require.NoError(t, err)
		return p
	})
}
