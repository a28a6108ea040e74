//go:build linux && (amd64 || arm64)

package plan

import (
	"syscall"
	"unsafe"
)

// serve forks for each plan that arrives, and does not return.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) serve() {
	conn, inTurn, endChildren := m.slots[0], m.args[0]&InTurn != 0, m.args[0]&EndChildren != 0
	m.forgetPlan()
	if !inTurn {
		m.handle(uintptr(syscall.SIGCHLD), sigIgnore) // children then reap themselves
	}
	for {
		m.prepareReceive()
		n := sys(syscall.SYS_RECVMSG, conn, uintptr(unsafe.Pointer(&m.message)), syscall.MSG_CMSG_CLOEXEC, 0)
		switch {
		case n == -int(syscall.EINTR):
		case n <= 0:
			if endChildren {
				m.handle(uintptr(syscall.SIGCHLD), sigDefault) // so that no child's id is reused before the kill
			}
			if endChildren || sys(syscall.SYS_GETPID, 0, 0, 0, 0) == 1 {
				m.reaper.killChildren()
				for sys(syscall.SYS_WAIT4, anyChild, 0, syscall.WALL, 0) != -int(syscall.ECHILD) {
					m.reaper.killChildren()
				}
				m.send(conn, Empty, 0)
			}
			exit(0)
		case !m.takeFiles():
			m.refuse(-int(syscall.EMFILE))
		case !inTurn:
			m.spawn(conn, childSignal)
		case m.spawn(conn, 0) > 0:
			// Only once it is reaped is a process no longer counted for its user.
			for sys(syscall.SYS_WAIT4, anyChild, 0, syscall.WALL, 0) == -int(syscall.EINTR) {
				continue
			}
			m.send(conn, Empty, 0)
		}
	}
}

// forgetPlan frees the memory of a plan that is over, which each fork would copy.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) forgetPlan() {
	sys(syscall.SYS_MADVISE, uintptr(unsafe.Pointer(&m.words)), MaxSize, syscall.MADV_DONTNEED, 0)
}

// await replaces the plan with the next one from the connection.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) await() {
	for i := range MaxLateFiles {
		m.slots[MaxFiles+i] = ^uintptr(0)
	}
	for have := uintptr(0); have == 0 || have < m.words[headSize]; {
		m.prepareMessage(unsafe.Add(unsafe.Pointer(&m.words), have), MaxSize-have, syscall.SizeofCmsghdr+4*MaxLateFiles)
		n := sys(syscall.SYS_RECVMSG, m.slots[0], uintptr(unsafe.Pointer(&m.message)), syscall.MSG_CMSG_CLOEXEC, 0)
		if n == -int(syscall.EINTR) {
			continue
		}
		if n <= 0 {
			exit(127)
		}
		have += uintptr(n)
		for i := uint64(0); m.message.controlLen > 0 && syscall.SizeofCmsghdr+4*i < m.control.Len; i++ {
			m.slots[MaxFiles+i] = uintptr(m.control.fds[i])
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
