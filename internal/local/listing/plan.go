//go:build linux && (amd64 || arm64)

// Package listing prints plans, seccomp filters and Landlock rules for people to
// read. It decodes what would be sent to the kernel, not what a builder meant.
package listing

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/plan"
)

// signatures has a letter for each argument of the calls that plans make. See
// printer.argument for what they mean.
var signatures = map[uintptr]string{
	unix.SYS_OPENAT: "nsOo", unix.SYS_CLOSE: "n", unix.SYS_WRITE: "nsn", unix.SYS_DUP3: "nn", unix.SYS_CHDIR: "s",
	unix.SYS_MKDIRAT: "nso", unix.SYS_MKNODAT: "nso", unix.SYS_SYMLINKAT: "sns", unix.SYS_FCHMODAT: "nso", unix.SYS_FACCESSAT: "nsn",
	unix.SYS_MOUNT: "sssMs", unix.SYS_UMOUNT2: "sn", unix.SYS_PIVOT_ROOT: "ss", unix.SYS_OPEN_TREE: "nsA",
	unix.SYS_MOVE_MOUNT: "nsnsV", unix.SYS_MOUNT_SETATTR: "nsAT", unix.SYS_SETNS: "nC", unix.SYS_UMASK: "o", unix.SYS_SETSID: "",
	unix.SYS_PRCTL: "Pss", unix.SYS_PRLIMIT64: "nRL", unix.SYS_CAPSET: "-K", unix.SYS_SETGROUPS: "n",
	unix.SYS_SETRESUID: "nnn", unix.SYS_SETRESGID: "nnn", unix.SYS_KEYCTL: "nn", unix.SYS_SETHOSTNAME: "s",
	unix.SYS_SOCKET: "Fnn", unix.SYS_IOCTL: "nIs", unix.SYS_BIND: "nb", unix.SYS_LISTEN: "nn", unix.SYS_SETSOCKOPT: "nnn",
	unix.SYS_RT_SIGPROCMASK: "nb", unix.SYS_SECCOMP: "nS", unix.SYS_LANDLOCK_CREATE_RULESET: "H",
	unix.SYS_LANDLOCK_ADD_RULE: "n-G", unix.SYS_LANDLOCK_RESTRICT_SELF: "n",
}

var operations = map[string]string{
	"ready":   "report to the host that it is ready",
	"started": "tell the host the time",
	"reap":    "fork; the parent stays as the reaper, and the child goes on",
	"serve":   "fork a process for each plan that the host sends",
	"await":   "wait for the next plan",
}

type printer struct {
	strings.Builder
	data []byte
}

// Plan returns p as text: its steps, each with its system calls. fdN is a
// descriptor that came with the plan, and $N the result of an earlier call.
func Plan(p *plan.Plan) string {
	out := &printer{data: p.Data()}
	if p.CloneFlags() != 0 {
		fmt.Fprintf(out, "cloned with %s\n", bits(p.CloneFlags(), cloneFlags))
	}
	step := ""
	instructions := p.Instructions()
	for i, in := range instructions {
		if i > 0 && i+1 < len(instructions) && dropsBound(instructions[i-1], in) && dropsBound(in, instructions[i+1]) {
			if !strings.HasSuffix(out.String(), andSoOn) {
				out.WriteString(andSoOn)
			}
			continue
		}
		if in.Step != step {
			step = in.Step
			fmt.Fprintf(out, "%s:\n", step)
		}
		if line := out.instruction(in, p); line != "" {
			fmt.Fprintf(out, "\t%s\n", line)
		}
	}
	return out.String()
}

const andSoOn = "\t... and for each number between\n"

// dropsBound reports whether two instructions drop capabilities that are next in number.
func dropsBound(first, second plan.Instruction) bool {
	drops := func(in plan.Instruction) bool {
		return in.Op == "" && in.Number == unix.SYS_PRCTL && in.Args[0].Number == unix.PR_CAPBSET_DROP
	}
	return drops(first) && drops(second) && second.Args[1].Number == first.Args[1].Number+1
}

