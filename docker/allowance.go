package docker

import (
	"context"
	"math"
	"sync"

	containertypes "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

// The processes of ours in a container. The kernel's limit counts them too, so it
// is Config.Processes plus these.
const (
	// initProcesses is the daemon's init, in an image with no shell.
	initProcesses = 1
	// oneOffProcesses are the first process, the shell that watches for the host's
	// death, the one that watches the processor time, and a timer for each.
	oneOffProcesses = 5
	// witnessProcesses is the shell of a warm container's witness.
	witnessProcesses = 1
	// sessionProcesses are the first process and its child that stands by.
	sessionProcesses = 2
	// execProcesses are the runtime's threads while an exec starts, and afterwards
	// the five processes of supervise.sh and the two that watch the processor time.
	execProcesses = 8
	// drainsPerCommand stay for as long as a command's background processes do.
	drainsPerCommand = 2
)

// An allowance is the room in a container's limit for the processes of ours. It
// follows the number of execs and of drains in a session.
type allowance struct {
	updating chan struct{} // a lock that is held while the daemon changes the limit; guards granted
	granted  int64

	mu      sync.Mutex
	running int64 // execs
	drains  int64 // as the latest command left them
}

func (c *container) pidsLimit(ours int64) *int64 {
	if c.processLimit > math.MaxInt32 {
		return nil
	}
	limit := c.processLimit + ours
	if isGVisor(c.daemon.runtime) {
		// The kernel counts gVisor's threads: about 40, and up to 9 for each process.
		limit = 100 + 10*limit
	}
	return new(max(limit, execProcesses)) // the runtime needs as many to start a process
}

// noteDrains takes the count from a command's exit trailer. The note "settled"
// shows that the command is about to leave drains of its own.
func (a *allowance) noteDrains(note func(string) (int64, bool)) {
	drains, _ := note("drains")
	if _, ok := note("settled"); ok {
		drains += drainsPerCommand
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.drains = drains
}

// beginExec makes room for one more exec. The limit is lowered only when no other
// exec runs, so that a busy session does not change it all the time.
func (c *container) beginExec(ctx context.Context) {
	a := &c.allowance
	a.mu.Lock()
	a.running++
	a.mu.Unlock()
	if !c.commanded.Load() && c.processLimit > execProcesses {
		return // no command has run yet, so the user's share is free
	}

	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	select {
	case a.updating <- struct{}{}:
		defer func() { <-a.updating }()
	case <-ctx.Done():
		return
	}
	a.mu.Lock()
	// The sandbox counted the drains, so the count is bounded by what can be true.
	drains := drainsPerCommand * min(a.drains/drainsPerCommand, c.processLimit)
	need, alone := sessionProcesses+a.running*execProcesses+drains, a.running == 1
	a.mu.Unlock()
	limit := c.pidsLimit(need)
	if limit == nil || need == a.granted || need < a.granted && !alone {
		return
	}
	// After a failure the old limit holds, and explain names it if it is in the way.
	if _, err := c.daemon.api.ContainerUpdate(ctx, c.name, client.ContainerUpdateOptions{Resources: &containertypes.Resources{PidsLimit: limit}}); err == nil {
		a.granted = need
	}
}

func (a *allowance) endExec() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running--
}
