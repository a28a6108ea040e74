//go:build linux && (amd64 || arm64)

package plan

import (
	"syscall"
	"unsafe"
)

// Everything below Start, and all of fork.go, mailbox.go, reaper.go and roles.go, runs
// after a fork. Such a function is nosplit, norace and nocheckptr, calls only its
// like, and keeps its buffers in the Machine, as the linker allows a chain of them 800
// bytes of stack. It stores no Go pointer, which would need a write barrier.

// A Machine is all the memory that the processes that run plans use, their stacks
// included. It lies outside the Go heap, so a fork need not copy that.
type Machine struct {
	// words is the plan. It comes first, so that it begins a page.
	words [MaxSize / 8]uintptr

	// A fork starts on the first stack, and a child that shares its reaper's memory
	// on the second.
	stacks [2][stackSize]byte
	birth  birth

	files uintptr // how many of the slots came with the plan
	next  uintptr // the index of the next instruction
	args  [inWords - inArgs]uintptr

	mailbox
	signals uint64
	oldMask uint64
	action  [4]uintptr // a sigaction, with the handler first

	// reaper is apart from the rest, which its child may be using.
	reaper reaper

	slots [slotCount]uintptr
}

// What package syscall lacks.
const (
	setMask          = 2
	clockMonotonic   = 1
	pollIn, pollShut = 0x1, 0x2000
	// SetSubreaper is the prctl that makes a process adopt its tree's orphans.
	SetSubreaper = 36
)

// theMachine is where a new process finds its machine.
var theMachine *Machine

// NewMachine returns the machine of a server that is written in Go. A program may
// have only one.
func NewMachine() (*Machine, error) {
	mem, err := syscall.Mmap(-1, 0, int(unsafe.Sizeof(Machine{})), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	// A huge page would have to be copied at a fork's first write.
	_ = syscall.Madvise(mem, syscall.MADV_NOHUGEPAGE)
	m := (*Machine)(unsafe.Pointer(&mem[0]))
	copy(m.reaper.children[:], "/proc/thread-self/children")
	theMachine = m
	return m, nil
}

// Receive waits for a plan on the socket conn. It reports false once the host
// has shut that.
func (m *Machine) Receive(conn int) bool {
	for {
		m.prepareReceive()
		n, _, errno := syscall.Syscall(syscall.SYS_RECVMSG, uintptr(conn), uintptr(unsafe.Pointer(&m.message)), syscall.MSG_CMSG_CLOEXEC)
		if errno == syscall.EINTR {
			continue
		}
		if errno != 0 || n == 0 {
			return false
		}
		if m.takeFiles() && Valid(unsafe.Slice((*byte)(unsafe.Pointer(&m.words)), n)) {
			return true
		}
		m.refuse(-int(syscall.EINVAL))
	}
}

// Load is like Receive, for a plan of the caller's own. control is the descriptor that
// its process gets as File(0).
func (m *Machine) Load(p *Plan, control int) error {
	encoded, err := p.Encode()
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&m.words)), MaxSize), encoded)
	m.files, m.slots[0] = 1, uintptr(control)
	return err
}

// Start forks a process, which closes conn and runs the plan just received. It
// returns the process's id, or a negative number after telling the host why
// there is none. The calling goroutine must be locked to its thread.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) Start(conn int) int {
	// The runtime's signal handlers must not run in the child.
	m.signals = allSignals
	sys(syscall.SYS_RT_SIGPROCMASK, setMask, uintptr(unsafe.Pointer(&m.signals)), uintptr(unsafe.Pointer(&m.oldMask)), 8)
	pid := m.spawn(uintptr(conn), allSignals)
	sys(syscall.SYS_RT_SIGPROCMASK, setMask, uintptr(unsafe.Pointer(&m.oldMask)), 0, 8)
	return pid
}

// sys and sys6 make a system call, and return a failure as a negative errno. They
// are assembly because syscall.RawSyscall6 takes half of the stack allowed in a
// build for a debugger, which would then not link.
func sys(number, a, b, c, d uintptr) int

//go:noescape
func sys6(number uintptr, args *[6]uintptr) int

