//go:build linux && (amd64 || arm64)

package spawn

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/reexec"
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

	process *os.Process
	dead    chan struct{}
}

const abandonAfter = time.Second

// StartSupervisor executes this program again as a supervisor.
func StartSupervisor(chores supervisor.Chores) (*Supervisor, error) {
	if _, err := OwnBinary(); err != nil {
		return nil, err
	}
	started, err := reexec.StartSupervisor()
	if err != nil {
		return nil, fault.Unavailable("execute this program again as the supervisor: %w", err)
	}
	abandoned, abandon := context.WithCancel(context.Background())
	s := &Supervisor{Conn: connTo(started.Conn, nil), Abandoned: abandoned, process: started.Process, dead: make(chan struct{})}
	go func() {
		_, _ = s.process.Wait() // which fails if the host ignores SIGCHLD, but still waits
		close(s.dead)
		time.AfterFunc(abandonAfter, abandon)
	}()
	_ = started.Conn.SetWriteDeadline(time.Now().Add(Patience))
	if err := s.Conn.sendInPackets([]byte(chores.Line())); err != nil {
		return nil, errors.Join(fault.Unavailable("start the supervisor: %w", err), s.Stop())
	}
	return s, nil
}

// Alive reports whether the process is running. A supervisor never sends
// anything, so a connection that can be read has been closed.
func (s *Supervisor) Alive() bool { return s.Conn.Quiet() }

// Stop returns once the supervisor has ended its processes and cleaned up.
func (s *Supervisor) Stop() error {
	s.Conn.Close()
	_ = s.process.Signal(syscall.SIGCONT) // in case something has stopped it
	select {
	case <-s.dead:
		return nil
	case <-time.After(Patience):
		_ = s.process.Kill()
		return fault.Unavailable("the supervisor did not end within %v, and was killed", Patience)
	}
}
