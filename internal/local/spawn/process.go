//go:build linux && (amd64 || arm64)

package spawn

import (
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A process is a child of the host's.
type process interface {
	// wait returns once it has ended and has been reaped.
	wait()
	// signal does nothing after that.
	signal(syscall.Signal)
}

type executed struct{ cmd *exec.Cmd }

func (e executed) wait()                     { _ = e.cmd.Wait() } // which fails if the host ignores SIGCHLD, but still waits
func (e executed) signal(sig syscall.Signal) { _ = e.cmd.Process.Signal(sig) }

// A forked process does without an os.Process, the first of which costs a trial fork.
type forked struct {
	mu     sync.Mutex
	pid    int
	reaped bool
}

func (f *forked) wait() {
	awaitEnd(f.pid)
	// It is left unreaped until the lock is held, so that signal cannot hit a reused id.
	for errors.Is(unix.Waitid(unix.P_PID, f.pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	_, _ = unix.Wait4(f.pid, nil, unix.WNOHANG, nil)
	f.reaped = true
}

// awaitEnd waits in Go's poller for a child to end, or returns at once if it cannot. A
// wait in a system call keeps a thread, and at first one of the scheduler's processors.
// With only one of those, that stalls the program for over 10 ms.
func awaitEnd(pid int) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), "process")
	defer file.Close()
	raw, _ := file.SyscallConn()
	_ = raw.Read(func(uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready != 0
	})
}

func (f *forked) signal(sig syscall.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.reaped {
		_ = unix.Kill(f.pid, sig)
	}
}
