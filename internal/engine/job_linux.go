//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/plan"
)

// A job is a keeper and its child, the launcher, which waits to become a command.
type job struct {
	link     *link
	pipes    *stdio
	stdin    plan.Arg
	keeper   int // as the sandbox's /proc numbers it
	launcher int // as the host does
	cgroup   *cgroup

	// What the watchdog has seen.
	cpu, peak atomic.Int64
	warned    bool // of its CPU time

	killing sync.Once
	verdict atomic.Pointer[verdict]
}

// A verdict is why the watchdog killed a job.
type verdict struct {
	reason driver.Reason
	note   string // for stderr, where no reason says it
}

// The steps of a launch whose failure is the command's fault.
const (
	stepDir  = "enter Dir"
	stepExec = "execute"
)

// newJob ends p, which has come to the launcher, and has the server at from start
// it. The launcher sends root with its report.
func (b *linuxBox) newJob(from *link, p *plan.Plan, root any, files []*os.File) (*job, error) {
	pipes, err := newStdio()
	if err != nil {
		return nil, err
	}
	defer pipes.handedOver()
	first := 1 + len(files)
	j := &job{pipes: pipes, stdin: plan.File(first)}

	p.Step("connect the command")
	p.Call(unix.SYS_SETSID)
	p.Call(unix.SYS_DUP3, plan.File(first+1), 1, 0)
	p.Call(unix.SYS_DUP3, plan.File(first+2), 2, 0)
	for _, limit := range b.common.limits {
		setLimit(p, limit)
	}
	p.Call(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, plan.Struct(p, uint64(0)), 0, 8)
	p.Ready(root)
	p.Await()
	if j.link, err = from.spawn(p, append(files, pipes.theirs[:]...)...); err != nil {
		pipes.close()
		return nil, err
	}
	return j, nil
}

func setLimit(p *plan.Plan, limit rlimit) {
	p.Step("set the limit " + limit.name)
	p.Call(unix.SYS_PRLIMIT64, 0, limit.resource, plan.Struct(p, unix.Rlimit{Cur: limit.soft, Max: limit.hard}), 0)
}

func (j *job) await(ctx context.Context) error {
	hello, err := j.link.ready(ctx)
	if err == nil && !j.link.quiet() {
		err = unavailable("prepare a command: %w", errGone)
	}
	j.greeted(hello)
	return err
}

func (j *job) greeted(hello message) { j.keeper, j.launcher = int(hello.Parent), hello.sender }

// kill starts the end of the job's tree. The keeper reports when that is done.
func (j *job) kill() {
	j.killing.Do(func() {
		j.cgroup.kill()
		j.link.shut()
		_ = j.link.file.SetReadDeadline(time.Now().Add(killGrace))
	})
}

func (j *job) close() {
	j.link.close()
	j.pipes.close()
}

// processLimit is RLIMIT_NPROC for a command that starts now.
func (b *linuxBox) processLimit() rlimit {
	c := b.common
	extra := int64(0)
	switch {
	case b.cgroup != nil:
		return capped("processes", unix.RLIMIT_NPROC, unlimited, unlimited)
	case !c.ownCount:
		// The kernel counts all of the user's threads, so this is only a backstop
		// for the watchdog, with room for the host and other sandboxes to grow.
		extra = allThreads() + 1024
	case b.session:
		extra = 4 // the server, this keeper, and the next job
	case c.level == Namespaces:
		extra = 1 // the keeper
	}
	limit := scale(c.Processes, 1, extra)
	return capped("processes", unix.RLIMIT_NPROC, limit, limit)
}

// allThreads counts the machine's threads. sysinfo has only 16 bits for that, and
// a container may show its own count in loadavg.
func allThreads() (n int64) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	load, _ := os.ReadFile("/proc/loadavg")
	var skip float64
	_, _ = fmt.Sscanf(string(load), "%f %f %f %d/%d", &skip, &skip, &skip, new(int), &n)
	return max(n, int64(info.Procs))
}

func (b *linuxBox) launchPlan(j *job, req *driver.Request) *plan.Plan {
	p := j.link.plan.Next()
	if req.Stdin != nil {
		p.Call(unix.SYS_DUP3, j.stdin, 0, 0) // otherwise it stays /dev/null
	}
	dir := req.Dir
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(b.workspace, dir)
	}
	p.Step(stepDir)
	p.Call(unix.SYS_CHDIR, dir)
	setLimit(p, b.processLimit())
	env := mergeEnv(b.env, b.common.baseEnv, req.Env)
	paths := candidates(req.Args[0], env)
	if b.common.self {
		paths = []string{"/proc/self/exe"} // the launcher is a fork of that
	}
	p.Step(stepExec)
	p.Exec(paths, req.Args, env)
	return p
}

