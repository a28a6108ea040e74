package reexec

import (
	"os"
	"sync/atomic"
	"syscall"

	"github.com/sandbox/sandbox/internal/local/supervisor"
)

// A Supervisor is a new supervisor, which waits to be told its chores.
type Supervisor struct {
	Process *os.Process
	// Conn is the host's end of its control connection. It has deadlines.
	Conn *os.File
}

// ahead delivers what StartAhead has started, or nil if that failed.
var ahead atomic.Pointer[chan *Supervisor]

// StartAhead starts a supervisor in the background, for the next call of
// [StartSupervisor] to return. A program calls it at most once, and calls
// [StopUnused] when it knows that it needs none.
func StartAhead() {
	if supervisor.SetID() {
		return
	}
	started := make(chan *Supervisor, 1)
	ahead.Store(&started)
	go func() {
		s, _ := start() // StartSupervisor tries again, and reports the error
		started <- s
	}()
}

func takeAhead() *Supervisor {
	if started := ahead.Swap(nil); started != nil {
		return <-*started
	}
	return nil
}

// StopUnused ends the supervisor that was started ahead, unless it has been taken.
func StopUnused() {
	if s := takeAhead(); s != nil {
		_ = s.Process.Kill() // it has had no plan, and has no chores
		_, _ = s.Process.Wait()
		_ = s.Conn.Close()
	}
}

// StartSupervisor returns a supervisor that nothing has used yet.
func StartSupervisor() (*Supervisor, error) {
	if s := takeAhead(); s != nil {
		return s, nil
	}
	return start()
}

// start gives the process a session of its own, which keeps it from the terminal and
// from signals to the host's process group.
func start() (*Supervisor, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	err = syscall.SetNonblock(fds[0], true)
	ours, theirs := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer theirs.Close()
	var process *os.Process
	if err == nil {
		process, err = os.StartProcess(Self, []string{supervisor.Supervisor}, &os.ProcAttr{
			Dir: "/", Env: Environment(supervisor.Supervisor),
			Files: []*os.File{null, null, null, theirs}, Sys: &syscall.SysProcAttr{Setsid: true},
		})
	}
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	return &Supervisor{Process: process, Conn: ours}, nil
}
