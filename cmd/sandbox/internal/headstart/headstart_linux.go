//go:build amd64 || arm64

package headstart

import (
	"os"
	"runtime"

	"github.com/sandbox/sandbox/internal/local/supervisor"
	"github.com/sandbox/sandbox/internal/local/symlinks"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		runtime.MemProfileRate = 0 // nothing reads the profile
		supervisor.ForkBare()
		faultInHeap()
		symlinks.ReadAhead("/usr/sbin", "/usr/bin", "/etc/alternatives")
	}
}

// Discard ends what was begun for a provider that has not taken it.
func Discard() {
	if bare := supervisor.TakeBare(); bare != nil {
		bare.Discard()
	}
}
