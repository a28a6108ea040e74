//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/hostview"
	"github.com/sandbox/sandbox/internal/plan"
	"github.com/sandbox/sandbox/internal/seccomp"
	"github.com/sandbox/sandbox/internal/supervisor"
)

// common is what the Linux levels share.
type common struct {
	*settings
	level    string
	identity identity
	limits   []rlimit
	view     *hostview.View // nil at the process level
	baseEnv  []string
	filter   []unix.SockFilter
	// ownCount says that RLIMIT_NPROC counts one sandbox's processes alone.
	ownCount bool
	lent     []string
	prefixes []string // of the paths that the supervisor removes
	cgroups  string   // how the paths of the sandboxes' cgroups begin

	superLock sync.Mutex
	super     *super
}

func newMaker(s *settings, level string) (maker, error) {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		if level == Process {
			return newPortable(s, level)
		}
		return nil, unsupported("isolation %s needs /proc, mounted, from a kernel with CONFIG_PROC_CHILDREN: %w", level, err)
	}
	c := &common{settings: s, level: level, identity: hostIdentity()}
	var err error
	if c.limits, err = s.rlimits(); err != nil {
		return nil, err
	}
	if s.Cgroup != "" {
		if c.cgroups, err = s.prepareCgroup(); err != nil {
			return nil, err
		}
		c.prefixes = append(c.prefixes, c.cgroups)
	} else {
		// Far above Memory, or allocations would fail before the watchdog could
		// say why.
		backstop := scale(s.Memory, 2, 4<<30)
		c.limits = append(c.limits, capped("memory", unix.RLIMIT_DATA, backstop, backstop))
	}
	var m maker
	if level == Namespaces {
		m, err = newNamespaces(c)
	} else {
		m, err = newShared(c)
	}
	if err != nil {
		return nil, err
	}
	if err := trial(m); err != nil {
		return nil, errors.Join(c.explainTrial(err), m.close())
	}
	return m, nil
}

func trial(m maker) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	b, err := m.open(ctx, false)
	if err != nil {
		return err
	}
	if b := b.(*linuxBox); !b.common.self {
		_, err = b.run(ctx, &driver.Request{Args: []string{"true"}, Stdout: io.Discard, Stderr: io.Discard, Started: func() {}})
	}
	return errors.Join(err, b.close())
}

// explainTrial tells a level that this host lacks from a passing fault.
func (c *common) explainTrial(err error) error {
	failed, ok := errors.AsType[*stepError](err)
	lacking := []unix.Errno{unix.EPERM, unix.EACCES, unix.EINVAL, unix.ENOSYS, unix.EOPNOTSUPP, unix.ENOSPC, unix.ENODEV, unix.EROFS, unix.EUSERS}
	switch {
	case !ok || !slices.Contains(lacking, failed.errno) || errors.Is(err, driver.ErrInvalid):
		return err
	case c.level == Namespaces:
		return unsupported("isolation namespaces does not work here: %w; %s", failed, namespacesFix(failed))
	}
	return unsupported("isolation %s does not work here: %w; a seccomp or security profile around this program must allow that", c.level, failed)
}

// supervisor returns the running one, starting another if it was killed.
func (c *common) supervisor() (*super, error) {
	c.superLock.Lock()
	defer c.superLock.Unlock()
	if c.super != nil && !c.super.alive() {
		_ = c.super.stop()
		c.super = nil
	}
	var err error
	if c.super == nil {
		c.super, err = startSupervisor(supervisor.Chores(c.prefixes, c.lent))
	}
	return c.super, err
}

func (c *common) close() error {
	if c.super == nil {
		return nil
	}
	return c.super.stop()
}

// look works out what of the host commands will see, and their environment.
// usable may rule out more of the host's PATH.
func (c *common) look(usable func(dir string) bool) {
	searchPath := lookupEnv(c.env, "PATH")
	view := hostview.New(searchPath, c.Network, c.writable())
	if c.level != Process {
		c.view = view
		var dirs []string
		for _, dir := range filepath.SplitList(searchPath + ":" + fallbackPath) {
			if c.shows(dir) && usable(dir) && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
		searchPath = strings.Join(dirs, ":")
	}
	c.baseEnv = mergeEnv(view.Env, c.env, []string{"PATH=" + searchPath})
}

// shows reports whether commands see a host path under its own name.
func (c *common) shows(path string) bool {
	return c.view.Shows(path) || c.mounted(path) || c.level == Landlock && c.Workspace != "" && hostview.Within(path, c.Workspace)
}

func (c *common) mounted(path string) bool {
	return slices.ContainsFunc(c.Mounts, func(m driver.Mount) bool { return hostview.Within(path, m.Target) })
}

func (c *common) seccompPolicy() seccomp.Policy {
	return seccomp.Policy{
		NoHiddenMemory: c.Memory != unlimited && c.Cgroup == "",
		NoSetID:        len(c.writable()) > 0,
	}
}

func (c *common) installFilter(p *plan.Plan) {
	p.Step("install the seccomp filter")
	var code []byte
	for _, in := range c.filter {
		code = append(code, byte(in.Code), byte(in.Code>>8), in.Jt, in.Jf, byte(in.K), byte(in.K>>8), byte(in.K>>16), byte(in.K>>24))
	}
	program := plan.Struct(p, [2]uint64{uint64(len(c.filter))})
	p.Store(program.Plus(8), code)
	p.Call(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, program)
}

// writeFile adds the steps that write text to the file at path.
func writeFile(p *plan.Plan, path, text string, flags int) {
	fd := p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, path, unix.O_WRONLY|unix.O_CLOEXEC|flags, 0o644)
	p.Call(unix.SYS_WRITE, fd, text, len(text))
	p.Call(unix.SYS_CLOSE, fd)
}

// detach adds the steps that part a process from what it has of the host's.
func detach(p *plan.Plan) {
	p.Step("leave the host's session")
	p.Call(unix.SYS_SETSID)
	p.Call(unix.SYS_UMASK, 0o022)
	p.Try(unix.SYS_PRCTL, unix.PR_SET_NAME, "sandbox-init")
	// If memory runs out, the kernel is to kill sandboxes before the host.
	score := p.TryGet(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/oom_score_adj", unix.O_WRONLY|unix.O_CLOEXEC)
	p.Try(unix.SYS_WRITE, score, "1000", 4)
	p.Try(unix.SYS_CLOSE, score)
}

// openResolved opens a path that is known to hold no links, and fails if one has
// appeared in it.
func openResolved(path string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &resolvedHow)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

var resolvedHow = unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
