//go:build linux && (amd64 || arm64)

// Package seccomp builds the system call filter of a local sandbox.
package seccomp

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// A Policy says what else, beside the kernel's riskier surface, to close.
type Policy struct {
	// SharesHost is for a sandbox with no namespaces, which must be kept from
	// the IPC objects and the other processes of its user.
	SharesHost bool
	// NoInternet and NoUnixSockets refuse sockets of those families. A connected
	// pair, which can reach nothing else, is always allowed.
	NoInternet, NoUnixSockets bool
	// NoTruncate refuses truncation without write access, which Landlock does
	// not govern before its version 3.
	NoTruncate bool
	// NoHiddenMemory refuses memory that belongs to no process, which only a
	// cgroup can count.
	NoHiddenMemory bool
	// NoSetID refuses set-user-ID and set-group-ID modes, which would take
	// effect in a host folder.
	NoSetID bool
}

// denied fail with EPERM.
var denied = []uint32{
	// Mounts and namespaces.
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_SETNS,
	unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
	unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK,
	unix.SYS_NAME_TO_HANDLE_AT, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD,
	// Large subsystems that exploits favour.
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT,
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER,
	unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL, unix.SYS_VMSPLICE,
	unix.SYS_MIGRATE_PAGES, unix.SYS_MOVE_PAGES,
	// Reaching into other processes.
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_KCMP,
	unix.SYS_PIDFD_GETFD, unix.SYS_PROCESS_MADVISE,
	// The machine itself.
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD,
	unix.SYS_KEXEC_FILE_LOAD, unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT,
	unix.SYS_SYSLOG, unix.SYS_VHANGUP, unix.SYS_SETTIMEOFDAY, unix.SYS_CLOCK_SETTIME,
	unix.SYS_CLOCK_ADJTIME, unix.SYS_ADJTIMEX, unix.SYS_SETHOSTNAME, unix.SYS_SETDOMAINNAME,
}

// newest is the last system call that this filter was reviewed for. Later ones,
// and the x32 ABI's, look unimplemented.
const newest = unix.SYS_MSEAL

const newNamespace = unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC |
	unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET

type rules map[uint32]code

func (r rules) add(check code, calls ...uint32) {
	for _, call := range calls {
		r[call] = slices.Concat(r[call], check)
	}
}

// Filter returns the program for p. A call through another architecture's ABI
// kills the process.
func (p Policy) Filter() []unix.SockFilter {
	r := rules{}
	r.add(fail(unix.EPERM), slices.Concat(denied, archDenied)...)
	// A filter cannot read the structures that these take. ENOSYS makes callers
	// fall back to clone and openat.
	r.add(fail(unix.ENOSYS), unix.SYS_CLONE3, unix.SYS_OPENAT2, unix.SYS_MEMFD_SECRET)
	r.add(ifAnyBit(0, newNamespace, fail(unix.EPERM)), unix.SYS_CLONE)
	r.add(ifAnyBit(0, newNamespace|unix.CLONE_NEWTIME, fail(unix.EPERM)), unix.SYS_UNSHARE)
	r.add(ifOneOf(1, fail(unix.EPERM), unix.TIOCSTI, unix.TIOCLINUX), unix.SYS_IOCTL)
	// Space allocated past a file's end escapes RLIMIT_FSIZE.
	r.add(ifMasked(1, unix.FALLOC_FL_KEEP_SIZE|unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_KEEP_SIZE, fail(unix.EOPNOTSUPP)), unix.SYS_FALLOCATE)
	p.sockets(r)

	if p.NoHiddenMemory {
		r.add(fail(unix.ENOSYS), unix.SYS_MEMFD_CREATE)
	}
	if p.NoHiddenMemory || p.SharesHost {
		r.add(fail(unix.ENOSYS), unix.SYS_SHMGET, unix.SYS_MSGGET, unix.SYS_SEMGET)
	}
	if p.SharesHost {
		sharedHost(r)
	}
	if p.NoTruncate {
		r.add(fail(unix.EPERM), unix.SYS_TRUNCATE)
		for call, arg := range openFlagsArg {
			for _, notForWriting := range []uint32{unix.O_RDONLY, unix.O_ACCMODE} {
				r.add(ifMasked(arg, unix.O_TRUNC|unix.O_ACCMODE, unix.O_TRUNC|notForWriting, fail(unix.EACCES)), call)
			}
		}
	}
	if p.NoSetID {
		for call, arg := range modeArg {
			r.add(ifAnyBit(arg, unix.S_ISUID|unix.S_ISGID, fail(unix.EPERM)), call)
		}
		for call, arg := range openFlagsArg {
			const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
			r.add(ifAnyBit(arg, creates, ifAnyBit(arg+1, unix.S_ISUID|unix.S_ISGID, fail(unix.EPERM))), call)
		}
	}
	return r.compile()
}

