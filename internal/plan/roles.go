//go:build linux && (amd64 || arm64)

package plan

import (
	"syscall"
	"unsafe"
)

// These functions run after a fork, under the rules in machine.go.

// spawn forks for the plan just received. It returns 0 in the child.
//
//go:nosplit
//go:norace
func (m *Machine) spawn(link uintptr) int {
	pid := sys(syscall.SYS_CLONE, m.words[headClone]|uintptr(syscall.SIGCHLD), 0, 0, 0)
	switch {
	case pid < 0:
		m.refuse(pid)
	case pid > 0:
		m.closeFiles(0)
	default:
		sys(syscall.SYS_CLOSE, link, 0, 0, 0)
		m.next = 0
	}
	return pid
}

// serve returns only in a child, with that child's plan in place.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) serve() {
	link := m.slots[0]
	m.handle(uintptr(syscall.SIGCHLD), sigIgnore) // children then reap themselves
	for {
		m.prepareReceive()
		n := sys(syscall.SYS_RECVMSG, link, uintptr(unsafe.Pointer(&m.message)), syscall.MSG_CMSG_CLOEXEC, 0)
		switch {
		case n == -int(syscall.EINTR):
		case n <= 0:
			if sys(syscall.SYS_GETPID, 0, 0, 0, 0) == 1 {
				m.killChildren()
				for sys(syscall.SYS_WAIT4, anyChild, 0, syscall.WALL, 0) != -int(syscall.ECHILD) {
					m.killChildren()
				}
				m.slots[0] = link
				m.send(Empty, -1)
			}
			exit(0)
		case !m.takeFiles():
			m.refuse(-int(syscall.EMFILE))
		case m.spawn(link) == 0:
			m.handle(uintptr(syscall.SIGCHLD), sigDefault)
			return
		}
	}
}

// await replaces the plan with the next one from the link.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) await() {
	for have := uintptr(0); have == 0 || have < m.words[headSize]; {
		n := sys(syscall.SYS_READ, m.slots[0], uintptr(unsafe.Pointer(&m.words))+have, MaxSize-have, 0)
		if n > 0 {
			have += uintptr(n)
		} else if n != -int(syscall.EINTR) {
			exit(127)
		}
	}
	m.next = 0
}

// exec returns only if nothing could be executed.
//
//go:nosplit
//go:norace
func (m *Machine) exec() int {
	result := -int(syscall.ENOENT)
	for at := m.args[0]; *m.word(at) != 0; at += 8 {
		r := sys(syscall.SYS_EXECVE, *m.word(at), m.args[1]+8, m.args[2], 0)
		if r == -int(syscall.ENOEXEC) {
			*m.word(m.args[1] + 8) = *m.word(at)
			sys(syscall.SYS_EXECVE, *m.word(m.args[1]), m.args[1], m.args[2], 0)
			return r
		}
		// A folder that cannot be searched does not make a program exist.
		if r != -int(syscall.ENOENT) && sys(syscall.SYS_FACCESSAT, workingDir, *m.word(at), syscall.F_OK, 0) == 0 {
			result = r
		}
	}
	return result
}

const (
	anyChild   = ^uintptr(0)
	workingDir = ^uintptr(99) // -100
)

// keep returns only in the child, or if there is none.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) keep() int {
	m.signals = 1 << (syscall.SIGCHLD - 1)
	signals := sys(syscall.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&m.signals)), 8, syscall.O_CLOEXEC|syscall.O_NONBLOCK)
	if signals < 0 {
		return signals
	}
	child := sys(syscall.SYS_PRCTL, SetSubreaper, 1, 0, 0)
	if child == 0 {
		child = sys(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0)
	}
	if child <= 0 {
		sys(syscall.SYS_CLOSE, uintptr(signals), 0, 0, 0)
		return child
	}
	m.closeFiles(1)
	m.polled[0].fd, m.polled[0].events = int32(m.slots[0]), pollShut
	m.polled[1].fd, m.polled[1].events = int32(signals), pollIn

	linger, exited, reported := m.args[0] == 1, false, false
	for killing := false; ; {
		flags := uintptr(syscall.WALL | syscall.WNOHANG)
		if killing {
			m.killChildren()
			flags = syscall.WALL
		}
		pid := 0
		for {
			if pid = sys(syscall.SYS_WAIT4, anyChild, uintptr(unsafe.Pointer(&m.status)), flags, 0); pid <= 0 {
				break
			}
			if flags |= syscall.WNOHANG; pid == child && !exited {
				m.report.Status, exited = int64(m.status), true
			}
		}
		if pid == -int(syscall.ECHILD) {
			break
		}
		if killing = killing || exited && !linger; killing {
			continue
		}
		if exited && !reported {
			m.sendExited()
			reported = true
		}
		r := sys(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&m.polled)), 2, 0, 0)
		killing = m.polled[0].revents != 0 || r < 0 && r != -int(syscall.EINTR)
		sys(syscall.SYS_READ, uintptr(signals), uintptr(unsafe.Pointer(&m.scratch)), uintptr(len(m.scratch)), 0)
	}
	if !reported {
		m.sendExited()
	}
	m.send(Empty, -1)
	// The host may look at the sandbox's mounts until it closes the link, and
	// the work of taking them down then falls to this process.
	m.polled[0].events = 0
	sys(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&m.polled)), 1, 0, 0)
	exit(0)
	return 0
}

//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) sendExited() {
	sys(syscall.SYS_GETRUSAGE, ^uintptr(-syscall.RUSAGE_CHILDREN-1), uintptr(unsafe.Pointer(&m.usage)), 0, 0)
	m.report.CPUMicros = (m.usage.Utime.Sec+m.usage.Stime.Sec)*1e6 + m.usage.Utime.Usec + m.usage.Stime.Usec
	m.report.MaxRSSKiB = m.usage.Maxrss
	m.send(Exited, -1)
}

// killChildren kills every process of the namespace if this is its PID 1.
// Otherwise it kills the direct children and the groups that they lead; their
// orphans are the next round's children. A child's id cannot be reused before it
// is reaped, so no stranger is ever hit.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) killChildren() {
	if sys(syscall.SYS_GETPID, 0, 0, 0, 0) == 1 {
		sys(syscall.SYS_KILL, anyChild, uintptr(syscall.SIGKILL), 0, 0)
		return
	}
	list := sys(syscall.SYS_OPENAT, workingDir, uintptr(unsafe.Pointer(&m.children)), syscall.O_RDONLY, 0)
	if list < 0 {
		exit(1) // the orphans go to the next reaper, which the host has end them
	}
	pid := 0
	for {
		n := sys(syscall.SYS_READ, uintptr(list), uintptr(unsafe.Pointer(&m.scratch)), uintptr(len(m.scratch)), 0)
		if n <= 0 {
			break
		}
		for i := range n {
			if m.scratch[i] != ' ' {
				pid = 10*pid + int(m.scratch[i]-'0')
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
