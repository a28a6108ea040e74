//go:build linux && (amd64 || arm64)

// Package confine builds the plans that confine a command. Its functions are
// pure: they make no system call, and the same input gives the same plan.
//
// The files in testdata are the plans of each level, printed. Read those to see
// every step between the supervisor's fork and the command's execve.
package confine

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/plan"
)

// The steps whose failure the host treats specially.
const (
	StepMapUser = "map the sandbox's user"
	StepRoot    = "mount the root"
	StepSeccomp = "install the seccomp filter"
	// StepConfigured begins the name of a step for the workspace or a mount.
	StepConfigured = "use the host's "
	// StepDir and StepExec fail through the command's own fault.
	StepDir  = "enter Dir"
	StepExec = "execute"
)

// The names of the descriptors that a sandbox hands to the host.
const (
	FileRoot     = "root"
	FileMounts   = "mounts"
	FileListener = "listener"
)

// SystemVTables names the files of /proc/sysvipc, and their descriptors.
var SystemVTables = []string{"shm", "sem", "msg"}

// TemplateStart is the first plan of a template process. It waits for the host to
// write its id maps, and then for the plan from [Template]. With network, it makes a
// network namespace, which one sandbox may inherit.
func TemplateStart(network bool) *plan.Plan {
	flags := uint64(unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID)
	if network {
		flags |= unix.CLONE_NEWNET
	}
	p := plan.New(flags)
	if network {
		setUpNetwork(p, nil)
	}
	p.Step("let the host write the id maps")
	p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	p.Ready()
	p.Await()
	return p
}

// Template follows start. It builds the root file system that all of a provider's
// sandboxes share, installs the part of the seccomp filter that they inherit, and then
// forks a process for each of them.
func Template(start *plan.Plan, root *Root, inherited Filter) *plan.Plan {
	p := start.Next()
	p.Reserve(100 + 10*len(root.Binds))
	detach(p)
	root.build(p)
	p.Step("leave the host's keyring")
	p.Try(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0)
	inherited.install(p)
	serve(p)
	return p
}

// Namespaces describes a sandbox that is forked from a template.
type Namespaces struct {
	Root    *Root
	Network bool
	// InSlot says that it is forked by a [Slot], and not by the template itself.
	InSlot bool
	// InheritsNetwork says that it gets the network namespace which the template made.
	InheritsNetwork bool
	// Listeners are handed to the host's gateway. There are none without an allow list.
	Listeners []netip.AddrPort
	Disk      int64
	// LandlockABI is the version of Landlock to use, or 0 for none.
	LandlockABI int
	// Filter is the part of the seccomp filter that the template lacks.
	Filter Filter
	// SystemV hands the host the tables of the sandbox's System V objects.
	SystemV bool
}

// A sandbox always has new private namespaces. The reusable ones are new unless a slot
// provides them.
const (
	privateNamespaces  = unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC
	reusableNamespaces = unix.CLONE_NEWUSER | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
)

// Plan returns the plan of the sandbox's PID 1. With a launcher, the sandbox runs
// one command. Without, it is a session's. Either way its Ready report comes with
// a descriptor of its root.
func (n Namespaces) Plan(launcher *Launcher) *plan.Plan {
	p := plan.New(n.cloneFlags())
	if !n.InSlot {
		n.setUpReusable(p)
	}
	n.Root.mountPrivate(p, n.Disk)
	if n.Root.HasHostFolders() {
		p.Step("let the host add covers")
		p.Hand(FileMounts, p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC))
	}
	if n.SystemV {
		p.Step("let the host count System V objects")
		for _, table := range SystemVTables {
			p.Hand(table, p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/sysvipc/"+table, unix.O_RDONLY|unix.O_CLOEXEC))
		}
	}
	p.Step("open the root for the host")
	root := p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, "/", unix.O_PATH|unix.O_CLOEXEC)
	p.Hand(FileRoot, root)
	Privileges{DropBounds: !n.InSlot, UID: SameUser, Keep: NoCapability}.drop(p)
	sealNamespaces(p, n.LandlockABI, root)
	n.Filter.install(p)
	if launcher == nil {
		serve(p)
		return p
	}
	forkUnderReaper(p, plan.Linger|plan.ShareMemory)
	launcher.wait(p)
	return p
}

