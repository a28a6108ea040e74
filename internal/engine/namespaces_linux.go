//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/hostview"
	"github.com/sandbox/sandbox/internal/plan"
	"github.com/sandbox/sandbox/internal/workspace"
)

// A sandbox's own paths and user.
const (
	workspaceDir = "/workspace"
	homeDir      = "/sandbox"
	insideID     = 1000
)

// spares is how many one-off sandboxes are prepared ahead.
const spares = 3

// namespaces makes sandboxes that have namespaces of their own, from a mould.
type namespaces struct {
	*common
	abi        int    // Landlock's, or 0
	uid        int    // that a root host's sandboxes run as, or -1
	releaseUID func() // frees that

	mu    sync.Mutex
	mould *mould
	spare []*linuxBox // oldest first
}

func newNamespaces(c *common) (maker, error) {
	var name unix.Utsname
	var major, minor int
	_ = unix.Uname(&name)
	release := unix.ByteSliceToString(name.Release[:])
	// Before 5.14, RLIMIT_NPROC does not count by user namespace.
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil || major*1000+minor < 5014 {
		return nil, unsupported("isolation namespaces needs Linux 5.14 or later, and this is %s; upgrade, or use the docker provider", release)
	}
	for _, mount := range c.Mounts {
		if hostview.Within(mount.Target, "/proc") {
			return nil, config.Invalid("Mounts (mounts)", "the target %s is in the sandbox's own /proc", mount.Target)
		}
	}
	m := &namespaces{common: c, uid: -1, releaseUID: func() {}}
	if !c.self {
		m.abi, _ = landlockABI()
	}
	c.ownCount = os.Geteuid() != 0 || c.identity.switches()
	c.filter = c.seccompPolicy().Filter()
	c.look(func(string) bool { return true })
	if c.identity.switches() {
		m.chooseUser()
	}
	return m, nil
}

// namespacesFix says what would let a failed step succeed.
func namespacesFix(failed *stepError) string {
	setting := func(name string) string {
		value, _ := os.ReadFile("/proc/sys/" + name)
		return strings.TrimSpace(string(value))
	}
	switch {
	case failed.errno == unix.ENOSPC:
		return "raise the sysctl user.max_user_namespaces, or the limit for another kind of namespace beside it"
	case setting("kernel/unprivileged_userns_clone") == "0" && os.Geteuid() != 0:
		return "set the sysctl kernel.unprivileged_userns_clone=1"
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1" && os.Geteuid() != 0:
		return `give this program an AppArmor profile with the rule "userns,", or set the sysctl kernel.apparmor_restrict_unprivileged_userns=0`
	}
	return "user namespaces must be allowed; in Docker that takes --security-opt seccomp=unconfined, apparmor=unconfined and systempaths=unconfined"
}

func (m *namespaces) open(ctx context.Context, session bool) (box, error) {
	// A spare may have been killed while it waited, and so may its mould.
	for tries := spares + 2; ; tries-- {
		b, err := m.take(ctx, session)
		if err == nil {
			if err = b.await(ctx); err == nil {
				return b, nil
			}
			err = errors.Join(err, b.close())
		}
		if tries == 0 || !errors.Is(err, errGone) && (b == nil || !b.wasSpare) || ctx.Err() != nil {
			return nil, err
		}
	}
}

// take returns a sandbox that is ready or on its way.
func (m *namespaces) take(ctx context.Context, session bool) (*linuxBox, error) {
	m.mu.Lock()
	if m.mould == nil || m.mould.stale() {
		m.retire()
		var err error
		if m.mould, err = m.newMould(ctx); err != nil {
			m.mu.Unlock()
			return nil, err
		}
	}
	if !session && len(m.spare) > 0 {
		defer m.mu.Unlock()
		b := m.spare[0]
		m.spare = m.spare[1:]
		return b, nil
	}
	from := m.mould.hold()
	m.mu.Unlock()
	return m.prepare(from, session)
}

// refillSoon lets a short command have the cores to itself, unless spares are
// running out.
func (m *namespaces) refillSoon() {
	m.mu.Lock()
	plenty := len(m.spare) >= spares-1
	m.mu.Unlock()
	if plenty {
		time.AfterFunc(2*time.Millisecond, m.refill)
	} else {
		m.refill()
	}
}

// refill starts spares. It does not wait for them, so it costs a caller only the
// making of some descriptors.
func (m *namespaces) refill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.mould != nil && len(m.spare) < spares {
		b, err := m.prepare(m.mould.hold(), false)
		if err != nil {
			return
		}
		b.wasSpare = true
		m.spare = append(m.spare, b)
	}
}

// retire lets the mould end with the last sandbox made from it.
func (m *namespaces) retire() {
	for _, b := range m.spare {
		_ = b.close()
	}
	if m.spare = nil; m.mould != nil {
		m.mould.release()
		m.mould = nil
	}
}

func (m *namespaces) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.retire()
	defer m.releaseUID()
	return m.common.close()
}

// prepare starts a sandbox, which takes over the hold on the mould.
func (m *namespaces) prepare(from *mould, session bool) (*linuxBox, error) {
	b := newLinuxBox(m.common, session)
	b.onClose(func() error { from.release(); return nil })
	b.env, b.workspace = []string{"HOME=" + homeDir, "TMPDIR=/tmp"}, workspaceDir
	b.written = []string{workspaceDir[1:], homeDir[1:], "tmp", "dev/shm"}
	for _, mount := range m.Mounts {
		if mount.Writable {
			b.written = append(b.written, mount.Target[1:])
		}
	}
	b.openFiles = func() (*workspace.Dir, error) {
		var as func(func() error) error
		if m.uid >= 0 {
			as = asUser(m.uid)
		}
		return workspace.Open(fmt.Sprintf("/proc/self/fd/%d%s", b.root, workspaceDir), as)
	}
	if !session {
		b.refill = m.refillSoon
	}
	if err := b.spawn(from.super, from.link, m.plan(b, from)); err != nil {
		return nil, errors.Join(err, b.close())
	}
	return b, nil
}

// plan is what the mould's child does to become a sandbox's PID 1.
func (m *namespaces) plan(b *linuxBox, from *mould) *plan.Plan {
	flags := uint64(unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP)
	if !m.Network {
		flags |= unix.CLONE_NEWNET
	}
	p := plan.New(flags)
	p.Step("map the sandbox's user")
	same := fmt.Sprintf("%d %d 1", insideID, insideID)
	writeFile(p, "/proc/self/setgroups", "deny", 0)
	writeFile(p, "/proc/self/uid_map", same, 0)
	writeFile(p, "/proc/self/gid_map", same, 0)
	p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	p.Call(unix.SYS_SETSID)

	m.mountPrivate(p, from.late)
	if !m.Network {
		p.Step("bring up the loopback")
		p.Call(unix.SYS_SETHOSTNAME, hostname, len(hostname))
		socket := p.Get(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		up := [unix.IFNAMSIZ + 24]byte{'l', 'o', unix.IFNAMSIZ: unix.IFF_UP}
		p.Call(unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, up[:])
		p.Call(unix.SYS_CLOSE, socket)
	}
	b.rootArg = p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, "/", unix.O_PATH|unix.O_CLOEXEC)
	dropPrivilege(p, true, -1, noCapability)
	sealNamespaces(p, m.abi, b.rootArg.(plan.Arg))
	m.installFilter(p)
	if !b.session {
		p.Step(plan.CloneStep)
		p.Keep(false)
	}
	return p
}
