package kubernetes

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/hint"
	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/internal/remote"
	"github.com/sandbox/sandbox/internal/remote/httpx"
	"github.com/sandbox/sandbox/internal/remote/posix"
)

//go:embed job.sh
var jobSource string

var jobScript = posix.Compact(jobSource)

// These are the processes of ours that the limit on processes has to allow for: the
// pod's pause process, the first process and its child; for each exec the loader, the
// supervisor's three shells and two cats; and the watchdog of processor time.
const (
	podProcesses      = 3
	execProcesses     = 6
	watchdogProcesses = 2
	relayThreads      = 6 // about, beyond the processes of an exec
)

// A job is a command in an exec, and what the pod's end means for it.
type job struct {
	*remote.ExecJob
	pod      *pod
	launch   *posix.Launch
	neverRan atomic.Bool
}

func (p *pod) newJob(launch *posix.Launch, _ remote.Kind) remote.Job {
	exec := func(ctx context.Context, proc posix.Process) (int, error) {
		return p.execUntil(ctx, proc, launch.Trailer.Done())
	}
	j := &job{ExecJob: remote.NewExecJob(exec, launch), pod: p, launch: launch}
	j.RunKillScript = p.runKillScript
	j.Hooks = "_most_tasks=\n" + jobScript()
	if limits := launch.Request().Limits; limits.Processes != 0 {
		ours := podProcesses + execProcesses*(p.execs.Load()+1)
		if limits.CPU != 0 {
			ours += watchdogProcesses
		}
		if cfg := &j.pod.cluster.cfg; len(cfg.AllowHosts)+len(cfg.Secrets) > 0 {
			ours += relayThreads
		}
		j.Hooks = fmt.Sprintf("_most_tasks=%d\n%s", min(limits.Processes, 1<<30)+ours, jobScript())
	}
	return j
}

// Run implements [remote.Job].
func (j *job) Run(ctx context.Context) (driver.Outcome, error) {
	outcome, err := j.ExecJob.Run(ctx)
	if err == nil || ctx.Err() != nil || errors.Is(err, driver.ErrInvalid) {
		return outcome, err
	}
	if _, ok := errors.AsType[notStarted](err); ok {
		j.neverRan.Store(true)
		return outcome, err
	}
	err = j.pod.explain(ctx, err)
	// With cgroup v2, a lack of memory kills the whole container.
	if j.launch.Started() && ranOutOfMemory(j.pod.state.Load()) {
		return driver.Outcome{ExitCode: remote.ExitKilled, Reason: driver.Memory}, nil
	}
	return outcome, err
}

// Kill implements [remote.Job]. If the kill script cannot run, as in a pod that has no
// memory left, it ends the whole pod, so that the command is dead either way.
func (j *job) Kill(ctx context.Context) error {
	if j.neverRan.Load() || j.ExecJob.Kill(ctx) == nil || j.neverRan.Load() {
		return nil
	}
	j.pod.end(unavailable("the pod %s was given up, because a command in it could not be killed otherwise", j.pod.name))
	return j.pod.destroy(ctx)
}

// runKillScript tries again, for a kubelet that is restarting or a pod that is full.
func (p *pod) runKillScript(ctx context.Context, script string) error {
	return httpx.Backoff{Attempts: 4, First: 200 * time.Millisecond, Max: time.Second}.Do(ctx, func() error {
		code, err := posix.WithTrailer(p.exec)(ctx, posix.Process{Args: []string{sh, "-c", script}, Stdout: io.Discard, Stderr: io.Discard})
		if err == nil && code != 0 {
			err = fmt.Errorf("exit code %d", code)
		}
		if err != nil && p.life.Err() == nil {
			return httpx.Again(err, 0)
		}
		return err
	})
}

func (p *pod) explainFileError(_ context.Context, err error) error {
	if disk := p.cluster.cfg.Disk; hint.SaysNoSpace([]byte(err.Error())) && disk != unlimited {
		return fmt.Errorf("%w; %s", err, hint.Disk(disk))
	}
	if p.life.Err() != nil {
		return context.Cause(p.life)
	}
	return err
}

var changedVolume = lazy.Regexp(`(?m)(^tar: \.: Cannot .*|'(\./)*\.'): Operation not permitted`)

// volumeHint explains why tar -x or cp -a could not set the mode or the times of the
// folder that it filled.
func volumeHint(stderr string) string {
	if !changedVolume().MatchString(stderr) {
		return ""
	}
	return "in a pod, root owns the workspace, HOME and /tmp themselves, so their modes and times cannot be set; unpack or copy into a subfolder"
}
