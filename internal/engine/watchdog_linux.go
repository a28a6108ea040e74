//go:build linux && (amd64 || arm64)

package engine

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/proctree"
)

// How often the watchdog looks: more often as memory nears its limit.
const (
	shortestTick = 10 * time.Millisecond
	longestTick  = 50 * time.Millisecond
	diskTick     = 100 * time.Millisecond
	// fastestGrowth is the bytes a second that a hog is assumed to touch.
	fastestGrowth = 8 << 30
)

// A watchdog enforces on a sandbox's whole tree the limits that the kernel keeps
// for single processes only. It runs only while there are jobs.
type watchdog struct {
	box *linuxBox

	mu      sync.Mutex
	jobs    map[*job]struct{}
	timer   *time.Timer // nil while idle
	closing bool

	looking  sync.Mutex // held during a look; guards the rest
	stopped  bool
	nextDisk time.Time
	lastDisk int64
}

func (w *watchdog) add(j *job) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.jobs == nil {
		w.jobs = map[*job]struct{}{}
	}
	if w.jobs[j] = struct{}{}; w.timer == nil {
		w.timer = time.AfterFunc(shortestTick, w.tick)
	}
}

// remove reports whether the sandbox is still open.
func (w *watchdog) remove(j *job) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.jobs, j)
	if len(w.jobs) == 0 && w.timer != nil && w.timer.Stop() {
		w.timer = nil
	}
	return !w.closing
}

func (w *watchdog) snapshot() []*job {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.jobs))
}

// knows reports whether pid is a job's keeper.
func (w *watchdog) knows(pid int) bool {
	return slices.ContainsFunc(w.snapshot(), func(j *job) bool { return j.keeper == pid })
}

// closeJobs wakes whatever still waits for a job of a session that has ended.
func (w *watchdog) closeJobs() {
	w.mu.Lock()
	w.closing = true
	w.mu.Unlock()
	for _, j := range w.snapshot() {
		j.close()
	}
}

// stop returns once no look is using the sandbox's descriptors.
func (w *watchdog) stop() {
	w.looking.Lock()
	defer w.looking.Unlock()
	w.stopped = true
}

func (w *watchdog) tick() {
	w.looking.Lock()
	defer w.looking.Unlock()
	if w.stopped {
		return
	}
	began := time.Now()
	wait := w.look(w.snapshot())
	// A large tree must not cost the host more than a fraction of a core.
	wait = max(wait, min(4*time.Since(began), longestTick))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer = nil; len(w.jobs) > 0 {
		w.timer = time.AfterFunc(wait, w.tick)
	}
}

// A sample is one job's processes, without its keeper.
type sample struct {
	job             *job
	procs           []proctree.Process
	memory, threads int64
}

func condemn(j *job, reason driver.Reason, note string) {
	j.verdict.CompareAndSwap(nil, &verdict{reason, note})
	j.kill()
}

// look checks every limit and returns how long the next look can wait.
func (w *watchdog) look(jobs []*job) time.Duration {
	b, c := w.box, w.box.common
	proc, err := b.proc()
	if err != nil || len(jobs) == 0 {
		return shortestTick
	}
	samples, memory, threads := w.measureAll(proc, jobs)
	if b.cgroup == nil && (memory > c.Memory || threads > c.Processes) {
		// A look is not atomic: it can count pages twice as they change hands.
		samples, memory, threads = w.measureAll(proc, jobs)
	}
	w.checkDisk(jobs)
	if b.cgroup != nil {
		return longestTick
	}
	// In a session the limits are shared, and the command that has most pays.
	if memory > c.Memory {
		condemn(slices.MaxFunc(samples, func(a, b sample) int { return int(a.memory - b.memory) }).job, driver.Memory, "")
	}
	if threads > c.Processes && !c.ownCount {
		note := fmt.Sprintf("sandbox: killed for passing the limit of %d processes and threads\n", c.Processes)
		condemn(slices.MaxFunc(samples, func(a, b sample) int { return int(a.threads - b.threads) }).job, driver.Signal, note)
	}
	wait := longestTick
	if headroom := c.Memory - memory; headroom < fastestGrowth {
		wait = min(wait, time.Duration(headroom/(fastestGrowth/1000))*time.Millisecond)
	}
	if !c.ownCount {
		wait = min(wait, 2*shortestTick)
	}
	return max(wait, shortestTick)
}

// measureAll samples the jobs that are not being killed already, and sums them.
func (w *watchdog) measureAll(proc proctree.Proc, jobs []*job) (samples []sample, memory, threads int64) {
	for _, j := range jobs {
		if j.verdict.Load() == nil {
			s := w.measure(proc, j, len(jobs) > 1)
			samples, memory, threads = append(samples, s), memory+s.memory, threads+s.threads
		}
	}
	return samples, memory, threads
}

// measure samples one job and applies its CPU limits.
func (w *watchdog) measure(proc proctree.Proc, j *job, shared bool) sample {
	c := w.box.common
	s := sample{job: j}
	var cpu time.Duration
	for i, p := range proc.Tree(j.keeper, nil) {
		if cpu += p.CPU; i > 0 {
			s.procs, s.memory, s.threads = append(s.procs, p), s.memory+p.Resident, s.threads+p.Threads
		}
	}
	if j.cgroup != nil {
		cpu = j.cgroup.cpu()
	} else if s.memory > c.Memory/2 || shared && s.memory > c.Memory/16 || len(s.procs) > 1 && s.memory > j.peak.Load() {
		// Resident sets overlap. The true figure costs a walk of the page tables.
		s.memory = 0
		for _, p := range s.procs {
			if !p.Borrows {
				s.memory += proc.InUse(p)
			}
		}
	}
	j.peak.Store(max(j.peak.Load(), s.memory))
	j.cpu.Store(max(j.cpu.Load(), int64(cpu)))
	switch {
	case cpu >= c.CPUHard:
		condemn(j, driver.CPU, "")
	case cpu >= c.CPU && !j.warned:
		j.warned = true
		for _, p := range s.procs {
			proc.Signal(p, unix.SIGXCPU)
		}
	}
	return s
}

// checkDisk kills the jobs of a sandbox whose folder on the host is over its
// limit and growing. One that is only over may still run commands to clear it.
func (w *watchdog) checkDisk(jobs []*job) {
	b := w.box
	began := time.Now()
	if b.scratch == "" || b.common.Disk == unlimited || began.Before(w.nextDisk) {
		return
	}
	used := b.diskUse()
	if used > b.common.Disk && used > w.lastDisk {
		for _, j := range jobs {
			condemn(j, driver.FileSize, "")
		}
	}
	w.lastDisk, w.nextDisk = used, time.Now().Add(max(diskTick, 4*time.Since(began)))
}

// diskUse measures the folder on the host. Each entry counts as a block at least.
func (b *linuxBox) diskUse() (used int64) {
	_ = fstree.Walk(unix.AT_FDCWD, b.scratch, fstree.Visitor{Enter: func(_ int, _ string, st *fstree.Stat) error {
		used += max(st.Blocks*512/int64(max(st.Nlink, 1)), 4096)
		return nil
	}})
	return used
}

// diskFull reports whether the sandbox's own file system has no room left.
func (b *linuxBox) diskFull() bool {
	if b.scratch != "" || b.common.Disk == unlimited {
		return false
	}
	fd, err := unix.Openat(b.root, homeDir[1:], unix.O_PATH|unix.O_CLOEXEC, 0)
	defer closeFD(fd)
	var st unix.Statfs_t
	return err == nil && unix.Fstatfs(fd, &st) == nil && (st.Bavail == 0 || st.Ffree == 0)
}