// run steps through the plan and does not return.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) run() {
	for m.next < m.words[headCount] {
		in := headWords + m.next*inWords
		m.next++
		m.load(in)
		r := 0
		switch m.words[in+inCode] {
		case opStore:
			*m.word(m.args[0]) = m.args[1]
		case opRelocate:
			for ; m.args[1] > 0; m.args[0], m.args[1] = m.args[0]+8, m.args[1]-1 {
				*m.word(m.args[0]) += m.data()
			}
		case opAttach:
			m.control.fds[m.args[1]%MaxHanded] = int32(m.args[0])
		case opReady:
			r = m.ready()
		case opStarted:
			m.noteTime()
			r = m.send(m.slots[0], Started, 0)
		case opFail:
			r = -int(m.args[0])
		case opReap:
			r = m.reap()
		case opServe:
			m.serve()
		case opAwait:
			m.await()
			continue
		case opExec:
			r = m.exec()
		default:
			r = sys6(m.words[in+inCode], &m.args)
		}
		if r < 0 && m.words[in+inKinds]&mayFail == 0 {
			m.fail(int(m.next)-1, r)
			break
		}
		m.slots[m.words[in+inResult]] = uintptr(max(r, -1))
	}
	exit(127)
}

// load works out the arguments of the instruction at in.
//
//go:nosplit
//go:norace
func (m *Machine) load(in uintptr) {
	for i := range uintptr(len(m.args)) {
		m.args[i] = m.words[in+inArgs+i]
		switch kind(m.words[in+inKinds] >> (2 * i) & 3) {
		case pointer:
			m.args[i] += m.data()
		case slot:
			m.args[i] = m.slots[m.args[i]]
		}
	}
}

// data returns the address of the plan's data.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) data() uintptr {
	return uintptr(unsafe.Pointer(&m.words)) + 8*(headWords+m.words[headCount]*inWords)
}

// word returns the word at an address within the machine.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) word(address uintptr) *uintptr {
	return (*uintptr)(unsafe.Add(unsafe.Pointer(m), address-uintptr(unsafe.Pointer(m))))
}

//go:nosplit
//go:norace
func exit(code uintptr) {
	for {
		sys(syscall.SYS_EXIT_GROUP, code, 0, 0, 0)
	}
}

const sigDefault, sigIgnore = 0, 1

//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) handle(signal, handler uintptr) {
	m.action[0] = handler
	sys(syscall.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&m.action)), 0, 8)
}

//go:nosplit
//go:norace
//go:nocheckptr
func (m *Machine) prepareReceive() {
	m.prepareMessage(unsafe.Pointer(&m.words), MaxPacket, unsafe.Sizeof(m.control))
}

// takeFiles puts the descriptors just received in the first slots, and reports
// whether the message is whole.
//
//go:nosplit
//go:norace
func (m *Machine) takeFiles() bool {
	m.files = 0
	if m.message.controlLen > 0 {
		m.files = uintptr(m.control.Len-syscall.SizeofCmsghdr) / 4
	}
	for i := range m.files {
		m.slots[i] = uintptr(m.control.fds[i])
	}
	return m.files > 0 && m.message.flags&(syscall.MSG_TRUNC|syscall.MSG_CTRUNC) == 0
}

//go:nosplit
//go:norace
func (m *Machine) closeFiles(from uintptr) {
	for ; from < m.files; from++ {
		sys(syscall.SYS_CLOSE, m.slots[from], 0, 0, 0)
	}
}

//go:nosplit
//go:norace
func (m *Machine) ready() int {
	m.report.PID = int64(sys(syscall.SYS_GETPID, 0, 0, 0, 0))
	m.report.Parent = int64(sys(syscall.SYS_GETPPID, 0, 0, 0, 0))
	return m.send(m.slots[0], Ready, m.args[0])
}

//go:nosplit
//go:norace
func (m *Machine) fail(index, result int) {
	m.report.Index, m.report.Errno = int64(index), int64(-result)
	m.send(m.slots[0], Failed, 0)
}

// refuse tells whoever sent the plan just received that it will not run.
//
//go:nosplit
//go:norace
func (m *Machine) refuse(result int) {
	if m.files > 0 {
		m.fail(-1, result)
	}
	m.closeFiles(0)
}
