//go:build linux

package shell

import (
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	eachToolbox(t, func(t *testing.T, tools toolbox) {
		sandboxtest.Run(t, func(_ *testing.T, o sandboxtest.Options) sandbox.Provider {
			return sandbox.NewBackend(hostDriver{tools}, driver.Options{Isolation: "test", MaxOutput: o.MaxOutput})
		})
	})
}
