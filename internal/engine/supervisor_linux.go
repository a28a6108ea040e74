//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"os/exec"
	"time"

	"github.com/sandbox/sandbox/internal/supervisor"
)

// A super is the host's handle on a supervisor process.
type super struct {
	link *link
	cmd  *exec.Cmd
	dead chan struct{}
	// abandoned ends a little after the process has. Its sandboxes still work,
	// but nothing would clean up after them if the host died too, so they get
	// only that long to finish.
	abandoned context.Context
}

const abandonAfter = time.Second

func startSupervisor(chores string) (*super, error) {
	l, theirs, err := newLink(nil)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd, err := reexec(supervisor.Supervisor, theirs)
	if err != nil {
		l.close()
		return nil, err
	}
	cmd.Env = append(cmd.Env, chores)
	if err := cmd.Start(); err != nil {
		l.close()
		return nil, unavailable("execute this program again as the supervisor: %w", err)
	}
	abandoned, abandon := context.WithCancel(context.Background())
	dead := make(chan struct{})
	go func() {
		_ = cmd.Wait() // which fails if the host ignores SIGCHLD, but still waits
		close(dead)
		time.AfterFunc(abandonAfter, abandon)
	}()
	return &super{link: l, cmd: cmd, dead: dead, abandoned: abandoned}, nil
}

// alive relies on the supervisor never sending anything.
func (s *super) alive() bool { return s.link.quiet() }

// stop returns once the supervisor has ended its processes and cleaned up.
func (s *super) stop() error {
	s.link.close()
	select {
	case <-s.dead:
		return nil
	case <-time.After(patience):
		_ = s.cmd.Process.Kill()
		return unavailable("the supervisor did not end within %v, and was killed", patience)
	}
}
