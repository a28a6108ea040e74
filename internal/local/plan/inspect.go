//go:build linux && (amd64 || arm64)

package plan

import "syscall"

// An Instruction is one entry of a plan, decoded for printing and for tests.
type Instruction struct {
	Step string
	// Op names an instruction that is not a system call. If it is empty, Number
	// is the system call's.
	Op      string
	Number  uintptr
	Args    [inWords - inArgs]Value
	MayFail bool
	// Result is the slot that takes the result, or -1.
	Result int
}

// A Value is an argument: a number, a slot's index, or a pointer into the data.
type Value struct {
	Number            uint64
	IsSlot, IsPointer bool
}

var opNames = [...]string{"store", "relocate", "attach", "ready", "started", "reap", "serve", "await", "exec", "fail"}

// Instructions returns the plan's instructions in order.
func (p *Plan) Instructions() []Instruction {
	list := make([]Instruction, len(p.steps))
	for i := range list {
		words := p.code[i*inWords:]
		in := Instruction{Step: p.steps[i], Number: uintptr(words[inCode]), MayFail: words[inKinds]&mayFail != 0, Result: int(words[inResult])}
		if in.Number >= opStore {
			in.Op = opNames[in.Number-opStore]
		}
		if in.Result == resultSlot {
			in.Result = -1
		}
		for n := range in.Args {
			k := kind(words[inKinds] >> (2 * n) & 3)
			in.Args[n] = Value{Number: words[inArgs+n], IsSlot: k == slot, IsPointer: k == pointer}
		}
		list[i] = in
	}
	return list
}

// CloneFlags returns the flags that the plan's process is cloned with.
func (p *Plan) CloneFlags() uint64 { return p.clone }

// Data returns the bytes that the plan's pointers are offsets into.
func (p *Plan) Data() []byte { return p.data }

// Clone returns a copy of p that Break can change, as a plan may be sent many times.
func (p *Plan) Clone() *Plan {
	c := *p
	c.code = append([]uint64(nil), p.code...)
	return &c
}

// Break makes the instruction at index fail with errno instead of running. Tests
// inject faults with it.
func (p *Plan) Break(index int, errno syscall.Errno) {
	words := p.code[index*inWords:]
	words[inCode], words[inArgs] = opFail, uint64(errno)
	words[inKinds] &= mayFail
}