// sockets allows only the everyday families. Some others, such as vsock, reach
// out of a network namespace.
func (p Policy) sockets(r rules) {
	if !p.NoUnixSockets {
		r.add(ifOneOf(0, allow, unix.AF_UNIX), unix.SYS_SOCKET)
	}
	if !p.NoInternet {
		everyday := ifOneOf(2, allow, 0, unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6)
		r.add(ifOneOf(0, everyday, unix.AF_INET, unix.AF_INET6), unix.SYS_SOCKET)
		r.add(ifOneOf(0, ifOneOf(2, allow, unix.NETLINK_ROUTE), unix.AF_NETLINK), unix.SYS_SOCKET)
	}
	r.add(fail(unix.EACCES), unix.SYS_SOCKET)

	pair := allow
	if p.NoUnixSockets {
		// One end of a datagram pair could still send to any address.
		const kind = 0xf
		pair = slices.Concat(ifMasked(1, kind, unix.SOCK_STREAM, allow), ifMasked(1, kind, unix.SOCK_SEQPACKET, allow))
	}
	r.add(slices.Concat(ifOneOf(0, pair, unix.AF_UNIX), fail(unix.EACCES)), unix.SYS_SOCKETPAIR)
}

func sharedHost(r rules) {
	r.add(fail(unix.ENOSYS),
		unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
		unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)
	r.add(fail(unix.EOPNOTSUPP),
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR)
	const everyone = ^uint32(0)
	r.add(ifOneOf(0, fail(unix.EPERM), everyone), unix.SYS_KILL)

	// A process may change its own limits and priority, which it names as 0.
	onlySelf := func(arg uint32) code { return ifAnyBit(arg, everyone, fail(unix.EPERM)) }
	r.add(onlySelf(0), unix.SYS_PRLIMIT64, unix.SYS_SETPRIORITY,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR)
	r.add(onlySelf(1), unix.SYS_SETPRIORITY)
	r.add(fail(unix.EPERM), unix.SYS_IOPRIO_SET)
}

// compile makes a binary search over runs of calls that share their code. The
// kernel steps through the filter for every number as it installs it, so a
// linear one would slow each sandbox's start.
func (r rules) compile() []unix.SockFilter {
	runs := []run{{0, allow}}
	begin := func(first uint32, c code) {
		if last := len(runs) - 1; runs[last].first == first {
			runs = runs[:last]
		}
		if len(runs) == 0 || !slices.Equal(runs[len(runs)-1].code, c) {
			runs = append(runs, run{first, c})
		}
	}
	for _, call := range slices.Sorted(maps.Keys(r)) {
		if call <= newest {
			begin(call, closed(r[call]))
			begin(call+1, allow)
		}
	}
	begin(newest+1, fail(unix.ENOSYS))
	return slices.Concat(
		code{load(archOffset), jump(unix.BPF_JEQ, auditArch, 1, 0), ret(unix.SECCOMP_RET_KILL_PROCESS), load(numberOffset)},
		search(runs))
}
