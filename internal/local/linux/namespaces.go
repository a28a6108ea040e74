//go:build linux && (amd64 || arm64)

package linux

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/local/asroot"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/hostview"
	"github.com/sandbox/sandbox/internal/local/level"
	"github.com/sandbox/sandbox/internal/local/spawn"
	"github.com/sandbox/sandbox/internal/local/supervisor"
)

// wantedSpares is how many one-off sandboxes are prepared ahead.
const wantedSpares = 3

// namespaces is the level whose sandboxes have namespaces of their own. It forks
// them from a template.
type namespaces struct {
	*base
	abi        int    // Landlock's version, or 0 without it
	uid        int    // that a root host's sandboxes run as, or -1
	releaseUID func() // frees that for another provider
	// countsSystemV says that the watchdog has to count System V objects.
	countsSystemV bool
	// files are written in the root of each template.
	files []confine.File
	// unused is the trial's sandbox, if that is kept for the one run.
	unused atomic.Pointer[sandbox]

	// lock guards the rest. It is a channel so that a wait for it can be canceled.
	lock     chan struct{}
	template *template
	forked   *template  // the first one, until it is given its root
	spares   []*sandbox // oldest first
	oneOffs  int        // how many have been asked for, up to wantedSpares+1
}

func newNamespaces(b *base) (level.Level, error) {
	for _, mount := range b.Mounts {
		if hostview.Within(mount.Target, "/proc") {
			return nil, config.Invalid("Mounts (mounts)", "the target %s is in the sandbox's own /proc", mount.Target)
		}
	}
	n := &namespaces{base: b, uid: -1, releaseUID: func() {}, lock: make(chan struct{}, 1)}
	if !b.Self {
		var err error
		if n.abi, err = landlockABI(); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return nil, err
		}
	}
	listeners, err := gatewayListeners(b.Egress)
	if err != nil {
		return nil, err
	}
	b.listeners, n.files = listeners, append(n.files, gatewayFiles(b.Egress)...)
	b.ownUser = os.Geteuid() != 0 || b.identity.Switches()
	if _, err := os.Stat("/proc/sysvipc"); !errors.Is(err, os.ErrNotExist) {
		n.countsSystemV = b.watchesMemory()
	}
	b.chores.Placeholders = n.placeholderPaths()
	if err := n.startAhead(); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.usePolicy(b.seccompPolicy())
	b.chooseView(func(string) bool { return true })
	if b.identity.Switches() {
		if err := n.chooseUser(); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return n, nil
}

// startAhead starts the processes that can start up while the view is chosen. A root
// host's template is forked with mounts from the view, and its supervisor's chores may
// depend on those.
func (n *namespaces) startAhead() error {
	switches := n.identity.Switches()
	if switches && (len(n.Writable()) > 0 || n.Image != nil) {
		return nil
	}
	sup, err := n.supervisor()
	if err == nil && !switches {
		n.forked, err = n.forkTemplate(sup)
	}
	return err
}

// chooseUser picks the user of a root host's sandboxes. That is a spare id if every
// writable folder can have an id-mapped mount, and otherwise the one for leases.
func (n *namespaces) chooseUser() error {
	all, err := n.binds()
	if err != nil {
		return err
	}
	var writable []confine.Bind
	for _, b := range all {
		if b.Writable {
			writable = append(writable, b)
		}
	}
	n.uid, n.releaseUID = n.identity.Claim()
	if len(writable) == 0 {
		return nil
	}
	// The provider's own supervisor cannot start until the leased paths are known.
	sup, err := spawn.StartSupervisor(supervisor.Chores{})
	if err != nil {
		n.releaseUID()
		return err
	}
	spawn.CloseFiles(n.identity.MapTrees(context.Background(), sup, n.uid, writable)...)
	_ = sup.Stop()
	for _, b := range writable {
		if b.File == 0 {
			n.uid, n.chores.Leased = asroot.LeaseUser, append(n.chores.Leased, b.Source)
		}
	}
	n.chores.Leased = asroot.Outermost(n.chores.Leased)
	return nil
}

func (n *namespaces) unlock() { <-n.lock }

// Open implements [level.Level].
func (n *namespaces) Open(ctx context.Context, session bool) (_ level.Sandbox, err error) {
	if s := n.unused.Swap(nil); s != nil {
		if !session && s.control.Quiet() {
			return s, nil
		}
		_ = s.Close()
	}
	// Each spare may have been killed while it waited, and so may the template.
	for range wantedSpares + 3 {
		var s *sandbox
		var wasSpare bool
		if s, wasSpare, err = n.take(ctx, session); err == nil {
			if err = s.await(ctx); err == nil {
				return s, nil
			}
			err = errors.Join(err, s.Close())
		}
		if ctx.Err() != nil || !wasSpare && !errors.Is(err, spawn.ErrGone) {
			break
		}
	}
	return nil, err
}

