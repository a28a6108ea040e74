//go:build linux && (amd64 || arm64)

package supervisor

import (
	"sync/atomic"
	"syscall"

	"github.com/sandbox/sandbox/internal/local/plan"
)

// A Bare supervisor is a fork of the host that runs a plan, where the usual one is the
// host executed again. That spares a second start of the program. Without the Go runtime
// it can do no chores and adopts no orphans, so it suits only a template, whose end is
// the end of every process below it.
type Bare struct {
	PID int
	// Conn is the host's end of its control connection, on which it reports Ready.
	Conn int
	Plan *plan.Plan
}

var bare atomic.Pointer[Bare]

// ForkBare forks a bare supervisor for [TakeBare], if that can be done safely.
//
// Only a package initializer may call it, before the program has read anything. The
// host's secrets are then only its arguments and its environment, which are on its
// main thread's stack and in the Go heap. The fork gets neither.
func ForkBare() {
	if SetID() {
		return
	}
	machine, err := plan.NewMachine()
	if err != nil {
		return
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	b := &Bare{Conn: ends[0], Plan: barePlan(ends[1])}
	// Start closes the child's end, whether or not there is a child.
	if machine.Load(b.Plan, ends[1]) != nil || !withoutSecrets(machine, func() { b.PID = machine.Start(b.Conn) }) {
		_ = syscall.Close(ends[1])
	}
	if b.PID <= 0 {
		_ = syscall.Close(b.Conn)
		return
	}
	bare.Store(b)
}

// barePlan leaves the host's session, folder, capabilities and descriptors behind, as an
// executed supervisor does, and then serves on conn.
func barePlan(conn int) *plan.Plan {
	const closeRange, workingDir, lastDescriptor = 436, -100, 1<<31 - 1
	p := plan.New(0)
	p.Step("part the supervisor from the host")
	p.Call(syscall.SYS_SETSID)
	p.Call(syscall.SYS_CHDIR, "/")
	p.Call(syscall.SYS_PRCTL, syscall.PR_SET_NAME, processName)
	if syscall.Getuid() != 0 {
		p.Call(syscall.SYS_CAPSET, plan.Struct(p, capabilityHeader), plan.Struct(p, [6]uint32{}))
	}
	null := p.Get(syscall.SYS_OPENAT, workingDir, "/dev/null", syscall.O_RDWR)
	for fd := range 3 {
		p.Call(syscall.SYS_DUP3, null, fd, 0)
	}
	p.Call(closeRange, 3, conn-1, 0)
	p.Call(closeRange, conn+1, lastDescriptor, 0)
	p.Ready()
	p.Serve(plan.EndChildren)
	return p
}

// TakeBare returns the supervisor that ForkBare has forked, once, or else nil.
func TakeBare() *Bare { return bare.Swap(nil) }

// Discard ends a bare supervisor that has been sent no plan.
func (b *Bare) Discard() {
	_ = syscall.Kill(b.PID, syscall.SIGKILL)
	_, _ = syscall.Wait4(b.PID, nil, 0, nil)
	_ = syscall.Close(b.Conn)
}
