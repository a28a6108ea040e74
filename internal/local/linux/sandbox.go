//go:build linux && (amd64 || arm64)

package linux

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/egress"
	"github.com/sandbox/sandbox/internal/hostdir"
	"github.com/sandbox/sandbox/internal/local/asroot"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/level"
	"github.com/sandbox/sandbox/internal/local/limits"
	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/proctree"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

// A sandbox is one at any level. Its processes are:
//
//	one-off:                     reaper → command
//	session, namespaces:         server → a reaper for each → command
//	session, otherwise: reaper → server → a reaper for each → command
//
// With namespaces, the first is PID 1.
type sandbox struct {
	base    *base
	session bool

	// The level sets these before start.
	uid       int      // that a root host's commands run as, or -1
	env       []string // what this sandbox adds to the base's
	workspace string   // as commands name it
	home      string
	scratch   string   // its folder on the host, unless it has its own mounts
	written   []string // the folders that commands can write, relative to root
	// afterLaunch prepares, while a command runs, what the next one will use.
	afterLaunch func()

	template *template // nil without namespaces
	coverer  *coverer  // nil unless those show a writable host folder
	slot     *slot     // nil unless it has one from the template's pool
	// emptied says that a one-off command has ended, with all of its processes.
	emptied    bool
	supervisor *spawn.Supervisor
	control    *spawn.Conn // to the first process
	// root is the sandbox's root, or AT_FDCWD if it has the host's.
	root int
	// top is the first process and server a session's, as proc numbers them.
	top, server int
	enforcer    limits.Enforcer // nil until the sandbox is ready
	// objects list the kinds of memory that belong to no process.
	objects  []func() ([]limits.Object, error)
	cleanups []func() error

	gateway    *egress.Gateway // nil without an allow list
	gatewayEnv []string

	procLock sync.Mutex
	procDir  proctree.Proc // -1 until it is needed

	// starting is held for reading while a reaper exists that is not yet in
	// commands, and for writing while strays are killed.
	starting sync.RWMutex

	mu       sync.Mutex
	next     *command   // prepared for the next request
	commands []*command // whose trees may have processes
	closing  bool

	lingering sync.WaitGroup // for the trees that outlive their commands
}

func newSandbox(b *base, session bool) *sandbox {
	return &sandbox{base: b, session: session, uid: -1, root: unix.AT_FDCWD, procDir: -1, afterLaunch: func() {}}
}

// onClose adds a step to Close, which takes the last first.
func (s *sandbox) onClose(step func() error) { s.cleanups = append(s.cleanups, step) }

// start asks the process at parent to fork the sandbox's first process, with the
// given files and the plan that build returns. It does not wait.
func (s *sandbox) start(sup *spawn.Supervisor, parent *spawn.Conn, build func(*confine.Launcher) *plan.Plan, files ...*os.File) (err error) {
	s.supervisor = sup
	if s.session {
		s.afterLaunch = s.prepareNext
		s.control, err = parent.Start(build(nil), files...)
		return err
	}
	if s.next, err = s.newCommand(parent, build, files); err != nil {
		return err
	}
	s.control = s.next.conn
	return nil
}

// await waits until the sandbox can take a command.
func (s *sandbox) await(ctx context.Context) error {
	ready, err := s.control.AwaitReady(ctx)
	if err != nil {
		return err
	}
	defer ready.Files.Close()
	if root := ready.Files.Take(confine.FileRoot); root >= 0 {
		s.root = root
		s.onClose(descriptor(root).Close)
	}
	if err := s.serveListeners(ready.Files); err != nil {
		return err
	}
	if !s.control.Quiet() {
		return fault.Unavailable("prepare a sandbox: %w", spawn.ErrGone)
	}
	s.top, s.server = max(int(ready.Parent), 1), int(ready.PID)
	if !s.session {
		s.next.noteReady(ready)
	}

	s.watchSystemV(ready.Files)
	if err := s.startBroker(ready.Files); err != nil {
		return err
	}
	leases, err := asroot.Lease(s.base.chores.Leased)
	if err != nil {
		return err
	}
	s.onClose(leases.End)
	if fd := ready.Files.Take(confine.FileMounts); fd >= 0 {
		s.coverer = &coverer{sandbox: s, template: s.template, mountNS: os.NewFile(uintptr(fd), "mount namespace")}
		s.onClose(s.coverer.Close)
		if err := s.coverer.refresh(ctx); err != nil {
			return err
		}
	}
	watched := limits.Sandbox{
		Limits: s.base.Limits, Session: s.session, Proc: s.proc, Scratch: s.scratch,
		OwnUser: s.base.ownUser, AsUser: s.asUser(), Helpers: s.helpers(),
	}
	if s.hasTmpfs() {
		watched.TmpfsUsed = s.tmpfsUsed
	}
	if s.base.policy.CountMemory {
		watched.Objects = s.allObjects
	}
	enforcer, err := limits.New(watched, s.base.cgroups)
	if err != nil {
		return err
	}
	s.enforcer = enforcer
	s.onClose(enforcer.Close)
	stop := context.AfterFunc(s.supervisor.Abandoned, s.control.Shut)
	s.onClose(func() error { stop(); return nil })
	if s.session {
		s.prepareNext()
	}
	return nil
}

