//go:build amd64 || arm64

package headstart

import (
	"runtime"

	"github.com/sandbox/sandbox/internal/local/supervisor"
	"github.com/sandbox/sandbox/internal/local/symlinks"
)

func init() {
	if IsRun() {
		runtime.MemProfileRate = 0 // nothing reads the profile
		useHugePagesForProgram()
		useHugePagesForHeap()
		supervisor.ForkBare()
		symlinks.ReadAhead("/usr/sbin", "/usr/bin", "/etc/alternatives")
	}
}

// Discard ends what was begun for a provider that has not taken it.
func Discard() {
	if bare := supervisor.TakeBare(); bare != nil {
		bare.Discard()
	}
}
