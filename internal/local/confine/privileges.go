//go:build linux && (amd64 || arm64)

package confine

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/plan"
)

// The values of Privileges that ask for nothing.
const (
	SameUser     = -1
	NoCapability = -1
)

// Privileges says what a sandbox's processes are left with.
type Privileges struct {
	// DropBounds empties the bounding set, which takes CAP_SETPCAP.
	DropBounds bool
	// UID is the user and group to become, or SameUser.
	UID int
	// Keep is the one capability to keep, or NoCapability.
	Keep int
}

const stepPrivileges = "drop privileges"

// drop leaves a process no other privilege than pr says, and no way to gain any.
func (pr Privileges) drop(p *plan.Plan) {
	p.Step(stepPrivileges)
	if pr.DropBounds {
		dropBounds(p, pr.Keep)
	}
	var caps [2]unix.CapUserData
	if pr.Keep != NoCapability {
		const noSetuidFixup = 1 << 2 // so that access(2) counts the capability too
		p.Try(unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, noSetuidFixup)
		p.Call(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
		caps[0] = unix.CapUserData{Effective: 1 << pr.Keep, Permitted: 1 << pr.Keep, Inheritable: 1 << pr.Keep}
	}
	if pr.UID != SameUser {
		become(p, pr.UID)
	}
	p.Call(unix.SYS_CAPSET, plan.Struct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), plan.Struct(p, caps))
	if pr.Keep != NoCapability {
		p.Call(unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, pr.Keep)
	}
	p.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
}

// dropBounds empties the bounding set, but for the capability to keep.
func dropBounds(p *plan.Plan, keep int) {
	for capability := range unix.CAP_LAST_CAP + 1 {
		if capability != keep {
			// An older kernel lacks the last ones. With no_new_privs, which every
			// sandbox must set, no capability in the set can be gained.
			p.Try(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
		}
	}
}

func become(p *plan.Plan, id int) {
	p.Call(unix.SYS_SETGROUPS, 0, 0)
	p.Call(unix.SYS_SETRESGID, id, id, id)
	p.Call(unix.SYS_SETRESUID, id, id, id)
}

// A Filter is a seccomp filter.
type Filter struct {
	Code []unix.SockFilter
	// Listener hands the host a descriptor, on which it gets the calls that the
	// filter passes on. WaitKillable keeps ordinary signals from interrupting a call
	// that the host has received.
	Listener, WaitKillable bool
}

func (f Filter) install(p *plan.Plan) {
	p.Step(StepSeccomp)
	code := make([]byte, 0, 8*len(f.Code))
	for _, in := range f.Code {
		code = binary.NativeEndian.AppendUint16(code, in.Code)
		code = binary.NativeEndian.AppendUint32(append(code, in.Jt, in.Jf), in.K)
	}
	program := plan.Struct(p, [2]uint64{uint64(len(f.Code))}) // a sock_fprog
	p.Store(program.Plus(8), code)
	if !f.Listener {
		p.Call(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, program)
		return
	}
	flags := unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	if f.WaitKillable {
		flags |= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	p.Hand(FileListener, p.Get(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, program))
}
