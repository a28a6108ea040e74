//go:build linux && (amd64 || arm64)

package linux

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/local/asroot"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/hostview"
	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

// A template is a process that lives in the root file system that all of a
// provider's sandboxes share, and forks them. Building that root once leaves each
// sandbox only its private mounts to make. It is the PID 1 above theirs, so they
// end with it.
type template struct {
	supervisor *spawn.Supervisor
	conn       *spawn.Conn
	root       *confine.Root
	copied     []confine.Bind // the host's files that root has copies of
	slots      slotPool
	plans      sync.Map  // of its sandboxes, by planKind
	checked    time.Time // when stale last looked at the system's files
	holds      atomic.Int64
	// unusedNetwork says that it has a network namespace which no sandbox has had.
	unusedNetwork atomic.Bool
}

func (t *template) hold() *template {
	t.holds.Add(1)
	return t
}

func (t *template) release() {
	if t.holds.Add(-1) == 0 {
		t.conn.Close()
		t.slots.close()
	}
}

// A planKind is all that differs between the plans of one template's sandboxes.
type planKind struct{ session, inSlot, inheritsNetwork bool }

// remember returns a function like described.Plan, which builds each kind once.
func (t *template) remember(described confine.Namespaces) func(*confine.Launcher) *plan.Plan {
	return func(launcher *confine.Launcher) *plan.Plan {
		kind := planKind{session: launcher == nil, inSlot: described.InSlot, inheritsNetwork: described.InheritsNetwork}
		p, ok := t.plans.Load(kind)
		if !ok {
			p, _ = t.plans.LoadOrStore(kind, described.Plan(launcher))
		}
		return p.(*plan.Plan)
	}
}

// stale reports whether the template has ended, or shows a file that the host has
// since replaced or edited. It looks at the system's files once a second.
func (t *template) stale() bool {
	if !t.conn.Quiet() || !t.supervisor.Alive() {
		return true
	}
	all := time.Since(t.checked) > time.Second
	if all {
		t.checked = time.Now()
	}
	for i := range t.root.Binds {
		b := &t.root.Binds[i]
		var now unix.Stat_t
		if (all || b.Configured) && (unix.Lstat(b.Source, &now) != nil || !sameFile(&b.Stat, &now)) {
			return true
		}
	}
	return all && slices.ContainsFunc(t.copied, isOutdated)
}

// forkTemplate starts a template's process, with the given mounts, and does not wait.
func (n *namespaces) forkTemplate(sup *spawn.Supervisor, trees ...*os.File) (t *template, err error) {
	t = &template{supervisor: sup, checked: time.Now()}
	t.slots.make = func(ctx context.Context) (*slot, error) { return n.newSlot(ctx, t) }
	// A network namespace takes a millisecond to make, which the only run need not wait for.
	withNetwork := n.OneRun && !n.Network && len(n.listeners) == 0
	t.unusedNetwork.Store(withNetwork)
	t.conn, err = sup.Conn.Start(confine.TemplateStart(withNetwork), trees...)
	return t, err
}

// newTemplate returns a template with one hold on it.
func (n *namespaces) newTemplate(ctx context.Context) (*template, error) {
	root, err := n.describeRoot()
	if err != nil {
		return nil, err
	}
	copied := n.copySmallFiles(root)
	t, err := n.templateProcess(ctx, root)
	if err != nil {
		return nil, err
	}
	t.root, t.copied = root, copied
	if err := n.buildRoot(ctx, t); err != nil {
		t.conn.Close()
		return nil, err
	}
	return t.hold(), nil
}

// templateProcess returns the template that was forked ahead, or else forks one for root.
func (n *namespaces) templateProcess(ctx context.Context, root *confine.Root) (*template, error) {
	if t := n.forked; t != nil {
		n.forked = nil
		return t, nil
	}
	sup, err := n.supervisor()
	if err != nil {
		return nil, err
	}
	if n.uid < 0 {
		return n.forkTemplate(sup)
	}
	trees := n.identity.MapTrees(ctx, sup, n.uid, root.Binds)
	defer spawn.CloseFiles(trees...)
	if err := checkImageMapped(root); err != nil {
		return nil, err
	}
	return n.forkTemplate(sup, trees...)
}

