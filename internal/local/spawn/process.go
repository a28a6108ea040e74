//go:build linux && (amd64 || arm64)

package spawn

import (
	"errors"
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
	// It is left unreaped until the lock is held, so that signal cannot hit a reused id.
	for errors.Is(unix.Waitid(unix.P_PID, f.pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	_, _ = unix.Wait4(f.pid, nil, unix.WNOHANG, nil)
	f.reaped = true
}

func (f *forked) signal(sig syscall.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.reaped {
		_ = unix.Kill(f.pid, sig)
	}
}
