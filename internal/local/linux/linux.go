//go:build linux && (amd64 || arm64)

// Package linux is the life of a sandbox and of a command on Linux, at each of
// the three levels. It gathers facts about the host, has package confine turn them
// into plans, sends those with package spawn, and asks package limits for the verdict.
package linux

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/local/asroot"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/hostview"
	"github.com/sandbox/sandbox/internal/local/level"
	"github.com/sandbox/sandbox/internal/local/limits"
	"github.com/sandbox/sandbox/internal/local/seccomp"
	"github.com/sandbox/sandbox/internal/local/spawn"
	"github.com/sandbox/sandbox/internal/local/supervisor"
	"github.com/sandbox/sandbox/internal/preset"
	"github.com/sandbox/sandbox/internal/protect"
)

// A base is what the three levels have in common. Only the supervisor changes
// after [New] has returned.
type base struct {
	*level.Settings
	name     string
	identity asroot.Identity
	rlimits  []limits.Rlimit
	cgroups  *limits.Cgroups // nil without the cgroup key
	view     *hostview.View  // nil at the process level
	env      []string        // that every command starts from
	policy   seccomp.Policy
	// filter is what each sandbox installs, and templateFilter what it inherits.
	filter, templateFilter confine.Filter
	// canBroker says that a filter here can pass calls to the host.
	canBroker bool
	// listeners are where a sandbox with namespaces listens for its gateway.
	listeners []netip.AddrPort
	// shipped are config files that commands see beside the view.
	shipped []hostview.Shipped
	// repositories are those that commands can write.
	repositories *protect.Repositories
	// ownUser says that the kernel counts each sandbox's processes apart.
	ownUser bool
	// chores are the supervisor's. Each sandbox takes a chown lease on chores.Leased.
	chores supervisor.Chores

	closing        sync.WaitGroup // for the sandboxes that close in the background
	supervisorLock sync.Mutex
	running        *spawn.Supervisor
}

// New returns the named level, once a trial run has proved it. If this host lacks
// the level, the error is [errors.ErrUnsupported].
func New(s *level.Settings, name string) (level.Level, error) {
	if err := checkKernel(name); err != nil {
		return nil, err
	}
	canBroker := name != level.Process && !s.Self && kernelAtLeast(5, 14)
	l, err := newLevel(s, name, canBroker)
	// A process can have one seccomp listener, and what started this one may have it.
	if failed, ok := errors.AsType[*spawn.StepError](err); ok && canBroker && failed.Step == confine.StepSeccomp &&
		(failed.Errno == unix.EBUSY || failed.Errno == unix.EINVAL) {
		return newLevel(s, name, false)
	}
	return l, err
}

func newLevel(s *level.Settings, name string, canBroker bool) (level.Level, error) {
	_, err := os.Stat("/proc/thread-self/children")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, lack{fault.Unsupported("isolation %s needs /proc, mounted, from a kernel with CONFIG_PROC_CHILDREN: %w", name, err)}
	} else if err != nil {
		return nil, fault.Unavailable("%w", err)
	}
	b := &base{Settings: s, name: name, canBroker: canBroker, repositories: protect.NewRepositories(s.Writable())}
	if b.identity, err = asroot.HostIdentity(); err != nil {
		return nil, err
	}
	if b.rlimits, err = s.Limits.Rlimits(s.Given); err != nil {
		return nil, err
	}
	b.rlimits = append(b.rlimits, s.Limits.CPUBackstop())
	if s.Cgroup != "" {
		if b.cgroups, err = limits.PrepareCgroups(s.Cgroup, level.NewPrefix(), s.Limits); err != nil {
			return nil, err
		}
		b.chores.Prefixes = append(b.chores.Prefixes, b.cgroups.Prefix)
	}
	var l level.Level
	if name == level.Namespaces {
		l, err = newNamespaces(b)
	} else {
		l, err = newShared(b)
	}
	if err != nil {
		return nil, err
	}
	if err := b.trial(l); err != nil {
		return nil, errors.Join(b.explainTrial(err), l.Close())
	}
	return l, nil
}

