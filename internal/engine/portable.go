//go:build unix

package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/supervisor"
	"github.com/sandbox/sandbox/internal/workspace"
)

// portable is the process level with only what every Unix has. It knows a
// command's tree by its process group, and cannot measure it.
type portable struct {
	settings *settings
	limits   [][3]uint64
	uid      int
	lent     []string
	prefix   string

	mu      sync.Mutex
	janitor *exec.Cmd
	link    *os.File
}

func newPortable(s *settings, level string) (maker, error) {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if level != Process {
		return nil, unsupported("isolation %s needs Linux on amd64 or arm64, not %s; for confinement here, use the docker provider", level, platform)
	}
	for key, limit := range map[string]int64{"memory": s.given.Memory, "disk": s.given.Disk, "processes": s.given.Processes} {
		if limit != 0 && limit != unlimited {
			return nil, unsupported("%s cannot be enforced on %s; leave it out, or use the docker provider", key, platform)
		}
	}
	if s.Cgroup != "" {
		return nil, unsupported("cgroup cannot be used on %s; leave it out", platform)
	}
	limits, err := s.rlimits()
	if err != nil {
		return nil, err
	}
	p := &portable{settings: s, uid: -1}
	for _, l := range limits {
		if l.soft != unix.RLIM_INFINITY {
			p.limits = append(p.limits, [3]uint64{uint64(l.resource), l.soft, l.hard})
		}
	}
	if os.Geteuid() == 0 {
		p.uid, p.lent = fstree.Borrower, outermost(s.writable())
	}
	if p.prefix, err = newScratchPrefix(); err != nil {
		return nil, err
	}
	sweepScratch(p.prefix)
	if err := p.tell(0); err != nil {
		return nil, err
	}
	return p, nil
}

// tell has the janitor watch a process group, or forget the negative of one. It
// starts a janitor if there is none.
func (p *portable) tell(group int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.link != nil {
		if _, err := fmt.Fprintf(p.link, "%+d\n", group); err == nil {
			return nil
		}
		_ = p.close()
	}
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer theirs.Close()
	cmd, err := reexec(supervisor.Janitor, theirs)
	if err == nil {
		cmd.Env = append(cmd.Env, supervisor.Chores([]string{p.prefix}, p.lent))
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(unavailable("start the janitor: %w", err), ours.Close())
	}
	p.janitor, p.link = cmd, ours
	_, err = fmt.Fprintf(p.link, "%+d\n", group)
	return err
}

func (p *portable) close() error {
	if p.link != nil {
		_ = p.link.Close()
		_ = p.janitor.Wait()
		p.link = nil
	}
	return nil
}

func (p *portable) open(_ context.Context, session bool) (box, error) {
	dirs, err := newScratch(p.prefix, p.settings.Workspace, p.uid)
	if err != nil {
		return nil, err
	}
	b := &portableBox{portable: p, dirs: dirs, session: session, groups: map[int]*stdio{}}
	if b.loans, err = lend(p.lent); err != nil {
		return nil, errors.Join(err, dirs.remove())
	}
	return b, nil
}

type portableBox struct {
	portable *portable
	dirs     *scratch
	loans    loans
	session  bool

	mu       sync.Mutex
	groups   map[int]*stdio // that may have members
	draining sync.WaitGroup
}

func (b *portableBox) files() (*workspace.Dir, error) {
	dir, err := workspace.Open(b.dirs.workspace, nil)
	if err == nil && b.portable.uid >= 0 {
		dir.GiveTo(b.portable.uid)
	}
	return dir, err
}

