//go:build linux && (amd64 || arm64)

// Package plan lets a forked process work without the Go runtime.
//
// A fork of a Go program has one thread and a runtime that believes in many, so
// it may not allocate, grow its stack or take a lock. Executing a fresh Go
// program instead would cost more than the whole sandbox. So the host writes
// down, in ordinary Go, the system calls that a fork is to make, and the fork
// only steps through that list.
//
// Each process has a control connection: a sequenced-packet socket to the host,
// on which it receives plans and sends [Report]s. The supervisor imports this
// package, so it may import only what the supervisor may.
package plan

import (
	"errors"
	"syscall"
	"unsafe"
)

// An encoded plan is a header, instructions, and the data that they point to,
// in 64-bit words.
const (
	headSize   = 0 // of the whole plan, in bytes
	headCount  = 1 // of instructions
	headClone  = 2 // the flags that its process is cloned with
	headWords  = 3
	inCode     = 0 // a system call's number, or an op
	inKinds    = 1 // two bits for each argument, then mayFail
	inResult   = 2 // the slot that takes the result
	inArgs     = 3
	inWords    = inArgs + 6
	mayFail    = 1 << 12
	slotCount  = 2048
	resultSlot = slotCount - 1 // for results that nothing reads
)

// The instructions that are not system calls.
const (
	opStore = 1<<16 + iota
	opRelocate
	opAttach
	opReady
	opStarted
	opReap
	opServe
	opAwait
	opExec
	opFail
	opEnd
)

// The limits of a plan.
const (
	// MaxFiles is the most descriptors that come with a plan.
	MaxFiles = 250
	// MaxLateFiles is the most descriptors that come with a plan for Await.
	MaxLateFiles = 3
	// MaxHanded is the most descriptors that come with a Ready report.
	MaxHanded = 130
	// MaxPacket is the size of the largest plan that starts a process.
	MaxPacket = 192 << 10
	// MaxSize is the size of the largest plan for Await, in packets.
	MaxSize = 8 << 20
)

type kind uint64

const (
	literal kind = iota
	pointer      // an offset into the plan's data
	slot         // a descriptor that came with the plan, or an earlier result
)

// An Arg is a value that a system call can take.
type Arg struct {
	kind  kind
	value uint64
}

// File is the i-th descriptor that came with the plan that started the process.
// File(0) is its control connection.
func File(i int) Arg { return Arg{slot, uint64(i)} }

// LateFile is the i-th descriptor that came with the plan that answered Await.
func LateFile(i int) Arg { return Arg{slot, uint64(MaxFiles + i)} }

// firstResult is the first slot that holds no descriptor from the host.
const firstResult = MaxFiles + MaxLateFiles

// Plus returns a pointer n bytes further on.
func (a Arg) Plus(n int) Arg { return Arg{a.kind, a.value + uint64(n)} }

// A Plan is a list of system calls. The first that fails ends the process with
// a Failed report.
type Plan struct {
	clone    uint64
	code     []uint64
	data     []byte
	steps    []string
	step     string
	lastSlot int
	free     []uint64 // slots whose descriptors were closed
	handed   []string // the names of the descriptors for the host
	unsent   []Arg    // those of them that wait for Ready
}

// New returns a plan for a process that is cloned with the given flags.
func New(cloneFlags uint64) *Plan {
	p := &Plan{clone: cloneFlags, lastSlot: firstResult - 1}
	if cloneFlags != 0 {
		p.Reserve(128) // as for a usual sandbox with namespaces
	}
	return p
}

// Reserve makes room for a number of instructions, which spares growing step by step.
func (p *Plan) Reserve(instructions int) {
	const usualData = 32 // bytes for each
	p.code = append(make([]uint64, 0, instructions*inWords), p.code...)
	p.steps = append(make([]string, 0, instructions), p.steps...)
	p.data = append(make([]byte, 0, instructions*usualData), p.data...)
}

// Step names what the instructions that follow are for.
func (p *Plan) Step(name string) { p.step = name }

// StepOf returns the name of the step that a Failed report is about.
func (p *Plan) StepOf(r Report) string {
	if r.Index < 0 || r.Index >= int64(len(p.steps)) {
		return CloneStep
	}
	return p.steps[r.Index]
}

