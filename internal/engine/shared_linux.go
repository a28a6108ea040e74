//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/plan"
	"github.com/sandbox/sandbox/internal/workspace"
)

// shared makes the sandboxes of the landlock and process levels, which share the
// host's namespaces. Each is a keeper, started by the supervisor, and a folder.
type shared struct {
	*common
	prefix     string
	abi        int  // Landlock's, or 0 at the process level
	capability int  // what a root host's commands need to reach their folders
	hidesPIDs  bool // /proc hides from the host what it may not trace
}

func newShared(c *common) (maker, error) {
	m := &shared{common: c, capability: noCapability}
	var err error
	if c.level == Landlock {
		if m.abi, err = landlockABI(); err != nil {
			return nil, err
		}
		policy := c.seccompPolicy()
		policy.SharesHost, policy.NoInternet = true, !c.Network
		policy.NoUnixSockets, policy.NoTruncate = m.abi < abiUnixSockets, m.abi < abiTruncate
		c.filter = policy.Filter()
	}
	if m.prefix, err = newScratchPrefix(); err != nil {
		return nil, err
	}
	sweepScratch(m.prefix)
	c.prefixes = append(c.prefixes, m.prefix)
	_, err = os.Stat("/proc/1/stat")
	m.hidesPIDs = err != nil

	if c.identity.switches() {
		c.lent = outermost(c.writable())
		c.ownCount = len(c.lent) == 0
		m.capability = m.neededCapability()
	}
	c.look(func(dir string) bool {
		return !c.identity.switches() || m.capability != noCapability || reachable(dir, 0o4)
	})
	if _, err := os.Stat("/etc/gitconfig"); err == nil && c.level == Landlock && !c.shows("/etc/gitconfig") {
		// Git stops at a file that it can see but not read.
		c.baseEnv = mergeEnv([]string{"GIT_CONFIG_NOSYSTEM=1"}, c.baseEnv)
	}
	return m, nil
}

// neededCapability is none unless the config names a path that an unprivileged
// user cannot use, such as one below /root. With no mounts of its own, a sandbox
// has no other way there. Landlock still confines it to what was named.
func (m *shared) neededCapability() int {
	if slices.ContainsFunc(m.writable(), func(path string) bool { return !lendable(path) }) {
		return unix.CAP_DAC_OVERRIDE
	}
	open := reachable(filepath.Dir(m.prefix), 0o1)
	for _, path := range m.writable() {
		open = open && reachable(filepath.Dir(path), 0o1)
	}
	for _, mount := range m.Mounts {
		open = open && (mount.Writable || reachable(mount.Source, 0o4))
	}
	switch {
	case open:
		return noCapability
	case m.identity.can(unix.CAP_DAC_READ_SEARCH):
		return unix.CAP_DAC_READ_SEARCH
	}
	return unix.CAP_DAC_OVERRIDE
}

func (m *shared) open(ctx context.Context, session bool) (box, error) {
	b, err := m.start(ctx, session)
	if errors.Is(err, errGone) {
		b, err = m.start(ctx, session) // with a new supervisor
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (m *shared) start(ctx context.Context, session bool) (_ *linuxBox, err error) {
	b := newLinuxBox(m.common, session)
	defer func() {
		if err != nil {
			err = errors.Join(err, b.close())
		}
	}()
	sup, err := m.supervisor()
	if err != nil {
		return nil, err
	}
	uid := -1
	switch {
	case len(m.lent) > 0:
		uid = fstree.Borrower
	case m.identity.switches():
		var release func()
		uid, release = m.identity.claim()
		b.onClose(func() error { release(); return nil })
	}
	dirs, err := newScratch(m.prefix, m.Workspace, uid)
	if err != nil {
		return nil, err
	}
	b.onClose(dirs.remove)
	b.env, b.workspace, b.scratch = dirs.env(), dirs.workspace, dirs.dir
	b.written = append(m.writable(), dirs.dir)
	if uid >= 0 {
		b.env = append(b.env, "USER=sandbox") // as the user has no passwd entry
	}
	b.openFiles = func() (*workspace.Dir, error) {
		dir, err := workspace.Open(dirs.workspace, nil)
		if err == nil && uid >= 0 {
			dir.GiveTo(uid)
		}
		return dir, err
	}

	var ruleset []*os.File
	if m.level == Landlock {
		rules, err := m.ruleset(dirs)
		if err != nil {
			return nil, err
		}
		defer rules.Close()
		ruleset = append(ruleset, rules)
	}
	if err := b.spawn(sup, sup.link, m.plan(uid), ruleset...); err != nil {
		return nil, err
	}
	return b, b.await(ctx)
}

func (m *shared) plan(uid int) *plan.Plan {
	p := plan.New(0)
	detach(p)
	if !m.hidesPIDs {
		p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	}
	// The keeper stays outside what follows, and so out of the command's reach.
	p.Step(plan.CloneStep)
	p.Keep(false)
	dropPrivilege(p, m.identity.can(unix.CAP_SETPCAP), uid, m.capability)
	if m.level == Landlock {
		p.Step("enter the Landlock domain")
		p.Call(unix.SYS_LANDLOCK_RESTRICT_SELF, plan.File(1), 0)
		p.Call(unix.SYS_CLOSE, plan.File(1))
		m.installFilter(p)
	}
	return p
}
