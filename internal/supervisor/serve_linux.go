//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/plan"
	"github.com/sandbox/sandbox/internal/proctree"
)

// children are the supervisor's. Any that it did not start is the orphan of a
// keeper that was killed, and is killed in turn.
type children struct {
	mu      sync.Mutex
	started map[int]bool
	more    chan struct{} // closed when no more will be started
	done    chan struct{}
	proc    proctree.Proc
}

// runSupervisor starts a process for each plan from the host. When the host is
// gone, it ends them all and cleans up.
func runSupervisor() {
	closeInherited()
	name := []byte("sandbox-super\x00")
	_ = unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0, 0, 0)
	// A service manager signals all processes at once, and this one has to
	// outlive the host.
	ignore := [4]uintptr{1}
	for _, signal := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGTERM} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&ignore)), 0, 8, 0, 0)
	}
	machine, err := plan.NewMachine()
	proc, procErr := proctree.Open(unix.AT_FDCWD, "/proc")
	if errors.Join(err, procErr, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)) != nil {
		return
	}
	c := &children{started: map[int]bool{}, more: make(chan struct{}, 1), done: make(chan struct{}), proc: proc}
	go c.reap()

	// Package initialization is locked to the main thread, as Start needs.
	for machine.Receive(link) {
		c.mu.Lock()
		if pid := machine.Start(link); pid > 0 {
			c.started[pid] = true
		}
		c.mu.Unlock()
		select {
		case c.more <- struct{}{}:
		default:
		}
	}
	c.mu.Lock()
	clear(c.started)
	c.killStrays()
	c.mu.Unlock()
	close(c.more)
	<-c.done
	cleanUp()
}

func (c *children) reap() {
	defer close(c.done)
	for {
		// The child is left unreaped until the lock is held, so that killStrays
		// cannot hit a reused id.
		err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT|unix.WALL, nil)
		if errors.Is(err, unix.ECHILD) {
			if _, more := <-c.more; !more {
				return
			}
		}
		c.mu.Lock()
		orphans := false
		for {
			var status unix.WaitStatus
			pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
			if pid <= 0 {
				break
			}
			orphans = orphans || status != 0 || !c.started[pid]
			delete(c.started, pid)
		}
		if orphans {
			c.killStrays()
		}
		c.mu.Unlock()
	}
}

func (c *children) killStrays() {
	self, _ := c.proc.Read(unix.Getpid())
	for _, pid := range c.proc.Children(self) {
		if pid > 1 && !c.started[pid] {
			_ = unix.Kill(-pid, unix.SIGKILL)
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
}