func (n Namespaces) cloneFlags() uint64 {
	switch {
	case n.InSlot:
		return privateNamespaces
	case n.Network, n.InheritsNetwork:
		return privateNamespaces | reusableNamespaces
	}
	return privateNamespaces | reusableNamespaces | unix.CLONE_NEWNET
}

// setUpReusable sets up the namespaces that a slot can provide.
func (n Namespaces) setUpReusable(p *plan.Plan) {
	p.Step(StepMapUser)
	uid, gid := n.Root.ids()
	writeFile(p, "/proc/self/setgroups", "deny")
	writeFile(p, "/proc/self/uid_map", fmt.Sprintf("%d %d 1", uid, UserID))
	writeFile(p, "/proc/self/gid_map", fmt.Sprintf("%d %d 1", gid, UserID))
	p.Step("hide this process from the command")
	p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	p.Call(unix.SYS_SETSID)
	if !n.Network {
		p.Step("name the host")
		p.Call(unix.SYS_SETHOSTNAME, hostname, len(hostname))
	}
	if !n.Network && !n.InheritsNetwork {
		setUpNetwork(p, n.Listeners)
	}
}

func setUpNetwork(p *plan.Plan, listeners []netip.AddrPort) {
	p.Step("bring up the loopback")
	socket := p.Get(unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	up := [unix.IFNAMSIZ + 24]byte{'l', 'o', unix.IFNAMSIZ: unix.IFF_UP}
	p.Call(unix.SYS_IOCTL, socket, unix.SIOCSIFFLAGS, up[:])
	p.Close(socket)
	if len(listeners) > 0 {
		listenForGateway(p, listeners)
	}
}

// Shared describes a sandbox that shares the host's namespaces, which is one at
// the landlock or the process level.
type Shared struct {
	Privileges Privileges
	// Landlock says that plan.File(1) is a ruleset to enter, and that Filter applies.
	Landlock bool
	Filter   Filter
	// StayVisible is for a /proc that hides from the host what it may not trace.
	StayVisible bool
}

// Plan returns the plan of the sandbox's first process. With a launcher, the
// sandbox runs one command. Without, it is a session's.
func (s Shared) Plan(launcher *Launcher) *plan.Plan {
	p := plan.New(0)
	detach(p)
	if !s.StayVisible {
		p.Step("hide this process from the command")
		p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	}
	// The reaper stays outside what follows, and so out of the command's reach.
	// When a session's server dies, the session is over.
	if launcher == nil {
		forkUnderReaper(p, 0)
	} else {
		forkUnderReaper(p, plan.Linger)
	}
	s.Privileges.drop(p)
	if s.Landlock {
		p.Step(stepLandlock)
		p.Call(unix.SYS_LANDLOCK_RESTRICT_SELF, plan.File(1), 0)
		p.Close(plan.File(1))
		s.Filter.install(p)
	}
	if launcher == nil {
		serve(p)
		return p
	}
	launcher.wait(p)
	return p
}

// SessionCommand returns the plan that a session's server forks for each command.
func SessionCommand(launcher *Launcher) *plan.Plan {
	p := plan.New(0)
	forkUnderReaper(p, plan.Linger|plan.ShareMemory)
	launcher.wait(p)
	return p
}

func forkUnderReaper(p *plan.Plan, options int) {
	p.Step(plan.CloneStep)
	p.Reap(options)
}

const stepServe = "serve the host"

// serve reports to the host, and then forks for each plan that arrives.
func serve(p *plan.Plan) {
	p.Step(stepServe)
	p.Ready()
	p.Serve(0)
}

// detach parts a process from what it has inherited of the host's.
func detach(p *plan.Plan) {
	p.Step("leave the host's session")
	p.Call(unix.SYS_SETSID)
	p.Call(unix.SYS_UMASK, 0o022)
	p.Try(unix.SYS_PRCTL, unix.PR_SET_NAME, "sandbox-init")
	p.Step("let the kernel kill sandboxes before the host if memory runs out")
	score := p.TryGet(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/oom_score_adj", unix.O_WRONLY|unix.O_CLOEXEC)
	p.Try(unix.SYS_WRITE, score, "1000", 4)
	p.Try(unix.SYS_CLOSE, score)
}

func writeFile(p *plan.Plan, path, text string) {
	fd := p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, path, unix.O_WRONLY|unix.O_CLOEXEC)
	p.Call(unix.SYS_WRITE, fd, text, len(text))
	p.Close(fd)
}
