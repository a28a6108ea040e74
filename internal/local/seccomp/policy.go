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
	// NoSetID refuses set-user-ID and set-group-ID modes, which would take
	// effect in a host folder. The broker allows them for folders.
	NoSetID bool
	// CountMemory has the broker make each memfd, so that the watchdog can count it.
	CountMemory bool
	// FakeRoot is for a sandbox whose one user appears to be root.
	FakeRoot bool

	// Broker says that the host answers the calls that a filter cannot decide.
	// Without it they are refused, and the fields below have no effect.
	Broker bool
	// OnlyOwnSignals and OnlyOwnModes have the broker check every signal and every
	// change of a file's mode, where Landlock does not.
	OnlyOwnSignals, OnlyOwnModes bool
	// Gateway has the broker make each TCP socket, for an allow list.
	Gateway bool
	// LargestFile, unless zero, has the broker see each ftruncate to a greater length.
	LargestFile uint32
}

// askOr returns the code for a call that only the broker can allow.
func (p Policy) askOr(errno unix.Errno) code {
	if p.Broker {
		return ask
	}
	return fail(errno)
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
	unix.SYS_MIGRATE_PAGES, unix.SYS_MOVE_PAGES, unix.SYS_MBIND, unix.SYS_GET_MEMPOLICY,
	unix.SYS_SET_MEMPOLICY, unix.SYS_SET_MEMPOLICY_HOME_NODE,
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
func (p Policy) Filter() []unix.SockFilter { return p.rules().compile() }

// setUpCalls are those with a rule that would hinder the making of a sandbox.
var setUpCalls = []uint32{
	unix.SYS_CLONE, unix.SYS_SETNS, unix.SYS_SETHOSTNAME, unix.SYS_CAPSET,
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
}

// Split returns two programs that together decide as Filter does. Installing a large
// program is slow, so a template installs inherited once. Each of its sandboxes adds
// own, which has the rules for setUpCalls and those that ask the sandbox's broker.
func (p Policy) Split() (inherited, own []unix.SockFilter) {
	early, late := rules{}, rules{}
	for call, check := range p.rules() {
		if slices.Contains(setUpCalls, call) || slices.Contains(check, ask[0]) {
			late[call] = check
		} else {
			early[call] = check
		}
	}
	return early.compile(), late.compile()
}

func (p Policy) rules() rules {
	r := rules{}
	r.add(fail(unix.EPERM), slices.Concat(denied, archDenied)...)
	// A filter cannot read the structure that clone3 takes. ENOSYS makes callers
	// fall back to clone.
	r.add(fail(unix.ENOSYS), unix.SYS_CLONE3, unix.SYS_MEMFD_SECRET)
	r.add(ifAnyBit(0, newNamespace, fail(unix.EPERM)), unix.SYS_CLONE)
	r.add(ifAnyBit(0, newNamespace|unix.CLONE_NEWTIME, fail(unix.EPERM)), unix.SYS_UNSHARE)
	r.add(ifOneOf(1, fail(unix.EPERM), unix.TIOCSTI, unix.TIOCLINUX), unix.SYS_IOCTL)
	// Space allocated past a file's end escapes RLIMIT_FSIZE.
	r.add(ifMasked(1, unix.FALLOC_FL_KEEP_SIZE|unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_KEEP_SIZE, fail(unix.EOPNOTSUPP)), unix.SYS_FALLOCATE)
	// Other personalities switch off defences such as address randomization.
	const linux, linux32, uname26, query = 0, 0x8, 0x20000, 0xffffffff
	r.add(slices.Concat(ifOneOf(0, allow, linux, linux32, uname26, uname26|linux32, query), fail(unix.EPERM)), unix.SYS_PERSONALITY)
	if p.Broker && p.Gateway {
		gatewaySockets(r)
	}
	if p.FakeRoot {
		fakeRoot(r)
	}
	p.sockets(r)
	p.files(r)
	if p.SharesHost {
		p.sharedObjects(r)
		p.sharedProcesses(r)
	}
	return r
}

// HidesOpenat2 reports whether openat2 looks unimplemented. A filter cannot read
// the flags and the mode that it takes.
func (p Policy) HidesOpenat2() bool { return p.NoSetID || p.NoTruncate }

func (p Policy) files(r rules) {
	if p.HidesOpenat2() {
		r.add(fail(unix.ENOSYS), unix.SYS_OPENAT2)
	}
	if p.CountMemory {
		r.add(p.askOr(unix.ENOSYS), unix.SYS_MEMFD_CREATE)
	}
	if p.Broker && p.LargestFile > 0 {
		r.add(ifAbove(1, p.LargestFile, ask), unix.SYS_FTRUNCATE)
	}
	const setID = unix.S_ISUID | unix.S_ISGID
	for call, arg := range chmodModeArg {
		if p.Broker && p.OnlyOwnModes {
			r.add(ask, call)
		} else if p.NoSetID {
			r.add(ifAnyBit(arg, setID, p.askOr(unix.EPERM)), call)
		}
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
		for call, arg := range createModeArg {
			r.add(ifAnyBit(arg, setID, fail(unix.EPERM)), call)
		}
		for call, arg := range openFlagsArg {
			const creates = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
			r.add(ifAnyBit(arg, creates, ifAnyBit(arg+1, setID, fail(unix.EPERM))), call)
		}
	}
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
	}
	// Without a capability, this only lists the interfaces, as /proc/net does.
	r.add(ifOneOf(0, ifOneOf(2, allow, unix.NETLINK_ROUTE), unix.AF_NETLINK), unix.SYS_SOCKET)
	r.add(fail(unix.EACCES), unix.SYS_SOCKET)

	pair := allow
	if p.NoUnixSockets {
		// One end of a datagram pair could still send to any address.
		const kind = 0xf
		pair = slices.Concat(ifMasked(1, kind, unix.SOCK_STREAM, allow), ifMasked(1, kind, unix.SOCK_SEQPACKET, allow))
	}
	r.add(slices.Concat(ifOneOf(0, pair, unix.AF_UNIX), fail(unix.EACCES)), unix.SYS_SOCKETPAIR)
}