// buildRoot gives a new template its ids, and waits for it to build its root.
func (n *namespaces) buildRoot(ctx context.Context, t *template) error {
	build := confine.Template(t.conn.Plan(), t.root, n.templateFilter) // while the process is being forked
	ready, err := t.conn.AwaitReady(ctx)
	if err != nil {
		return err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	if n.uid >= 0 {
		uid, gid = n.uid, n.uid
	}
	if err := asroot.WriteMaps(ready.Sender, n.uid < 0, fmt.Sprintln(confine.UserID, uid, 1), fmt.Sprintln(confine.UserID, gid, 1)); err != nil {
		return err
	}
	if err := t.conn.Resume(build); err != nil {
		return fault.Unavailable("build the sandbox's root: %w", err)
	}
	_, err = t.conn.AwaitReady(ctx)
	return blameConfig(err)
}

// blameConfig turns a failure to mount what the config names into ErrInvalid.
func blameConfig(err error) error {
	failed, ok := errors.AsType[*spawn.StepError](err)
	if !ok || !strings.HasPrefix(failed.Step, confine.StepConfigured) ||
		!slices.Contains([]unix.Errno{unix.EACCES, unix.ENOENT, unix.ENOTDIR, unix.EROFS, unix.EINVAL, unix.ELOOP}, failed.Errno) {
		return err
	}
	return config.Invalid("Mounts or Workspace", "%w; the sandbox's user needs that access, and a target inside a read-only folder must exist", failed)
}

// describeRoot returns what sandboxes are to see, as the host has it now.
func (n *namespaces) describeRoot() (*confine.Root, error) {
	binds, err := n.binds()
	if err != nil {
		return nil, err
	}
	links := maps.Clone(n.view.Links)
	maps.DeleteFunc(links, func(path, _ string) bool { return n.covered(path) })
	maps.Copy(links, n.workspaceLinks())
	root := &confine.Root{Binds: binds, Links: links, Files: slices.Concat(n.copiedConfig(), n.files), SwitchUser: n.uid >= 0}
	if err := n.addImage(root); err != nil {
		return nil, err
	}
	root.ProcFlags, err = procFlags()
	return root, err
}

// copiedConfig returns the shipped config files that are small enough to copy.
func (n *namespaces) copiedConfig() (files []confine.File) {
	for _, f := range n.shipped {
		mode := 0o644
		if f.Executable {
			mode = 0o755
		}
		if f.Content != nil && !confine.IsMadeUp(f.Path) {
			files = append(files, confine.File{Path: f.Path, Content: string(f.Content), Mode: mode})
		}
	}
	return files
}

// procFlags returns the mount flags for access times that the host's /proc has.
func procFlags() (flags int, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs("/proc", &st); err != nil {
		return 0, fault.Unavailable("look at /proc: %w", err)
	}
	switch {
	case st.Flags&unix.ST_NOATIME != 0:
		flags = unix.MS_NOATIME
	case st.Flags&unix.ST_RELATIME == 0:
		flags = unix.MS_STRICTATIME
	}
	if st.Flags&unix.ST_NODIRATIME != 0 {
		flags |= unix.MS_NODIRATIME
	}
	return flags, nil
}

// binds lists the host paths to show, sorted by their targets.
func (n *namespaces) binds() ([]confine.Bind, error) {
	var wanted []confine.Bind
	for _, path := range slices.Concat(n.view.System, confine.Devices) {
		wanted = append(wanted, confine.Bind{Source: path, Target: path, System: true})
	}
	for _, f := range n.unchangedConfig() {
		if f.Content == nil {
			wanted = append(wanted, confine.Bind{Source: f.Path, Target: f.Path, System: true})
		}
	}
	for _, path := range n.view.Tools {
		wanted = append(wanted, confine.Bind{Source: path, Target: path})
	}
	wanted = slices.DeleteFunc(wanted, func(b confine.Bind) bool { return n.covered(b.Target) })
	wanted = append(wanted, n.configuredBinds()...)
	var present []confine.Bind
	for _, b := range wanted {
		err := statResolved(b.Source, &b.Stat)
		switch {
		case err == nil:
			b.Leased = slices.ContainsFunc(n.chores.Leased, func(dir string) bool { return hostview.Within(b.Source, dir) && asroot.Leasable(dir) })
			present = append(present, b)
		case !isAbsent(err):
			return nil, fault.Unavailable("look at what the sandbox is to see: %w", err)
		case b.Configured:
			return nil, config.Invalid("Mounts or Workspace", "%w", err)
		}
	}
	slices.SortStableFunc(present, func(a, b confine.Bind) int { return strings.Compare(a.Target, b.Target) })
	return present, nil
}

// covered reports whether the config has put something else at a host path.
func (n *namespaces) covered(path string) bool {
	return n.mounted(path) || n.inOwnWorkspace(path) || n.Workspace != "" && hostview.Within(path, confine.WorkspaceDir)
}

func statResolved(path string, st *unix.Stat_t) error {
	f, err := hostview.OpenResolved(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Fstat(int(f.Fd()), st)
}

// isAbsent reports whether err says that a path is gone, closed to the host, or
// replaced by a link. Any other failure says nothing about the path.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR)
}