// take returns a sandbox that is ready or on its way.
func (n *namespaces) take(ctx context.Context, session bool) (s *sandbox, wasSpare bool, err error) {
	select {
	case n.lock <- struct{}{}:
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	if n.template == nil || n.template.stale() {
		n.retire()
		if n.template, err = n.newTemplate(ctx); err != nil {
			n.unlock()
			return nil, false, err
		}
	}
	if !session && n.oneOffs <= wantedSpares {
		n.oneOffs++
	}
	if !session && len(n.spares) > 0 {
		s, n.spares = n.spares[0], n.spares[1:]
		n.unlock()
		return s, true, nil
	}
	t, isTrial := n.template.hold(), !session && n.oneOffs == 1
	n.unlock()
	s, err = n.prepare(t, session)
	if isTrial {
		n.refill() // so that the first command's sandbox is set up beside it
	}
	return s, false, err
}

// Warm implements [level.Level].
func (n *namespaces) Warm() int {
	select {
	case n.lock <- struct{}{}:
		defer n.unlock()
		return len(n.spares)
	case <-time.After(10 * time.Millisecond):
		return 0 // a template is being built, and there are no spares without one
	}
}

// refillSoon lets a short command have the cores to itself, unless spares are
// running out.
func (n *namespaces) refillSoon() {
	if !n.refillIfUrgent() {
		time.AfterFunc(2*time.Millisecond, n.refill)
	}
}

// refillIfUrgent adds spares at once if they are running out. It returns false if the
// caller should add them later.
func (n *namespaces) refillIfUrgent() bool {
	select {
	case n.lock <- struct{}{}:
		defer n.unlock()
	default:
		return false
	}
	switch {
	case n.oneOffs == 1: // the trial, which has made its spare
		return true
	case n.oneOffs == 2, len(n.spares) >= wantedSpares-1: // the second may be all that the program runs
		return false
	}
	n.addSpares()
	return true
}

func (n *namespaces) refill() {
	n.lock <- struct{}{}
	defer n.unlock()
	n.addSpares()
}

// addSpares does not wait for the spares that it starts, so it costs a caller only
// the making of some descriptors.
func (n *namespaces) addSpares() {
	for n.template != nil && !n.OneRun && len(n.spares) < min(n.oneOffs, wantedSpares) {
		s, err := n.prepare(n.template.hold(), false)
		if err != nil {
			return
		}
		n.spares = append(n.spares, s)
	}
}

// retire lets the template end with the last sandbox that was made from it.
func (n *namespaces) retire() {
	for _, s := range n.spares {
		_ = s.Close()
	}
	n.spares = nil
	if n.template != nil {
		n.template.release()
		n.template = nil
	}
}

// Close implements [level.Level].
func (n *namespaces) Close() error {
	n.closing.Wait()
	n.lock <- struct{}{}
	defer n.unlock()
	if s := n.unused.Swap(nil); s != nil {
		_ = s.Close()
	}
	if n.forked != nil {
		n.forked.conn.Close()
	}
	n.retire()
	defer n.releaseUID()
	return n.base.Close()
}

// prepare starts a sandbox, which takes over the caller's hold on the template.
func (n *namespaces) prepare(t *template, session bool) (*sandbox, error) {
	s := newSandbox(n.base, session)
	s.onClose(func() error { t.release(); return nil })
	s.template = t
	s.uid, s.workspace, s.home = n.uid, confine.WorkspaceDir, confine.HomeDir
	s.env = []string{"HOME=" + confine.HomeDir, "TMPDIR=/tmp"}
	s.written = []string{confine.WorkspaceDir[1:], confine.HomeDir[1:], "tmp", "dev/shm"}
	for _, mount := range n.Mounts {
		if mount.Writable {
			s.written = append(s.written, mount.Target[1:])
		}
	}
	s.afterLaunch = n.refillSoon
	described := confine.Namespaces{
		Root: t.root, Network: n.Network, Listeners: n.listeners, Disk: n.Limits.Disk, LandlockABI: n.abi,
		Filter: n.filter, SystemV: n.countsSystemV, InheritsNetwork: t.unusedNetwork.Swap(false),
	}
	// Through a shared folder, a command could pass its view of a namespace to
	// another sandbox, which could then watch the namespace's next user.
	if !session && !n.Network && !t.root.HasHostFolders() {
		s.borrowSlot(&t.slots)
	}
	parent := t.conn
	if s.slot != nil {
		parent, described.InSlot = s.slot.conn, true
	}
	if err := s.start(t.supervisor, parent, t.remember(described)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}
