//go:build linux && (amd64 || arm64)

package spawn

import (
	"context"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/supervisor"
)

// A Supervisor is the host's handle on a supervisor process.
type Supervisor struct {
	// Conn starts processes that are the supervisor's children.
	Conn *Conn
	// Abandoned ends a second after the process has. Its sandboxes still work,
	// but nothing would clean up after them if the host died too, so they get
	// only that long to finish.
	Abandoned context.Context

	process process
	dead    chan struct{}
}

const abandonAfter = time.Second

// StartSupervisor executes this program again as a supervisor.
func StartSupervisor(chores supervisor.Chores) (*Supervisor, error) {
	conn, theirs, err := newConn(nil)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd, err := Reexec(supervisor.Supervisor, theirs)
	if err != nil {
		conn.Close()
		return nil, err
	}
	cmd.Env = append(cmd.Env, chores.Entry())
	if err := cmd.Start(); err != nil {
		conn.Close()
		return nil, fault.Unavailable("execute this program again as the supervisor: %w", err)
	}
	return watch(conn, executed{cmd}), nil
}

// TakeBareSupervisor returns the [supervisor.Bare] that the program has forked, or nil
// if there is none that works.
func TakeBareSupervisor() *Supervisor {
	bare := supervisor.TakeBare()
	if bare == nil {
		return nil
	}
	if unix.SetNonblock(bare.Conn, true) != nil {
		bare.Discard()
		return nil
	}
	s := watch(connTo(os.NewFile(uintptr(bare.Conn), "socket"), bare.Plan), &forked{pid: bare.PID})
	if _, err := s.Conn.AwaitReady(context.Background()); err != nil {
		_ = s.Stop()
		return nil
	}
	return s
}

func watch(conn *Conn, p process) *Supervisor {
	abandoned, abandon := context.WithCancel(context.Background())
	dead := make(chan struct{})
	go func() {
		p.wait()
		close(dead)
		time.AfterFunc(abandonAfter, abandon)
	}()
	return &Supervisor{Conn: conn, Abandoned: abandoned, process: p, dead: dead}
}

// Alive reports whether the process is running. A supervisor never sends
// anything, so a connection that can be read has been closed.
func (s *Supervisor) Alive() bool { return s.Conn.Quiet() }

// Stop returns once the supervisor has ended its processes and cleaned up.
func (s *Supervisor) Stop() error {
	s.Conn.Close()
	s.process.signal(syscall.SIGCONT) // in case something has stopped it
	select {
	case <-s.dead:
		return nil
	case <-time.After(Patience):
		s.process.signal(syscall.SIGKILL)
		return fault.Unavailable("the supervisor did not end within %v, and was killed", Patience)
	}
}
