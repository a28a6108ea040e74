//go:build linux && (amd64 || arm64)

package plan

import (
	"syscall"
	"unsafe"
)

// A reaper is the memory of a process that waits for a child and its tree.
type reaper struct {
	mailbox
	conn     uintptr
	child    int // until that has ended
	status   int32
	polled   [2]pollFD
	usage    syscall.Rusage
	children [32]byte // the path of the list of a thread's children
	scratch  [4096]byte
}

type pollFD struct {
	fd              int32
	events, revents int16
}

// reap forks and makes the parent the reaper of the child's tree. It returns only if
// there is no child.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) reap() int {
	linger, flags := m.args[0]&Linger != 0, uintptr(0)
	if m.args[0]&ShareMemory != 0 {
		flags = syscall.CLONE_VM
	}
	m.signals = childSignal
	signals := sys(syscall.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&m.signals)), 8, syscall.O_CLOEXEC|syscall.O_NONBLOCK)
	if signals < 0 {
		return signals
	}
	child := sys(syscall.SYS_PRCTL, SetSubreaper, 1, 0, 0)
	if child == 0 {
		m.birth.parents, m.birth.signals = uintptr(signals), 0
		child = m.fork(flags)
	}
	if child < 0 {
		return child
	}
	// A child that shares this memory never changes the slots of the plan's files.
	m.closeFiles(1)
	m.reaper.conn, m.reaper.child, m.reaper.report.Flags = m.slots[0], child, 0
	m.reaper.watch(signals, linger)
	return 0
}

// watch reports the end of the child and then of its tree, and does not return.
// signals can be read when a process has ended.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (r *reaper) watch(signals int, linger bool) {
	r.polled[0].fd, r.polled[0].events, r.polled[0].revents = int32(r.conn), pollShut, 0
	r.polled[1].fd, r.polled[1].events = int32(signals), pollIn

	// Until there is a reason to kill, reap what ends by itself.
	reported := false
	for r.collect(syscall.WNOHANG) && r.polled[0].revents == 0 {
		if r.child == 0 && !linger {
			break
		}
		if r.child == 0 && !reported {
			r.report.Flags = Leftovers
			r.sendExited()
			reported = true
		}
		if n := sys(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&r.polled)), 2, 0, 0); n < 0 && n != -int(syscall.EINTR) {
			break
		}
		sys(syscall.SYS_READ, uintptr(signals), uintptr(unsafe.Pointer(&r.scratch)), uintptr(len(r.scratch)), 0)
	}
	if r.child != 0 {
		r.report.Flags = Killed
	}
	for left := r.collect(syscall.WNOHANG); left; left = r.collect(0) {
		r.killChildren()
	}
	if r.child != 0 {
		exit(1) // the child's status is lost, which must not read as a success
	}
	if !reported {
		r.sendExited()
	}
	r.send(r.conn, Empty, 0)
	// The host may look at the sandbox's mounts until it closes the connection,
	// and the work of taking them down then falls to this process.
	r.polled[0].events = 0
	sys(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&r.polled)), 1, 0, 0)
	exit(0)
}

// collect reaps the children that have ended, waiting for the first unless flags
// has WNOHANG. It reports whether any child is left. When it reaps r.child, it
// notes the status and the time, and clears that field.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (r *reaper) collect(flags uintptr) bool {
	for {
		pid := sys(syscall.SYS_WAIT4, anyChild, uintptr(unsafe.Pointer(&r.status)), flags|syscall.WALL, 0)
		if pid <= 0 {
			return pid == 0 || pid == -int(syscall.EINTR)
		}
		if pid == r.child {
			r.noteTime()
			r.report.Status, r.child = int64(r.status), 0
		}
		flags = syscall.WNOHANG
	}
}

//go:nosplit
//go:norace
//go:nocheckptr
func (r *reaper) sendExited() {
	if sys(syscall.SYS_GETRUSAGE, ^uintptr(-syscall.RUSAGE_CHILDREN-1), uintptr(unsafe.Pointer(&r.usage)), 0, 0) < 0 {
		exit(1) // without the usage, the host cannot tell whether a limit was passed
	}
	r.report.CPUMicros = (r.usage.Utime.Sec+r.usage.Stime.Sec)*1e6 + r.usage.Utime.Usec + r.usage.Stime.Usec
	r.report.MaxRSSKiB, r.report.Faults = r.usage.Maxrss, r.usage.Minflt+r.usage.Majflt
	r.send(r.conn, Exited, 0)
}

// killChildren kills every process of the namespace if this is its PID 1.
// Otherwise it kills the direct children and the groups that they lead; their
// orphans are the next round's children. A child's id cannot be reused before it
// is reaped, so no stranger is ever hit.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (r *reaper) killChildren() {
	if sys(syscall.SYS_GETPID, 0, 0, 0, 0) == 1 {
		sys(syscall.SYS_KILL, anyChild, uintptr(syscall.SIGKILL), 0, 0)
		return
	}
	list := sys(syscall.SYS_OPENAT, workingDir, uintptr(unsafe.Pointer(&r.children)), syscall.O_RDONLY, 0)
	if list < 0 {
		exit(1) // the orphans go to the next reaper, which the host has end them
	}
	pid := 0
	for {
		n := sys(syscall.SYS_READ, uintptr(list), uintptr(unsafe.Pointer(&r.scratch)), uintptr(len(r.scratch)), 0)
		if n <= 0 {
			break
		}
		for i := range n {
			if r.scratch[i] != ' ' {
				pid = 10*pid + int(r.scratch[i]-'0')
				continue
			}
			if pid > 1 {
				sys(syscall.SYS_KILL, uintptr(-pid), uintptr(syscall.SIGKILL), 0, 0)
				sys(syscall.SYS_KILL, uintptr(pid), uintptr(syscall.SIGKILL), 0, 0)
			}
			pid = 0
		}
	}
	sys(syscall.SYS_CLOSE, uintptr(list), 0, 0, 0)
}
