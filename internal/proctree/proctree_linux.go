// Package proctree reads and signals a tree of processes through a /proc.
package proctree

import (
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
)

// A Proc is an open /proc, which numbers processes as its namespace does.
type Proc int

// Open opens the /proc at path, relative to the directory dir.
func Open(dir int, path string) (Proc, error) {
	fd, err := unix.Openat(dir, path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Proc(fd), err
}

// Close closes p.
func (p Proc) Close() { _ = unix.Close(int(p)) }

// A Process is one process as it was when read.
type Process struct {
	PID     int
	Threads int64
	// CPU includes the children that it has reaped.
	CPU time.Duration
	// Resident counts shared and file pages in full, so it is an upper bound.
	Resident int64
	// Borrows says that it seems to be running in its parent's memory, between
	// vfork and exec. Only Tree sets it.
	Borrows bool

	parent  int
	virtual int64
	started string // tells it from a later process with the same id
}

func (p Proc) open(pid int, name string) int {
	fd, err := unix.Openat(int(p), strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	return fd
}

// read returns a file of a process, or nothing if that is gone.
func (p Proc) read(pid int, name string) string {
	fd := p.open(pid, name)
	if fd < 0 {
		return ""
	}
	defer unix.Close(fd)
	var text []byte
	var buf [2048]byte
	for {
		n, _ := unix.Read(fd, buf[:])
		if n <= 0 {
			return string(text)
		}
		text = append(text, buf[:n]...)
	}
}

func number(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}

// Read reports false if the process is gone.
func (p Proc) Read(pid int) (Process, bool) {
	stat := p.read(pid, "stat")
	// The name, in parentheses, may hold anything. Field 3 comes after it.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 22 {
		return Process{}, false
	}
	field := func(n int) int64 { return number(fields[n-3]) }
	const tick = 10 * time.Millisecond // USER_HZ is 100 everywhere
	proc := Process{
		PID: pid, Threads: field(20), parent: int(field(4)), virtual: field(23), started: fields[22-3],
		CPU:      time.Duration(field(14)+field(15)+field(16)+field(17)) * tick,
		Resident: field(24) * int64(unix.Getpagesize()),
	}
	if proc.Resident == 0 && proc.Threads > 1 {
		// The first thread has exited, and shows no memory.
		proc.Resident = sumKiB(p.readOfAnyThread(proc, "status", "VmRSS:"), "VmRSS:")
	}
	return proc, true
}

func (p Proc) threads(proc Process) []string {
	if proc.Threads <= 1 {
		return []string{strconv.Itoa(proc.PID)}
	}
	fd := p.open(proc.PID, "task")
	if fd < 0 {
		return nil
	}
	defer unix.Close(fd)
	return fstree.Names(fd)
}

func (p Proc) readOfAnyThread(proc Process, name, wanted string) string {
	for _, thread := range p.threads(proc) {
		if text := p.read(proc.PID, "task/"+thread+"/"+name); strings.Contains(text, wanted) {
			return text
		}
	}
	return ""
}

func sumKiB(text string, keys ...string) (bytes int64) {
	for line := range strings.Lines(text) {
		for _, key := range keys {
			if rest, ok := strings.CutPrefix(line, key); ok {
				bytes += number(strings.TrimSuffix(strings.TrimSpace(rest), " kB")) << 10
			}
		}
	}
	return bytes
}

// InUse returns the memory that a process holds and the kernel cannot drop. A
// page that it shares counts by its share, where the kernel will tell.
func (p Proc) InUse(proc Process) int64 {
	if rollup := p.readOfAnyThread(proc, "smaps_rollup", "Pss_Anon:"); rollup != "" {
		return sumKiB(rollup, "Pss_Anon:", "Pss_Shmem:", "SwapPss:")
	}
	return sumKiB(p.readOfAnyThread(proc, "status", "RssAnon:"), "RssAnon:", "RssShmem:", "VmSwap:")
}

// Children returns the ids of a process's children.
func (p Proc) Children(proc Process) []int {
	var children []int
	for _, thread := range p.threads(proc) {
		for id := range strings.FieldsSeq(p.read(proc.PID, "task/"+thread+"/children")) {
			children = append(children, int(number(id)))
		}
	}
	return children
}

// Tree returns the process pid, then its descendants, parents first. It does not
// enter those for which skip, if not nil, is true.
func (p Proc) Tree(pid int, skip func(pid int) bool) []Process {
	var tree []Process
	seen := map[int]Process{}
	for pending := []int{pid}; len(pending) > 0; pending = pending[1:] {
		if _, again := seen[pending[0]]; again || skip != nil && skip(pending[0]) {
			continue
		}
		if proc, ok := p.Read(pending[0]); ok {
			// After a true fork the two differ, as file pages are not carried over.
			parent := seen[proc.parent]
			proc.Borrows = proc.virtual == parent.virtual && proc.Resident == parent.Resident
			seen[proc.PID] = proc
			tree = append(tree, proc)
			pending = append(pending, p.Children(proc)...)
		}
	}
	return tree
}

// Signal signals a process, unless another has taken its id.
func (p Proc) Signal(proc Process, signal unix.Signal) {
	fd := p.open(proc.PID, ".")
	if fd < 0 {
		return
	}
	defer unix.Close(fd)
	if now, ok := p.Read(proc.PID); ok && now.started == proc.started {
		_ = unix.PidfdSendSignal(fd, signal, nil, 0)
	}
}
