package headstart

import (
	"os"
	"runtime"

	"github.com/sandbox/sandbox/internal/local/reexec"
	"github.com/sandbox/sandbox/internal/local/symlinks"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == "run" {
		runtime.MemProfileRate = 0
		reexec.StartAhead()
		symlinks.ReadAhead("/usr/bin", "/etc/alternatives")
	}
}

// Discard ends what was begun for a provider that has not taken it.
func Discard() { reexec.StopUnused() }