func (b *linuxBox) run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	j, err := b.take(ctx)
	if err != nil {
		return driver.Outcome{}, err
	}
	stderr := &tailWriter{w: req.Stderr}
	began := time.Now()
	stop := context.AfterFunc(ctx, j.kill)
	sendErr := j.link.resume(b.launchPlan(j, req))
	if sendErr != nil {
		j.kill()
	}
	req.Started()
	j.pipes.start(req.Stdin, req.Stdout, stderr)
	b.refill()

	exit, failed, err := b.wait(j, plan.Exited)
	canceled := !stop()
	empty := err != nil
	if !empty && (canceled || !b.session) {
		_, _, err = b.wait(j, plan.Empty)
		empty = true
	}
	if errors.Is(err, errGone) && b.session {
		b.watchdog.remove(j)
		b.killStrays()
	}
	out, outOfMemory := j.outcome(exit)
	j.pipes.finish()
	b.release(j, empty)

	switch v := j.verdict.Load(); {
	case err != nil:
		return out, unavailable("lost track of the command: %w", err)
	case canceled:
		return out, ctx.Err()
	case sendErr != nil:
		return out, unavailable("start the command: %w", sendErr)
	case failed != nil && failed.step == stepDir:
		return out, badDir(req.Dir, failed.errno)
	case failed != nil && failed.step == stepExec:
		return b.common.notExecuted(stderr, req.Args[0], failed.errno), nil
	case failed != nil:
		return out, unavailable("start the command: %w", failed)
	case out.Reason == driver.Signal && b.super.abandoned.Err() != nil:
		return out, unavailable("the supervisor was killed, so the command was too")
	case v != nil && out.ExitCode != 0:
		out.Reason = v.reason
		_, _ = stderr.Write([]byte(v.note))
	case out.ExitCode != 0 && (outOfMemory || b.cgroup == nil && exit.MaxRSSKiB<<10 > max(b.common.Memory, rssFloor)):
		out.Reason = driver.Memory
	default:
		b.common.blameLimit(&out, func() bool { return b.diskFull() || b.common.hasFullFile(b.root, b.written, began) })
		b.common.hintHidden(stderr, out.ExitCode)
	}
	return out, nil
}

// rssFloor is above what a launcher holds, which counts towards its command's
// largest resident set.
const rssFloor = 32 << 20

// wait reads the job's reports up to one of the given kind.
func (b *linuxBox) wait(j *job, kind int64) (m message, failed *stepError, err error) {
	for err == nil && m.Kind != kind {
		if m, err = b.readAfterKill(j.link, j.keeper); err == nil && m.Kind == plan.Failed {
			failed = j.link.failure(m)
		}
	}
	return m, failed, err
}

func (j *job) outcome(exit message) (out driver.Outcome, outOfMemory bool) {
	out = ended(syscall.WaitStatus(exit.Status))
	if j.cgroup != nil {
		out.CPU, out.PeakMemory = j.cgroup.cpu(), j.cgroup.peak()
		outOfMemory = j.cgroup.outOfMemory()
	}
	if out.CPU == 0 {
		out.CPU = max(time.Duration(exit.CPUMicros)*time.Microsecond, time.Duration(j.cpu.Load()))
	}
	if out.PeakMemory == 0 {
		out.PeakMemory = max(exit.MaxRSSKiB<<10, j.peak.Load())
	}
	return out, outOfMemory
}

// release lets go of a job whose command has ended, once its tree is empty.
func (b *linuxBox) release(j *job, empty bool) {
	if !b.session {
		b.watchdog.remove(j)
		j.pipes.close()
		return
	}
	b.lingering.Go(func() {
		var discarding sync.WaitGroup
		var err error
		if !empty {
			discarding.Go(j.pipes.discardRest)
			_, _, err = b.wait(j, plan.Empty)
		}
		if open := b.watchdog.remove(j); open && errors.Is(err, errGone) {
			b.killStrays()
		}
		j.close()
		discarding.Wait()
		_ = j.cgroup.remove()
	})
}