// trial proves that a sandbox starts, that its processes can be watched, and that
// a command in it succeeds.
func (b *base) trial(l level.Level) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*spawn.Patience)
	defer cancel()
	opened, err := l.Open(ctx, false)
	if err != nil {
		return err
	}
	s := opened.(*sandbox)
	err = s.checkSight()
	if n, ok := l.(*namespaces); ok && err == nil && b.OneRun {
		n.unused.Store(s)
		return nil
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if err != nil || b.Self {
		return err
	}
	out, err := s.Run(ctx, &driver.Request{Args: []string{"true"}, Stdout: io.Discard, Stderr: io.Discard, Started: func() {}})
	switch {
	case err != nil || out.ExitCode == 0:
		return err
	case out.ExitCode == 127 && (b.Image != nil || !b.hostHas("true")):
		return nil // a host such as a distroless image, which has only its own programs
	case out.Hint != "":
		return nil // the limits leave no room for it, which each Result will say
	}
	return fault.Unavailable("a trial run of true at isolation %s ended with exit code %d", b.name, out.ExitCode)
}

// hostHas reports whether the host has a program in one of the usual places.
func (b *base) hostHas(name string) bool {
	return slices.ContainsFunc(level.Candidates(name, []string{"PATH=" + level.FallbackPath}), func(path string) bool {
		_, err := os.Stat(path)
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// Abilities implements [level.Level].
func (b *base) Abilities() driver.Abilities {
	return driver.Abilities{
		Signals: true, Terminal: true, MergeStderr: true, Collect: true, Limits: true, SessionLimits: true,
		BrokenPipe: true, Dial: b.canListen(), CPU: true, PeakMemory: true,
	}
}

// supervisor returns the running one, starting another if it was killed.
func (b *base) supervisor() (*spawn.Supervisor, error) {
	b.supervisorLock.Lock()
	defer b.supervisorLock.Unlock()
	if b.running != nil && !b.running.Alive() {
		_ = b.running.Stop()
		b.running = nil
	}
	if b.running == nil && b.name == level.Namespaces && b.chores.None() {
		b.running = spawn.TakeBareSupervisor()
	}
	var err error
	if b.running == nil {
		b.running, err = spawn.StartSupervisor(b.chores)
	}
	return b.running, err
}

// Close implements [level.Level].
func (b *base) Close() error {
	if b.running == nil {
		return nil
	}
	return b.running.Stop()
}

// chooseView works out which of the host's files commands will see, and their
// environment. usable may rule out more folders of the host's PATH.
func (b *base) chooseView(usable func(dir string) bool) {
	if b.Image != nil {
		b.chooseImageView()
		return
	}
	searchPath := level.LookupEnv(b.Env, "PATH")
	view := hostview.New(searchPath, b.Network, b.Writable())
	if b.name != level.Process {
		if b.view = view; b.PackageFiles {
			view.AddPackageState("/")
			b.shipped = view.ShippedConfig("/")
		}
		var dirs []string
		for _, dir := range filepath.SplitList(searchPath + ":" + level.FallbackPath) {
			if b.shows(dir) && usable(dir) && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
		searchPath = strings.Join(dirs, ":")
	}
	b.env = preset.MergeEnv(b.madeUpEnv(), view.Env, b.Env, []string{"PATH=" + searchPath}, b.FixedEnv)
}

// unchangedConfig returns the shipped config files that nobody has edited since New.
func (b *base) unchangedConfig() []hostview.Shipped {
	return slices.DeleteFunc(slices.Clone(b.shipped), func(f hostview.Shipped) bool {
		var st syscall.Stat_t
		return syscall.Lstat(f.Path, &st) != nil || !f.Unchanged(&st)
	})
}

// madeUpEnv returns the variables that describe the sandbox to its programs.
func (b *base) madeUpEnv() []string {
	env := []string{"USER=" + confine.UserName, "LOGNAME=" + confine.UserName}
	if b.name != level.Process && !b.Self {
		// The leak check of AddressSanitizer needs ptrace, and fails the program without.
		env = append(env, "LSAN_OPTIONS=detect_leaks=0")
	}
	return env
}

// shows reports whether commands see a host path under its own name.
func (b *base) shows(path string) bool {
	return b.view.Shows(path) || b.mounted(path) || b.inOwnWorkspace(path)
}

// inOwnWorkspace reports whether commands see a path of the workspace under its own name.
func (b *base) inOwnWorkspace(path string) bool {
	return b.Workspace != "" && hostview.WithinAny(path, []string{b.Workspace, b.WorkspaceAlias}) &&
		(b.name != level.Namespaces || confine.CanShowAtOwnPath(b.Workspace))
}

func (b *base) mounted(path string) bool {
	return slices.ContainsFunc(b.Mounts, func(m driver.Mount) bool { return hostview.Within(path, m.Target) })
}