// sharedObjects keeps a sandbox from the host's IPC objects and extended attributes.
func (p Policy) sharedObjects(r rules) {
	r.add(p.askOr(unix.ENOSYS), unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL)
	r.add(fail(unix.ENOSYS),
		unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
		unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)
	r.add(fail(unix.EOPNOTSUPP),
		unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR,
		unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR)
}

// sharedProcesses keeps a sandbox from the other processes of its user.
func (p Policy) sharedProcesses(r rules) {
	const everyone = ^uint32(0)
	r.add(ifOneOf(0, fail(unix.EPERM), everyone), unix.SYS_KILL)

	// A process names itself, or its own group, as 0.
	askUnlessSelf := func(arg uint32) code { return ifAnyBit(arg, everyone, p.askOr(unix.EPERM)) }
	r.add(askUnlessSelf(0), unix.SYS_PRLIMIT64,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR)
	// These two can also name a whole group or user.
	const ioprioWhoProcess = 1
	oneProcess := slices.Concat(askUnlessSelf(1), allow)
	r.add(slices.Concat(ifOneOf(0, oneProcess, unix.PRIO_PROCESS), fail(unix.EPERM)), unix.SYS_SETPRIORITY)
	r.add(slices.Concat(ifOneOf(0, oneProcess, ioprioWhoProcess), fail(unix.EPERM)), unix.SYS_IOPRIO_SET)

	if !p.Broker || !p.OnlyOwnSignals {
		return
	}
	r.add(askUnlessSelf(0), unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO)
	r.add(ifOneOf(1, slices.Concat(askUnlessSelf(2), allow), unix.F_SETOWN), unix.SYS_FCNTL)
	// The rest name their target in memory or by a descriptor, which could change
	// after the broker had looked.
	const setFileOwner = 0x8901 // FIOSETOWN
	r.add(fail(unix.ENOSYS), unix.SYS_PIDFD_SEND_SIGNAL)
	r.add(ifOneOf(1, fail(unix.EINVAL), unix.F_SETOWN_EX), unix.SYS_FCNTL)
	r.add(ifOneOf(1, fail(unix.EPERM), setFileOwner, unix.SIOCSPGRP), unix.SYS_IOCTL)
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
