//go:build linux && (amd64 || arm64)

package supervisor

import (
	"sync"
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/local/plan"
)

const processName = "sandbox-super"

// children are the supervisor's. Any that it did not start is the orphan of a
// reaper that was killed, and is killed in turn.
type children struct {
	mu      sync.Mutex
	started map[int]bool
	more    chan struct{} // closed when no more will be started
	done    chan struct{}
}

// runSupervisor starts a process for each plan from the host. When the host is
// gone, it ends them all and cleans up.
func runSupervisor() {
	closeInherited()
	name := []byte(processName + "\x00")
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)
	// A service manager signals all processes at once, and this one has to
	// outlive the host.
	ignore := [4]uintptr{1}
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&ignore)), 0, 8, 0, 0)
	}
	machine, err := plan.NewMachine()
	if err != nil {
		return
	}
	// Every reaper makes this call too, so where the host refuses it, the first
	// plan fails and says why.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, plan.SetSubreaper, 1, 0)
	c := &children{started: map[int]bool{}, more: make(chan struct{}, 1), done: make(chan struct{})}
	go c.reap()
	makeForksLean(machine)

	// Package initialization is locked to the main thread, as Start needs.
	for machine.Receive(conn) {
		c.mu.Lock()
		if pid := machine.Start(conn); pid > 0 {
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
		if _, _, errno := syscall.Syscall6(syscall.SYS_WAITID, 0, 0, 0, syscall.WEXITED|syscall.WNOWAIT|syscall.WALL, 0, 0); errno == syscall.ECHILD {
			if _, more := <-c.more; !more {
				return
			}
		}
		c.mu.Lock()
		orphans := false
		for {
			var status syscall.WaitStatus
			pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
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
	for _, thread := range fstree.List("/proc/self/task") {
		fd, err := syscall.Open("/proc/self/task/"+thread+"/children", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		readRecords(fd, ' ', func(id string) bool {
			if pid := atoi(id); pid > 1 && !c.started[pid] {
				_ = syscall.Kill(-pid, syscall.SIGKILL)
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			return true
		})
		_ = syscall.Close(fd)
	}
}
