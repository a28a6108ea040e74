//go:build linux

package shell

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	eachToolbox(t, func(t *testing.T, tools toolbox) {
		sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
			if !strings.Contains(t.Name(), "/Session/") {
				t.Skip("the package has sessions only")
			}
			return sandbox.NewBackend(hostDriver{tools: tools}, driver.Options{Isolation: "test", MaxOutput: o.MaxOutput})
		})
	})
}