// CloneStep is the step before a plan's first.
const CloneStep = "start a process"

// Call adds a system call. An argument is an integer, an Arg, or a string or
// []byte, which is passed as a pointer to a copy that ends in NUL.
func (p *Plan) Call(number uintptr, args ...any) { p.add(uint64(number), 0, resultSlot, args) }

// Try is like Call, but a failure is passed over.
func (p *Plan) Try(number uintptr, args ...any) { p.add(uint64(number), mayFail, resultSlot, args) }

// Get is like Call and returns the result, for later calls.
func (p *Plan) Get(number uintptr, args ...any) Arg { return p.get(number, 0, args) }

// TryGet is like Get, but a failure gives -1.
func (p *Plan) TryGet(number uintptr, args ...any) Arg { return p.get(number, mayFail, args) }

func (p *Plan) get(number uintptr, flags uint64, args []any) Arg {
	var result uint64
	if n := len(p.free); n > 0 {
		result, p.free = p.free[n-1], p.free[:n-1]
	} else {
		p.lastSlot++
		result = uint64(p.lastSlot)
	}
	p.add(uint64(number), flags, result, args)
	return Arg{slot, result}
}

// Close closes a descriptor, which must not be used afterwards.
func (p *Plan) Close(fd Arg) {
	p.Call(syscall.SYS_CLOSE, fd)
	if fd.value >= firstResult {
		p.free = append(p.free, fd.value)
	}
}

// Struct returns a pointer to a copy of v, which holds no Go pointers.
func Struct[T any](p *Plan, v T) Arg {
	return p.arg(unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v)))
}

// Store writes value as 64 bits at the pointer dst, for structures that hold a
// pointer or a descriptor.
func (p *Plan) Store(dst Arg, value any) { p.add(opStore, 0, resultSlot, []any{dst, value}) }

// Hand marks a descriptor for the host, which gets it under name with the Ready
// report. Until then, the plan may still use it.
func (p *Plan) Hand(name string, fd Arg) {
	p.handed, p.unsent = append(p.handed, name), append(p.unsent, fd)
}

// Handed returns the names of the descriptors that come with the Ready report.
func (p *Plan) Handed() []string { return p.handed }

// Ready sends a Ready report with the descriptors given to Hand, and closes those.
func (p *Plan) Ready() {
	for i, fd := range p.unsent {
		p.add(opAttach, 0, resultSlot, []any{fd, i})
	}
	p.add(opReady, 0, resultSlot, []any{len(p.unsent)})
	for _, fd := range p.unsent {
		p.Close(fd)
	}
	p.unsent = nil
}

// Started sends a Started report, which tells the host the time.
func (p *Plan) Started() { p.add(opStarted, 0, resultSlot, nil) }

// The options of Reap.
const (
	// Linger lets the tree live on after the child has ended.
	Linger = 1 << iota
	// ShareMemory spares the copying of the reaper's memory. It is only for a child
	// that is confined as the reaper is, and forks nothing before it executes.
	ShareMemory
)

// Reap forks. The child goes on with the plan. The parent becomes its reaper,
// which adopts the orphans of its tree, sends Exited when the child ends, and
// sends Empty when the whole tree has. The reaper kills the tree when the host
// shuts the connection and, without Linger, when the child ends.
func (p *Plan) Reap(options int) { p.add(opReap, 0, resultSlot, []any{options}) }

// The options of Serve.
const (
	// InTurn waits for the end of each process that it starts, and then sends Empty.
	InTurn = 1 << iota
	// EndChildren kills those that are left at the end, waits for them, and sends Empty.
	// A PID 1 always does so, to all of its namespace.
	EndChildren
)

// Serve makes the process start another for each plan that arrives on its
// connection, until the host shuts that.
func (p *Plan) Serve(options int) { p.add(opServe, 0, resultSlot, []any{options}) }

// Await reads another plan from the connection and goes on with that. Files and
// results keep their values.
func (p *Plan) Await() { p.add(opAwait, 0, resultSlot, nil) }

// Next returns an empty plan to answer p's Await with.
func (p *Plan) Next() *Plan { return &Plan{lastSlot: p.lastSlot} }

