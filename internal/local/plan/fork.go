//go:build linux && (amd64 || arm64)

package plan

import (
	"syscall"
	"unsafe"
)

// stackSize is more than the linker lets a chain of nosplit functions use. No signal
// handler runs after a fork.
const stackSize = 1536

// The sets of signals that a child may have to handle in the default way again.
const (
	allSignals  = ^uint64(0)
	childSignal = uint64(1) << (syscall.SIGCHLD - 1)
)

// A birth is what a new process does before it goes on with the plan.
type birth struct {
	parents uintptr // a descriptor to close
	signals uint64  // those to handle in the default way
}

// clone starts a process that calls first on the stack that ends at top. It returns
// only in the parent. Assembly that named a Go function would reach it through a
// wrapper, which calls the race detector; a function value has none.
//
//go:noescape
func clone(flags, top uintptr, first func()) int

// fork starts a process that goes on with the plan at m.next, and returns its id or
// a negative errno.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) fork(flags uintptr) int {
	stack := &m.stacks[0]
	if flags&syscall.CLONE_VM != 0 {
		stack = &m.stacks[1]
	}
	const margin = 16 // for what a call stores above the stack pointer
	return clone(flags|uintptr(syscall.SIGCHLD), uintptr(unsafe.Pointer(stack))+stackSize-margin, begin)
}

// begin is the first function of each new process.
//
//go:nosplit
//go:norace
func begin() {
	theMachine.leaveParent()
	theMachine.run()
}

//go:nosplit
//go:norace
func (m *Machine) leaveParent() {
	sys(syscall.SYS_CLOSE, m.birth.parents, 0, 0, 0)
	for bit := range uintptr(64) {
		if m.birth.signals>>bit&1 != 0 {
			m.handle(bit+1, sigDefault)
		}
	}
}

// spawn forks for the plan just received on conn, and returns the child's id.
//
//go:nosplit
//go:norace
func (m *Machine) spawn(conn uintptr, changedSignals uint64) int {
	m.next, m.birth.parents, m.birth.signals = 0, conn, changedSignals
	pid := m.fork(m.words[headClone])
	if pid < 0 {
		m.refuse(pid)
	} else {
		m.closeFiles(0)
	}
	return pid
}