func (b *portableBox) run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	s := b.portable.settings
	launch := supervisor.Launch{
		Limits: b.portable.limits, UID: b.portable.uid, Dir: req.Dir,
		Args: req.Args, Env: mergeEnv(b.dirs.env(), s.env, req.Env),
	}
	if !filepath.IsAbs(req.Dir) {
		launch.Dir = filepath.Join(b.dirs.workspace, req.Dir)
	}
	launch.Candidates = candidates(req.Args[0], launch.Env)
	if s.self {
		self, err := ownBinary()
		if err != nil {
			return driver.Outcome{}, err
		}
		launch.Candidates = []string{self}
	}

	cmd, link, pipes, err := b.startLauncher(req.Stdin != nil)
	if err != nil {
		return driver.Outcome{}, err
	}
	defer link.Close()
	group := cmd.Process.Pid
	stop := context.AfterFunc(ctx, func() { _ = unix.Kill(-group, unix.SIGKILL) })
	var answer []byte
	if _, err = io.WriteString(link, launch.Encode()); err == nil {
		answer, err = io.ReadAll(link)
	}
	began := time.Now()
	req.Started()
	pipes.start(req.Stdin, req.Stdout, req.Stderr)
	waitErr := cmd.Wait()
	killed := !stop()
	if !b.session || killed {
		_ = unix.Kill(-group, unix.SIGKILL)
	}
	pipes.finish()
	b.draining.Go(pipes.discardRest)
	b.forgetEmptyGroups()

	var step string
	var errno syscall.Errno
	_, _ = fmt.Sscanf(string(answer), "%s %d", &step, &errno)
	switch {
	case killed:
		return driver.Outcome{}, ctx.Err()
	case err != nil || cmd.ProcessState == nil:
		return driver.Outcome{}, unavailable("lost track of the command: %w", errors.Join(err, waitErr))
	case step == supervisor.StepExec:
		return notStarted(req.Stderr, req.Args[0], errno), nil
	case step == supervisor.StepDir:
		return driver.Outcome{}, badDir(req.Dir, errno)
	case step != "":
		return driver.Outcome{}, unavailable("set the command's %s: %w", step, errno)
	}
	out := ended(cmd.ProcessState.Sys().(syscall.WaitStatus))
	out.CPU = cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	s.blameLimit(&out, func() bool { return s.hasFullFile(unix.AT_FDCWD, append(s.writable(), b.dirs.dir), began) })
	return out, nil
}

// startLauncher starts a process that waits to be told what to become. The
// janitor knows of it by then, so no command can outlive the host.
func (b *portableBox) startLauncher(hasStdin bool) (*exec.Cmd, *os.File, *stdio, error) {
	pipes, err := newStdio()
	if err != nil {
		return nil, nil, nil, err
	}
	defer pipes.handedOver()
	link, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		pipes.close()
		return nil, nil, nil, err
	}
	defer theirs.Close()
	cmd, err := reexec(supervisor.Launcher, theirs)
	if err == nil {
		cmd.Stdout, cmd.Stderr = pipes.theirs[1], pipes.theirs[2]
		if hasStdin {
			cmd.Stdin = pipes.theirs[0]
		}
		err = cmd.Start()
	}
	if err == nil {
		if err = b.portable.tell(cmd.Process.Pid); err != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
		}
	}
	if err != nil {
		pipes.close()
		return nil, nil, nil, errors.Join(unavailable("start the command: %w", err), link.Close())
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.groups[cmd.Process.Pid] = pipes
	return cmd, link, pipes, nil
}

// forgetEmptyGroups keeps close from killing a group whose number was reused.
func (b *portableBox) forgetEmptyGroups() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for group, pipes := range b.groups {
		if pipes.closed.Load() && errors.Is(unix.Kill(-group, 0), unix.ESRCH) {
			delete(b.groups, group)
			_ = b.portable.tell(-group)
		}
	}
}

func (b *portableBox) close() error {
	for group, pipes := range b.groups {
		_ = unix.Kill(-group, unix.SIGKILL)
		_ = b.portable.tell(-group)
		pipes.close()
	}
	b.draining.Wait()
	return errors.Join(b.dirs.remove(), b.loans.end())
}
