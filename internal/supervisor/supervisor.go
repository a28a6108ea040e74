//go:build unix

// Package supervisor is the part of the local backend that runs in processes of
// its own: the host's binary, executed again, which this package's init takes
// over.
//
// It must not import os, directly or not. Go initializes packages in the order
// of their import paths as their imports become ready, so this one then comes
// before os, and so before every package that could have an effect.
package supervisor

import (
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
)

// RoleVariable is the environment variable that selects a role.
const RoleVariable = "GO_SANDBOX_ROLE"

// The roles. Each is also the process's name.
const (
	// Supervisor starts sandboxes and cleans up after a host, on Linux.
	Supervisor = "sandbox-supervisor"
	// Janitor cleans up after a host on any Unix.
	Janitor = "sandbox-janitor"
	// Launcher sets limits and becomes the command, on any Unix.
	Launcher = "sandbox-launcher"
)

// link is the socket to the host.
const link = 3

func init() {
	role, _ := syscall.Getenv(RoleVariable)
	var run func()
	switch role {
	case Supervisor:
		run = runSupervisor
	case Janitor:
		run = runJanitor
	case Launcher:
		run = runLauncher
	default:
		return
	}
	if SetID() || !shedPrivilege() {
		_, _ = unix.Write(2, []byte(RoleVariable+" must not be set for a privileged program\n"))
		syscall.Exit(1)
	}
	run()
	syscall.Exit(0)
}

// SetID reports whether the program runs with a user or group that is not its
// caller's. It then takes no role, which would hand that to any user.
func SetID() bool { return unix.Getuid() != unix.Geteuid() || unix.Getgid() != unix.Getegid() }

// closeInherited closes the descriptors that the host left open across exec.
// Those of the Go runtime are told apart by being close-on-exec.
func closeInherited() {
	for _, name := range fstree.List("/dev/fd") {
		fd := atoi(name)
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > link && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	unix.CloseOnExec(link)
}

// choresVariable says what to clean up when the host is gone.
const choresVariable = "GO_SANDBOX_CHORES"

// Chores returns the environment entry that has a role remove the folders whose
// paths begin with one of the prefixes, and return the lent paths, as it ends.
func Chores(prefixes, lent []string) string {
	return choresVariable + "=" + Join([]string{Join(prefixes), Join(lent)})
}

// Join encodes strings, whatever bytes they hold, as one.
func Join(list []string) string {
	var b strings.Builder
	for _, s := range list {
		b.WriteString(strconv.Quote(s))
	}
	return b.String()
}

func split(joined string) []string {
	var list []string
	for {
		quoted, err := strconv.QuotedPrefix(joined)
		if err != nil {
			return list
		}
		s, _ := strconv.Unquote(quoted)
		list, joined = append(list, s), joined[len(quoted):]
	}
}

func atoi(s string) int {
	n, _ := strconv.Atoi(s)
	return n
}

func cleanUp() {
	joined, _ := syscall.Getenv(choresVariable)
	chores := split(joined)
	if len(chores) != 2 {
		return
	}
	for _, prefix := range split(chores[0]) {
		slash := strings.LastIndexByte(prefix, '/') + 1
		for _, name := range fstree.List(prefix[:slash]) {
			if slash < len(prefix) && strings.HasPrefix(name, prefix[slash:]) {
				_ = fstree.Remove(unix.AT_FDCWD, prefix[:slash]+name)
			}
		}
	}
	for _, path := range split(chores[1]) {
		if loan, err := fstree.Hold(path); err == nil {
			_ = loan.Return()
		}
	}
}