// helpers returns how many processes of ours share a one-off command's user and its
// user namespace.
func (s *sandbox) helpers() int64 {
	switch {
	case s.slot != nil:
		return 2 // the slot and the reaper
	case s.base.name == level.Namespaces:
		return 1
	}
	return 0
}

// proc returns the /proc that shows the sandbox's processes. It is opened on
// first use, since most commands end before anything looks at them.
func (s *sandbox) proc() (_ proctree.Proc, err error) {
	s.procLock.Lock()
	defer s.procLock.Unlock()
	if s.procDir < 0 {
		s.procDir, err = proctree.Open(s.root, s.pathFromRoot("/proc"))
	}
	return s.procDir, err
}

// pathFromRoot turns a path as commands name it into one relative to s.root.
func (s *sandbox) pathFromRoot(path string) string {
	if s.root == unix.AT_FDCWD {
		return path
	}
	return path[1:]
}

// checkSight returns an error unless the host can see the sandbox's processes.
func (s *sandbox) checkSight() error {
	proc, err := s.proc()
	if err != nil {
		return fault.Unavailable("watch a sandbox: %w", err)
	}
	tree, err := proc.Tree(s.top, nil)
	if err == nil && len(tree) < 2 {
		err = spawn.ErrGone
	}
	if err != nil {
		return fault.Unavailable("watch a sandbox: %w", err)
	}
	return nil
}

// Files implements [level.Sandbox].
func (s *sandbox) Files() (*hostdir.Dir, error) { return s.openDir(s.workspace) }

// Home implements [level.Sandbox].
func (s *sandbox) Home() (*hostdir.Dir, error) { return s.openDir(s.home) }

// openDir opens one of the sandbox's folders, so that what the host makes in it
// belongs to the sandbox's user.
func (s *sandbox) openDir(path string) (*hostdir.Dir, error) {
	var as func(func() error) error
	if s.root != unix.AT_FDCWD {
		path, as = fdPath(s.root)+path, s.asUser()
	}
	dir, err := hostdir.Open(path, as)
	if err != nil {
		return nil, fault.Unavailable("open the workspace: %w", err)
	}
	if s.root == unix.AT_FDCWD && s.uid >= 0 {
		dir.GiveTo(s.uid)
	}
	if s.coverer != nil {
		dir.Keep(s.coverer.keeps)
	}
	return dir, nil
}

// asUser returns a function that makes a call as the sandbox's user, or nil if
// that is the host's own.
func (s *sandbox) asUser() func(func() error) error {
	if s.uid < 0 {
		return nil
	}
	return asroot.AsUser(s.uid)
}

// Close implements [level.Sandbox].
func (s *sandbox) Close() error {
	// With its processes gone and nothing on the host, only descriptors are left.
	if s.emptied && s.template != nil && !s.template.root.HasHostFolders() && s.base.cgroups == nil && s.gateway == nil {
		s.base.closing.Go(func() { _ = s.closeNow() })
		return nil
	}
	return s.closeNow()
}

func (s *sandbox) closeNow() error {
	var errs []error
	if c := s.takeNext(); c != nil {
		c.close()
	}
	if s.session && s.enforcer != nil {
		errs = append(errs, s.endSession())
	}
	for _, step := range slices.Backward(s.cleanups) {
		errs = append(errs, step())
	}
	if s.procDir >= 0 {
		s.procDir.Close()
	}
	// This comes last so that the sandbox, and not the host, takes its mounts down.
	if s.control != nil {
		s.control.Close()
	}
	return errors.Join(errs...)
}

// endSession returns once no process of a session is left.
func (s *sandbox) endSession() error {
	s.control.Shut()
	s.control.SetReadDeadline(time.Now().Add(killGrace))
	var m spawn.Message
	var err error
	for err == nil && m.Kind != plan.Empty {
		m, err = s.readReport(s.control, s.top)
	}
	s.mu.Lock()
	s.closing = true
	commands := slices.Clone(s.commands)
	s.mu.Unlock()
	for _, c := range commands {
		c.close()
	}
	s.lingering.Wait()
	if err != nil && !errors.Is(err, spawn.ErrGone) {
		return fault.Unavailable("close the session: %w", err)
	}
	return nil
}
