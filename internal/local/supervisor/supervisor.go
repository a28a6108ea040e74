//go:build unix

// Package supervisor is the part of the local backend that runs in processes of
// its own: the host's binary, executed again, which this package's init takes
// over.
//
// Go initializes next, of the packages whose imports are done, the one whose path
// sorts first. On Linux this one needs only errors, strconv, sync and syscall,
// which are all done before os can be. So it comes before os, and before every
// package that could have an effect. Importing strings, bytes, reflect or
// x/sys/unix, here or below, would undo that: they wait for unicode.
package supervisor

import (
	"errors"
	"strconv"
	"syscall"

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

// conn is the control connection to the host.
const conn = 3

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
		_, _ = syscall.Write(2, []byte(RoleVariable+" must not be set for a privileged program\n"))
		syscall.Exit(1)
	}
	run()
	syscall.Exit(0)
}

// SetID reports whether the program runs with a user or group that is not its
// caller's. It then takes no role, which would hand that to any user.
func SetID() bool {
	return syscall.Getuid() != syscall.Geteuid() || syscall.Getgid() != syscall.Getegid()
}

// closeInherited closes the descriptors that the host left open across exec.
// Those of the Go runtime are told apart by being close-on-exec.
func closeInherited() {
	for _, fd := range descriptors() {
		if fd > conn && survivesExec(fd) {
			_ = syscall.Close(fd)
		}
	}
	syscall.CloseOnExec(conn)
}

// descriptors lists those that may be open. A listing without the connection is not to
// be believed: some systems have no /dev/fd, or one that stops at 2.
func descriptors() (fds []int) {
	for _, dir := range []string{"/proc/self/fd", "/dev/fd"} {
		believed := false
		for _, name := range fstree.List(dir) {
			fds, believed = append(fds, atoi(name)), believed || atoi(name) == conn
		}
		if believed {
			return fds
		}
	}
	limit := syscall.Rlimit{Max: 1 << 20}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	for fd := range min(limit.Max, 1<<20) {
		fds = append(fds, int(fd))
	}
	return fds
}

// choresVariable says what to clean up when the host is gone.
const choresVariable = "GO_SANDBOX_CHORES"

// Chores are what a role cleans up as it ends.
type Chores struct {
	// Prefixes begin the paths of the folders to remove.
	Prefixes []string
	// Leased are the paths whose chown leases to end.
	Leased []string
	// Placeholders are the paths or patterns at which, and at whose parents, there may be one.
	Placeholders []string
}

// None reports whether there is nothing to clean up.
func (c Chores) None() bool { return len(c.Prefixes)+len(c.Leased)+len(c.Placeholders) == 0 }

// Entry returns the environment entry that tells a role of c.
func (c Chores) Entry() string {
	return choresVariable + "=" + Join([]string{Join(c.Prefixes), Join(c.Leased), Join(c.Placeholders)})
}

// Join encodes strings, whatever bytes they hold, as one.
func Join(list []string) string {
	var b []byte
	for _, s := range list {
		b = strconv.AppendQuote(b, s)
	}
	return string(b)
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
	if len(chores) != 3 {
		return
	}
	for _, prefix := range split(chores[0]) {
		dir := prefix
		for dir != "" && dir[len(dir)-1] != '/' {
			dir = dir[:len(dir)-1]
		}
		for _, name := range fstree.List(dir) {
			if path := dir + name; dir != prefix && len(path) > len(prefix) && path[:len(prefix)] == prefix {
				_ = fstree.Remove(fstree.WorkingDir, path)
			}
		}
	}
	for _, path := range split(chores[2]) {
		fstree.RemovePlaceholders(path)
	}
	for _, path := range split(chores[1]) {
		if lease, err := fstree.OpenLease(path); err == nil {
			_ = lease.End()
		}
	}
}

// readRecords passes each record in fd to handle, without its end, until EOF or false.
func readRecords(fd int, end byte, handle func(string) bool) {
	var pending []byte
	buf := make([]byte, 8<<10)
	for {
		n, err := syscall.Read(fd, buf)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		for _, b := range buf[:n] {
			switch {
			case b != end:
				pending = append(pending, b)
			case handle(string(pending)):
				pending = pending[:0]
			default:
				return
			}
		}
	}
}
