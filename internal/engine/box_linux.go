//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/plan"
	"github.com/sandbox/sandbox/internal/proctree"
	"github.com/sandbox/sandbox/internal/workspace"
)

// A linuxBox is a sandbox at any level. Its processes are:
//
//	one-off:                    keeper → command
//	session, namespaces:        server → a keeper for each → command
//	session, otherwise: keeper → server → a keeper for each → command
//
// With namespaces, the first is PID 1.
type linuxBox struct {
	common  *common
	session bool

	// The maker sets these before spawn.
	env       []string
	workspace string   // as commands name it
	scratch   string   // the folder whose size is watched, if any
	written   []string // the folders that commands can write, from root
	rootArg   any      // the plan's descriptor of the sandbox's root, or -1
	openFiles func() (*workspace.Dir, error)
	refill    func() // prepares what the next command will use
	wasSpare  bool

	super       *super
	control     *link
	root        int // the sandbox's root, or AT_FDCWD
	top, server int // the first process and a session's server, as proc numbers them
	proc        func() (proctree.Proc, error)
	cgroup      *cgroup
	watchdog    watchdog
	cleanups    []func() error
	started     bool

	// starting is held for reading while a keeper exists that the watchdog does
	// not know yet, and for writing while strays are killed.
	starting  sync.RWMutex
	mu        sync.Mutex
	next      *job // prepared for the next command
	lingering sync.WaitGroup
}

func newLinuxBox(c *common, session bool) *linuxBox {
	b := &linuxBox{common: c, session: session, rootArg: -1, root: unix.AT_FDCWD, refill: func() {}}
	b.watchdog.box = b
	return b
}

// onClose adds a step to close, which takes the last first.
func (b *linuxBox) onClose(step func() error) { b.cleanups = append(b.cleanups, step) }

// spawn ends the level's plan p with what every sandbox does, and has the server
// at from start it.
func (b *linuxBox) spawn(sup *super, from *link, p *plan.Plan, files ...*os.File) (err error) {
	b.super = sup
	if b.session {
		b.refill = b.prepareNext
		p.Ready(b.rootArg)
		p.Try(unix.SYS_CLOSE, b.rootArg)
		p.Serve()
		b.control, err = from.spawn(p, files...)
		return err
	}
	if b.next, err = b.newJob(from, p, b.rootArg, files); err == nil {
		b.control = b.next.link
	}
	return err
}

// await waits until the sandbox can take a command.
func (b *linuxBox) await(ctx context.Context) error {
	hello, err := b.control.ready(ctx)
	if err != nil {
		return err
	}
	procPath := "/proc"
	if hello.file >= 0 {
		b.root, procPath = hello.file, "proc"
		b.onClose(func() error { return unix.Close(hello.file) })
	}
	if !b.control.quiet() {
		return unavailable("prepare a sandbox: %w", errGone)
	}
	// Most commands end before the watchdog's first look, and never need this.
	var opening sync.Mutex
	proc := proctree.Proc(-1)
	b.proc = func() (_ proctree.Proc, err error) {
		opening.Lock()
		defer opening.Unlock()
		if proc < 0 {
			proc, err = proctree.Open(b.root, procPath)
		}
		return proc, err
	}
	b.onClose(func() error { closeFD(int(proc)); return nil })
	b.top, b.server = max(int(hello.Parent), 1), int(hello.PID)
	if !b.session {
		b.next.greeted(hello)
	}

	lent, err := lend(b.common.lent)
	if err != nil {
		return err
	}
	b.onClose(lent.end)
	if b.common.cgroups != "" {
		if b.cgroup, err = b.common.newCgroup(b.session); err != nil {
			return err
		}
		b.onClose(b.cgroup.remove)
	}
	stop := context.AfterFunc(b.super.abandoned, b.control.shut)
	b.onClose(func() error { stop(); return nil })
	if b.started = true; b.session {
		b.prepareNext()
	}
	return nil
}

func (b *linuxBox) files() (*workspace.Dir, error) {
	dir, err := b.openFiles()
	if err != nil {
		return nil, unavailable("open the workspace: %w", err)
	}
	return dir, nil
}

