//go:build linux && (amd64 || arm64)

// Package plan lets a forked process work without the Go runtime.
//
// A fork of a Go program has one thread and a runtime that believes in many, so
// it may not allocate, grow its stack or take a lock. Executing a fresh Go
// program instead would cost more than the whole sandbox. So the host writes
// down, in ordinary Go, the system calls that a fork is to make, and the fork
// only steps through that list.
//
// Each process has a link: a sequenced-packet socket to the host, on which it
// sends [Report]s. The supervisor imports this package, which limits its
// imports.
package plan

import (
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
	slotCount  = 1024
	resultSlot = slotCount - 1 // for results that nothing reads
)

// The instructions that are not system calls.
const (
	opStore = 1<<16 + iota
	opRelocate
	opReady
	opKeep
	opServe
	opAwait
	opExec
	opEnd
)

// The limits of a plan.
const (
	// MaxFiles is the most descriptors that come with a plan.
	MaxFiles = 250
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
// File(0) is its link.
func File(i int) Arg { return Arg{slot, uint64(i)} }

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
}

// New returns a plan for a process that is cloned with the given flags.
func New(cloneFlags uint64) *Plan { return &Plan{clone: cloneFlags, lastSlot: MaxFiles} }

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
	p.lastSlot++
	p.add(uint64(number), flags, uint64(p.lastSlot), args)
	return Arg{slot, uint64(p.lastSlot)}
}

// Struct returns a pointer to a copy of v, which holds no Go pointers.
func Struct[T any](p *Plan, v T) Arg {
	return p.arg(unsafe.Slice((*byte)(unsafe.Pointer(&v)), unsafe.Sizeof(v)))
}

// Store writes value as 64 bits at the pointer dst, for structures that hold a
// pointer or a descriptor.
func (p *Plan) Store(dst Arg, value any) { p.add(opStore, 0, resultSlot, []any{dst, value}) }

// Ready sends a Ready report, and with it the descriptor file unless that is -1.
func (p *Plan) Ready(file any) { p.add(opReady, 0, resultSlot, []any{file}) }

// Keep forks. The child goes on with the plan. The parent becomes its keeper,
// which adopts the orphans of its tree, sends Exited when the child ends, and
// sends Empty when the whole tree has. The keeper kills the tree when the host
// shuts the link and, unless linger is set, when the child ends.
func (p *Plan) Keep(linger bool) {
	flag := 0
	if linger {
		flag = 1
	}
	p.add(opKeep, 0, resultSlot, []any{flag})
}

// Serve makes the process start another for each plan that arrives on its link,
// until the host shuts the link. If it is PID 1, it then kills its namespace and
// sends Empty.
func (p *Plan) Serve() { p.add(opServe, 0, resultSlot, nil) }

// Await reads another plan from the link and goes on with that. Files and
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

// Encode returns the plan as it is sent.
func (p *Plan) Encode() []byte {
	size := 8*(headWords+len(p.code)) + len(p.data)
	b := make([]byte, 0, size)
	for _, words := range [][]uint64{{uint64(size), uint64(len(p.steps)), p.clone}, p.code} {
		for _, word := range words {
			b = appendWord(b, word)
		}
	}
	return append(b, p.data...)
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
