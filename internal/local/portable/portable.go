//go:build unix

// Package portable is the process level with only what every Unix has. It knows a
// command's tree by its process group, and cannot measure it. Linux gets it too
// where /proc or prctl is missing.
package portable

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/local/asroot"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/level"
	"github.com/sandbox/sandbox/internal/local/limits"
	"github.com/sandbox/sandbox/internal/local/spawn"
	"github.com/sandbox/sandbox/internal/local/supervisor"
)

// Lacks says what this level does without, for a warning.
const Lacks = "memory, disk and processes are not limited, and a process that calls setsid outlives its command"

type portable struct {
	*level.Settings
	rlimits []limits.Rlimit
	uid     int      // that a root host's commands run as, or -1
	leased  []string // the paths that a sandbox takes a chown lease on
	prefix  string   // of the paths of the sandboxes' folders

	mu      sync.Mutex
	janitor *exec.Cmd // kills the commands and cleans up if the host dies
	conn    *os.File  // to the janitor
}

// New returns the named level, which must be the process level.
func New(s *level.Settings, name string) (level.Level, error) {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if name != level.Process {
		return nil, fault.Unsupported("isolation %s needs Linux on amd64 or arm64, not %s; for confinement here, use the docker provider", name, platform)
	}
	for key, limit := range map[string]int64{"memory": s.Given.Memory, "disk": s.Given.Disk, "processes": s.Given.Processes} {
		if limit != 0 && limit != config.Unlimited {
			return nil, fault.Unsupported("%s cannot be enforced on this host (%s); leave it out, or use the docker provider", key, platform)
		}
	}
	if s.Cgroup != "" {
		return nil, fault.Unsupported("cgroup cannot be used on this host (%s); leave it out", platform)
	}
	rlimits, err := s.Limits.Rlimits(s.Given)
	if err != nil {
		return nil, err
	}
	p := &portable{Settings: s, rlimits: rlimits, uid: -1}
	if switches, err := asroot.CanSwitch(); err != nil {
		return nil, err
	} else if switches {
		p.uid, p.leased = asroot.LeaseUser, asroot.Outermost(s.Writable())
	}
	if p.prefix, err = level.NewScratchPrefix(); err != nil {
		return nil, err
	}
	if err := p.tellJanitor(0); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *portable) Abilities() driver.Abilities {
	return driver.Abilities{Signals: true, MergeStderr: true, Collect: true, Limits: true, SessionLimits: true, BrokenPipe: true, Dial: true, CPU: true}
}

func (p *portable) Cannot() []string {
	return []string{
		"confine files or the network; so no read-only mounts, protect, hide, allow_hosts or images",
		"limit memory, disk or processes, give a terminal, or end a process that calls setsid",
	}
}

func (p *portable) Warm() int { return 0 }

// tellJanitor has the janitor watch a process group, or forget the negative of
// one. It starts a janitor if there is none.
func (p *portable) tellJanitor(group int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conn != nil {
		if _, err := fmt.Fprintf(p.conn, "%+d\n", group); err == nil {
			return nil
		}
		_ = p.Close()
	}
	ours, theirs, err := spawn.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer theirs.Close()
	cmd, err := spawn.Reexec(supervisor.Janitor, theirs)
	if err == nil {
		cmd.Env = append(cmd.Env, supervisor.Chores{Prefixes: []string{p.prefix}, Leased: p.leased}.Entry())
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(fault.Unavailable("start the janitor: %w", err), ours.Close())
	}
	p.janitor, p.conn = cmd, ours
	_, err = fmt.Fprintf(p.conn, "%+d\n", group)
	return err
}

func (p *portable) Close() error {
	if p.conn != nil {
		_ = p.conn.Close()
		_ = p.janitor.Wait()
		p.conn = nil
	}
	return nil
}

func (p *portable) Open(_ context.Context, session bool) (level.Sandbox, error) {
	dirs, err := level.NewScratch(p.prefix, p.Workspace, p.uid)
	if err != nil {
		return nil, err
	}
	s := &sandbox{level: p, dirs: dirs, session: session, groups: map[int]*spawn.Stdio{}}
	if s.leases, err = asroot.Lease(p.leased); err != nil {
		return nil, errors.Join(err, dirs.Remove())
	}
	return s, nil
}