// prepareNext starts the processes for a session's next command.
func (b *linuxBox) prepareNext() {
	b.starting.RLock()
	defer b.starting.RUnlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next, _ = b.sessionJob() // the command that needs it will report a fault
	}
}

func (b *linuxBox) sessionJob() (*job, error) {
	p := plan.New(0)
	p.Step(plan.CloneStep)
	p.Keep(true)
	return b.newJob(b.control, p, -1, nil)
}

func (b *linuxBox) takeNext() *job {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := b.next
	b.next = nil
	return j
}

// take returns a job that is ready for a command, under the watchdog's eye.
func (b *linuxBox) take(ctx context.Context) (j *job, err error) {
	b.starting.RLock()
	defer b.starting.RUnlock()
	j = b.takeNext()
	// An earlier command may have killed the job that was prepared.
	for tries := 3; b.session; j = nil {
		if j == nil {
			j, err = b.sessionJob()
		}
		if j != nil {
			if err = j.await(ctx); err == nil {
				break
			}
			j.close()
		}
		if tries--; tries == 0 || ctx.Err() != nil {
			return nil, err
		}
	}
	if b.cgroup != nil {
		if j.cgroup, err = b.cgroup.admit(j.launcher, b.session); err != nil {
			j.close()
			return nil, err
		}
	}
	b.watchdog.add(j)
	return j, nil
}

// killStrays ends the processes of a session whose keeper was killed.
func (b *linuxBox) killStrays() {
	b.starting.Lock()
	defer b.starting.Unlock()
	if j := b.takeNext(); j != nil {
		j.close()
	}
	for until := time.Now().Add(patience); b.killTree(b.top, b.watchdog.knows) > 0 && time.Now().Before(until); {
		time.Sleep(time.Millisecond)
	}
}

// killTree kills from outside what is below the process pid, but for the trees
// that spare names, and returns how many that were. It wakes the sandbox's own
// processes, which a command may have stopped.
func (b *linuxBox) killTree(pid int, spare func(int) bool) (killed int) {
	proc, err := b.proc()
	if err != nil {
		return 0
	}
	for _, p := range proc.Tree(pid, spare) {
		if p.PID == pid || b.session && p.PID == b.server {
			proc.Signal(p, unix.SIGCONT)
			continue
		}
		proc.Signal(p, unix.SIGKILL)
		killed++
	}
	return killed
}

// readAfterKill is l.read for a keeper that may have been asked to kill, with a
// deadline on l. If the keeper is slow, it helps from outside.
func (b *linuxBox) readAfterKill(l *link, keeper int) (message, error) {
	var until time.Time
	for {
		m, err := l.read()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return m, err
		}
		if until.IsZero() {
			until = time.Now().Add(patience)
		} else if time.Now().After(until) {
			return m, errors.New("its processes did not end when killed")
		}
		b.killTree(keeper, nil)
		_ = l.file.SetReadDeadline(time.Now().Add(killGrace))
	}
}

// killGrace is how long a keeper is left to kill its tree by itself.
const killGrace = 50 * time.Millisecond

func (b *linuxBox) close() error {
	var errs []error
	if j := b.takeNext(); j != nil {
		j.close()
	}
	if b.session && b.started {
		b.control.shut()
		_ = b.control.file.SetReadDeadline(time.Now().Add(killGrace))
		for m, err := (message{}), error(nil); err == nil && m.Kind != plan.Empty; {
			if m, err = b.readAfterKill(b.control, b.top); err != nil && !errors.Is(err, errGone) {
				errs = append(errs, unavailable("close the session: %w", err))
			}
		}
		b.watchdog.closeJobs()
		b.lingering.Wait()
	}
	b.watchdog.stop()
	for _, step := range slices.Backward(b.cleanups) {
		errs = append(errs, step())
	}
	// Last, so that it is the sandbox that takes its mounts down, not the host.
	if b.control != nil {
		b.control.close()
	}
	return errors.Join(errs...)
}