// Exec executes the first of the paths that can be, as execvp does: a file in no
// known format is given to /bin/sh.
func (p *Plan) Exec(paths, args, env []string) {
	// A spare entry before the arguments makes room for the shell.
	argv := p.table(append([]string{"/bin/sh"}, args...))
	p.add(opExec, 0, resultSlot, []any{p.table(paths), argv, p.table(env)})
}

// table returns a pointer to an array of C strings that ends in NULL.
func (p *Plan) table(list []string) Arg {
	offsets := make([]byte, 0, 8*len(list)+8)
	for _, s := range list {
		offsets = appendWord(offsets, p.arg(s).value)
	}
	table := p.arg(appendWord(offsets, 0))
	p.add(opRelocate, 0, resultSlot, []any{table, len(list)})
	return table
}

func (p *Plan) add(code, kinds, result uint64, args []any) {
	in := [inWords]uint64{inCode: code, inResult: result}
	for i, v := range args {
		a := p.arg(v)
		kinds |= uint64(a.kind) << (2 * i)
		in[inArgs+i] = a.value
	}
	in[inKinds] = kinds
	p.code = append(p.code, in[:]...)
	p.steps = append(p.steps, p.step)
}

func (p *Plan) arg(v any) Arg {
	at := uint64(len(p.data))
	switch v := v.(type) {
	case Arg:
		return v
	case int:
		return Arg{literal, uint64(v)}
	case uint64:
		return Arg{literal, v}
	case string:
		p.data = append(p.data, v...)
	case []byte:
		p.data = append(p.data, v...)
	default:
		panic("plan: an argument is not an int, a uint64, an Arg, a string or a []byte")
	}
	p.data = append(p.data, make([]byte, 8-len(p.data)%8)...)
	return Arg{pointer, at}
}

// Loader returns a small plan whose process is cloned as p's would be, and then
// awaits p. It starts a plan that is larger than MaxPacket.
func (p *Plan) Loader() *Plan {
	loader := New(p.clone)
	loader.Await()
	return loader
}

// ErrTooLarge means that a plan passes MaxSize, or holds more descriptors open
// at once than a process has slots for.
var ErrTooLarge = errors.New("the plan is too large")

// Encode returns the plan as it is sent.
func (p *Plan) Encode() ([]byte, error) {
	size := 8*(headWords+len(p.code)) + len(p.data)
	if size > MaxSize || p.lastSlot >= resultSlot || len(p.handed) > MaxHanded {
		return nil, ErrTooLarge
	}
	b := make([]byte, 0, size)
	for _, words := range [][]uint64{{uint64(size), uint64(len(p.steps)), p.clone}, p.code} {
		for _, word := range words {
			b = appendWord(b, word)
		}
	}
	return append(b, p.data...), nil
}

func appendWord(b []byte, word uint64) []byte {
	return append(b, (*[8]byte)(unsafe.Pointer(&word))[:]...)
}

func wordAt(b []byte, i uint64) (word uint64) {
	copy((*[8]byte)(unsafe.Pointer(&word))[:], b[8*i:8*i+8])
	return word
}

// Valid reports whether b is a plan whose instructions stay within its data and
// the slots.
func Valid(b []byte) bool {
	if len(b) < 8*headWords || len(b) > MaxSize {
		return false
	}
	word := func(i uint64) uint64 { return wordAt(b, i) }
	size, count := uint64(len(b)), word(headCount)
	if word(headSize) != size || count > (size/8-headWords)/inWords || word(headClone)&^namespaces != 0 {
		return false
	}
	limits := [4]uint64{pointer: size - 8*(headWords+count*inWords), slot: slotCount}
	for in := uint64(headWords); count > 0; in, count = in+inWords, count-1 {
		if word(in+inCode) >= opEnd || word(in+inResult) >= slotCount {
			return false
		}
		for i := range uint64(inWords - inArgs) {
			if k := kind(word(in+inKinds) >> (2 * i) & 3); k != literal && word(in+inArgs+i) >= limits[k] {
				return false
			}
		}
	}
	return true
}

const namespaces = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC |
	syscall.CLONE_NEWUTS | syscall.CLONE_NEWNET | syscall.CLONE_NEWCGROUP
