package local_test

import (
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/local"
	"github.com/sandbox/sandbox/sandboxtest"
)

func TestConformance(t *testing.T) {
	for _, level := range []string{"namespaces", "landlock", "process"} {
		t.Run(level, func(t *testing.T) {
			sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
				p, err := local.New(local.Config{Isolation: level, MaxOutput: o.MaxOutput})
				if err != nil {
					t.Fatal(err)
				}
				return p
			})
		})
	}
}
