//go:build linux && (amd64 || arm64)

package seccomp

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// verdict steps through a filter as the kernel would. Package local tests the
// filters that this machine uses for real; this covers every other one.
func verdict(filter code, arch, number uint32, args ...uint32) uint32 {
	data := map[uint32]uint32{numberOffset: number, archOffset: arch}
	for i, arg := range args {
		data[argsOffset+8*uint32(i)] = arg
	}
	var a uint32
	for pc := 0; ; pc++ {
		in, taken := filter[pc], false
		switch in.Code &^ unix.BPF_K {
		case unix.BPF_RET:
			return in.K
		case unix.BPF_LD | unix.BPF_W | unix.BPF_ABS:
			a = data[in.K]
		case unix.BPF_ALU | unix.BPF_AND:
			a &= in.K
		case unix.BPF_JMP | unix.BPF_JEQ:
			taken = a == in.K
		case unix.BPF_JMP | unix.BPF_JGE:
			taken = a >= in.K
		case unix.BPF_JMP | unix.BPF_JGT:
			taken = a > in.K
		case unix.BPF_JMP | unix.BPF_JA:
			pc += int(in.K)
		case unix.BPF_JMP | unix.BPF_JSET:
			taken = a&in.K != 0
		}
		pc += int(map[bool]uint8{true: in.Jt, false: in.Jf}[taken])
	}
}

func TestEveryPolicy(t *testing.T) {
	for bits := range 1 << 9 {
		on := func(i int) bool { return bits>>i&1 == 1 }
		p := Policy{
			SharesHost: on(0), NoInternet: on(1), NoUnixSockets: on(2), NoTruncate: on(3), NoSetID: on(4),
			CountMemory: on(5), Broker: on(6), OnlyOwnSignals: on(7), OnlyOwnModes: on(8), LargestFile: 1000,
		}
		filter := p.Filter()
		refused := func(want bool, number uint32, args ...uint32) {
			assert.Equal(t, want, verdict(filter, auditArch, number, args...) != unix.SECCOMP_RET_ALLOW, "%+v: call %d%v", p, number, args)
		}
		for _, call := range append(denied, archDenied...) {
			refused(true, call)
		}
		for _, call := range []uint32{unix.SYS_READ, unix.SYS_EXECVE, unix.SYS_CLONE, unix.SYS_PRLIMIT64, unix.SYS_KILL, unix.SYS_FUTEX, newest} {
			refused(false, call)
		}
		refused(true, 1<<30|unix.SYS_READ) // x32
		refused(p.SharesHost, unix.SYS_KILL, ^uint32(0))
		refused(p.SharesHost, unix.SYS_PRLIMIT64, 1)
		refused(p.NoInternet, unix.SYS_SOCKET, unix.AF_INET6, unix.SOCK_DGRAM)
		refused(true, unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
		refused(p.NoUnixSockets, unix.SYS_SOCKET, unix.AF_UNIX)
		refused(p.NoUnixSockets, unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC)
		refused(false, unix.SYS_SOCKETPAIR, unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC)
		refused(p.NoTruncate, unix.SYS_OPENAT, 0, 0, unix.O_TRUNC)
		refused(false, unix.SYS_OPENAT, 0, 0, unix.O_WRONLY|unix.O_TRUNC, unix.S_ISUID)
		refused(p.NoSetID, unix.SYS_OPENAT, 0, 0, unix.O_WRONLY|unix.O_CREAT, unix.S_ISUID)
		refused(p.CountMemory, unix.SYS_MEMFD_CREATE)
		refused(p.NoSetID || p.NoTruncate, unix.SYS_OPENAT2)
		refused(p.Broker, unix.SYS_FTRUNCATE, 3, 1001)
		refused(false, unix.SYS_FTRUNCATE, 3, 1000)
		refused(p.Broker && p.OnlyOwnModes, unix.SYS_FCHMOD, 3, 0o644)
		refused(p.SharesHost, unix.SYS_SETPRIORITY, unix.PRIO_USER, 0)
		refused(false, unix.SYS_SETPRIORITY, unix.PRIO_PROCESS, 0)
		refused(true, unix.SYS_PERSONALITY, 0x40000) // ADDR_NO_RANDOMIZE
		refused(false, unix.SYS_PERSONALITY, 0xffffffff)
		refused(false, unix.SYS_FCNTL, 3, unix.F_SETFL, 7)
		for _, signal := range [][]uint32{{unix.SYS_KILL, 7}, {unix.SYS_TGKILL, 7, 7}, {unix.SYS_PIDFD_SEND_SIGNAL}, {unix.SYS_FCNTL, 3, unix.F_SETOWN, 7}, {unix.SYS_IOCTL, 3, unix.SIOCSPGRP}} {
			refused(p.SharesHost && p.Broker && p.OnlyOwnSignals, signal[0], signal[1:]...)
		}
		assert.Equal(t, p.Broker, slices.Contains(filter, ask[0]), "%+v: a call is passed on only if someone listens", p)
		assert.Equal(t, uint32(unix.SECCOMP_RET_KILL_PROCESS), verdict(filter, unix.AUDIT_ARCH_I386, unix.SYS_READ))
	}
}

func TestSplitFiltersDecideAsTheWholeOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := []uint32{0, 1, 2, 9, 10, 16, 1001, unix.TIOCSTI, unix.CLONE_NEWNS, unix.O_CREAT, unix.S_ISUID, ^uint32(0)}
	pick := func() uint32 { return values[random.IntN(len(values))] }
	for bits := range 1 << 4 {
		on := func(i int) bool { return bits>>i&1 == 1 }
		p := Policy{NoSetID: on(0), CountMemory: on(1), Broker: on(2), FakeRoot: on(3), LargestFile: 1000}
		whole := p.Filter()
		inherited, own := p.Split()
		assert.NotContains(t, inherited, ask[0], "%+v: nobody listens to a template", p)
		for call := range uint32(newest + 3) {
			for range 8 {
				args := []uint32{pick(), pick(), pick(), pick()}
				// The kernel takes the lowest verdict, and that which allows is the highest.
				got := min(verdict(inherited, auditArch, call, args...), verdict(own, auditArch, call, args...))
				if want := verdict(whole, auditArch, call, args...); got != want {
					t.Fatalf("%+v: call %d%v: got %#x, want %#x", p, call, args, got, want)
				}
			}
		}
	}
}