func (p *printer) instruction(in plan.Instruction, of *plan.Plan) string {
	switch in.Op {
	case "":
	case "relocate":
		return ""
	case "store":
		if in.Args[1].IsPointer {
			return ""
		}
		return "put " + p.argument('n', in.Args[1]) + " in the next call's structure"
	case "attach":
		return fmt.Sprintf("hand %s to the host as %q", p.argument('n', in.Args[0]), of.Handed()[in.Args[1].Number])
	case "reap":
		if in.Args[0].Number&plan.ShareMemory != 0 {
			return operations[in.Op] + " in the same memory"
		}
		return operations[in.Op]
	case "serve":
		if in.Args[0].Number&plan.InTurn != 0 {
			return operations[in.Op] + ", one at a time, and report its end"
		}
		return operations[in.Op]
	case "exec":
		return fmt.Sprintf("execve(the first of %q, %q, %q)", p.table(in.Args[0]), p.table(in.Args[1])[1:], p.table(in.Args[2]))
	default:
		return cmp.Or(operations[in.Op], in.Op)
	}
	signature, known := signatures[in.Number]
	if !known {
		signature = "ssssss"
	}
	var args []string
	for i, kind := range signature {
		if kind != '-' {
			args = append(args, p.argument(kind, in.Args[i]))
		}
	}
	line := callName(in.Number) + "(" + strings.Join(args, ", ") + ")"
	if in.Result >= 0 {
		line = slotName(uint64(in.Result)) + " = " + line
	}
	if in.MayFail {
		line += ", which may fail"
	}
	return line
}

func callName(call uintptr) string {
	return cmp.Or(callNames[call], archCallNames[call], fmt.Sprint("call ", call))
}

func slotName(slot uint64) string {
	switch {
	case slot < plan.MaxFiles:
		return fmt.Sprint("fd", slot)
	case slot < plan.MaxFiles+plan.MaxLateFiles:
		return fmt.Sprint("late", slot-plan.MaxFiles)
	}
	return fmt.Sprint("$", slot-plan.MaxFiles-plan.MaxLateFiles)
}

func (p *printer) word(v plan.Value, i uint64) uint64 {
	return binary.NativeEndian.Uint64(p.data[v.Number+8*i:])
}

func (p *printer) text(offset uint64) string {
	text, _, _ := bytes.Cut(p.data[offset:], []byte{0})
	return string(text)
}

// table decodes an array of strings that ends in NULL.
func (p *printer) table(v plan.Value) (list []string) {
	for i := uint64(0); p.word(v, i) != 0; i++ {
		list = append(list, p.text(p.word(v, i)))
	}
	return list
}

var flagsByLetter = map[rune][]constant{'O': openFlags, 'M': mountFlags, 'A': atFlags, 'V': moveFlags, 'C': cloneFlags, 'S': filterFlags}

var namesByLetter = map[rune][]constant{'P': prctls, 'R': resources, 'F': families, 'I': ioctls}

// argument prints a value. n is a number or a descriptor, o a mode, s a string and
// b some bytes. The capitals are the letters above, and the structures below.
func (p *printer) argument(kind rune, v plan.Value) string {
	switch {
	case v.IsSlot:
		return slotName(v.Number)
	case flagsByLetter[kind] != nil:
		return bits(v.Number, flagsByLetter[kind])
	case namesByLetter[kind] != nil:
		return oneOf(v.Number, namesByLetter[kind])
	case kind == 'o':
		return fmt.Sprintf("%#o", v.Number)
	case int64(v.Number) == unix.AT_FDCWD:
		return "cwd"
	case !v.IsPointer:
		return number(v.Number)
	}
	switch kind {
	case 'T':
		return fmt.Sprintf("{set %s; propagation %s}", bits(p.word(v, 0), mountAttributes), bits(p.word(v, 2), mountFlags))
	case 'L':
		return fmt.Sprintf("{soft %d; hard %d}", int64(p.word(v, 0)), int64(p.word(v, 1)))
	case 'K':
		return fmt.Sprintf("{capabilities %s}", number(p.word(v, 0)&0xffffffff))
	case 'H':
		return fmt.Sprintf("{refuse %s; scope %s}", bits(p.word(v, 0), fileRights), bits(p.word(v, 2), scopes))
	case 'G':
		return fmt.Sprintf("{allow %s}", bits(p.word(v, 0), fileRights))
	case 'b':
		return fmt.Sprintf("{% x}", p.data[v.Number:v.Number+8])
	}
	return strconv.Quote(p.text(v.Number))
}

// Ruleset returns a sandbox's Landlock rules as text.
func Ruleset(set confine.Ruleset) string {
	var out strings.Builder
	fmt.Fprintf(&out, "refused unless a rule allows it: %s\n", bits(set.Handled, fileRights))
	fmt.Fprintf(&out, "only within the sandbox: %s\n", bits(set.Scoped, scopes))
	access := uint64(0)
	for _, rule := range set.Rules {
		if rule.Access != access {
			access = rule.Access
			fmt.Fprintf(&out, "allow %s:\n", bits(access, fileRights))
		}
		fmt.Fprintf(&out, "\t%s\n", rule.Path)
	}
	return out.String()
}
