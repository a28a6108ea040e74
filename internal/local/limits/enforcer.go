//go:build linux && (amd64 || arm64)

package limits

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/proctree"
)

// An Enforcer holds the commands of one sandbox to its limits.
type Enforcer interface {
	// Add takes on a command that is about to start.
	Add(c *Command) error
	// Finish returns what is known of a command whose first process has ended.
	// The error says that a limit could not be held, so there is no verdict.
	// What the command left running is still held to the limits.
	// reaper is the report's sender, as the host numbers it.
	Finish(c *Command, exit plan.Report, reaper int) (Evidence, error)
	// Remove lets go of a command whose tree has ended.
	Remove(c *Command)
	// Close returns once the enforcer no longer uses the sandbox's descriptors.
	Close() error
}

// A Sandbox is what an enforcer needs to know of one.
type Sandbox struct {
	Limits  Limits
	Session bool
	// Proc returns the /proc that shows its processes.
	Proc func() (proctree.Proc, error)
	// OwnUser says that the kernel counts its processes apart from all others,
	// because it has a user id or a user namespace of its own.
	OwnUser bool
	// AsUser, if not nil, makes a call as its user, who is not the host's. Root in a
	// container may not trace that user's processes.
	AsUser func(func() error) error
	// Helpers is how many processes of ours are in that count during a one-off run.
	Helpers int64
	// Scratch is the host's folder whose size counts against Disk, if there is one.
	Scratch string
	// TmpfsUsed, if not nil, returns the bytes in the tmpfs that holds its folders.
	TmpfsUsed func() int64
	// Objects, if not nil, lists all of its memory that belongs to no process.
	Objects func() ([]Object, error)
}

// New returns an enforcer that uses a child of cgroups or, if that is nil, only
// watches /proc.
func New(s Sandbox, cgroups *Cgroups) (Enforcer, error) {
	w := &watchdog{sandbox: s}
	if cgroups == nil {
		return w, nil
	}
	return cgroups.newEnforcer(w)
}

// A Command is one command's tree of processes.
type Command struct {
	// Reaper is the id of the process above the tree, in the sandbox's /proc.
	Reaper int
	// Launcher is the id of the tree's first process, as the host numbers it, and
	// First is its id in the sandbox's /proc.
	Launcher, First int
	// Limits are the command's own, which are at most its sandbox's.
	Limits Limits
	// Kill starts the end of the tree, and does not wait for it.
	Kill func()

	// Add sets these two, for the launcher to apply.
	Rlimits    []Rlimit
	SmallPages bool

	cgroup       *cgroup // that holds this command alone, if any
	refusedForks int64   // the cgroup's count when the command started
	record       record  // guarded by the watchdog's looking
}

// CPUBackstop returns an rlimit that ends a runaway process if the host cannot, as
// when it is stopped. It lies far above l, since the kernel charges it by the clock
// tick, which on a busy machine can be off by half.
func (l Limits) CPUBackstop() Rlimit {
	seconds := Scale(wholeSeconds(l.CPUHard), 2, 1)
	return capped("cpu", unix.RLIMIT_CPU, seconds, seconds)
}

// kernelCounts reports whether RLIMIT_NPROC can hold the process limit exactly.
// In a session it cannot, as the count has a reaper for each running command.
func (s Sandbox) kernelCounts() bool { return s.OwnUser && !s.Session }

// processRlimit returns RLIMIT_NPROC for a command that starts now, beside others.
func (s Sandbox) processRlimit(c *Command, others int) Rlimit {
	var limit int64
	switch {
	case s.kernelCounts():
		limit = Scale(c.Limits.Processes, 1, s.Helpers)
	case s.OwnUser:
		// A backstop, with room for a reaper above each process.
		limit = Scale(s.Limits.Processes, 2, 2*int64(others)+64)
	default:
		// A backstop, with room for the user's other programs to grow.
		limit = Scale(s.Limits.Processes, 1, allThreads()+1024)
	}
	return capped("processes", unix.RLIMIT_NPROC, limit, limit)
}

// allThreads counts the machine's threads. sysinfo has only 16 bits for that, and
// a container may show its own count in loadavg, so it takes the larger.
func allThreads() (n int64) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	load, _ := os.ReadFile("/proc/loadavg")
	var skip float64
	_, _ = fmt.Sscanf(string(load), "%f %f %f %d/%d", &skip, &skip, &skip, new(int), &n)
	return max(n, int64(info.Procs))
}

// needsSmallPages reports whether to switch huge pages off. Under a small limit
// they would charge a program for much that it never touched, and a program can
// pass such a limit and end between two looks, which only its page faults show.
func needsSmallPages(memory int64) bool { return memory <= 1<<30 && canDisableHugePages() }

var canDisableHugePages = sync.OnceValue(func() bool {
	_, err := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	return err == nil
})

func exitCPU(exit plan.Report) time.Duration { return time.Duration(exit.CPUMicros) * time.Microsecond }
