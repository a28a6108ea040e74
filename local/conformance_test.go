package local_test

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/local"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
		if strings.Contains(t.Name(), "Setsid") {
			t.Skip("a process group does not hold a child that calls setsid")
		}
		p, err := local.New(local.Config{Isolation: "process", MaxOutput: o.MaxOutput})
		if err != nil {
			t.Fatal(err)
		}
		return p
	})
}
