//go:build linux && (amd64 || arm64)

package engine

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/plan"
)

// The versions of Landlock that added what we use.
const (
	abiRefer       = 2
	abiTruncate    = 3
	abiDeviceIoctl = 5
	abiScopes      = 6
	abiUnixSockets = 9
)

const (
	readAccess = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_READ_DIR
	allAccess  = unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX<<1 - 1
	// writeAccess is all but making devices.
	writeAccess = allAccess &^ (unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK)
	// fileAccess is what applies to anything but a directory.
	fileAccess = unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_READ_FILE | unix.LANDLOCK_ACCESS_FS_WRITE_FILE |
		unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_IOCTL_DEV | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
)

var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}

func landlockABI() (int, error) {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return 0, unsupported("isolation landlock does not work here: ask for Landlock's version: %w; "+
			"it needs Linux 5.13 or later with landlock in the lsm= boot option, and a container's seccomp profile must allow the landlock calls", errno)
	}
	return int(abi), nil
}

// handledAccess is every right to files that a version of Landlock knows.
func handledAccess(abi int) uint64 {
	handled := uint64(allAccess)
	for since, access := range map[int]uint64{
		abiRefer:       unix.LANDLOCK_ACCESS_FS_REFER,
		abiTruncate:    unix.LANDLOCK_ACCESS_FS_TRUNCATE,
		abiDeviceIoctl: unix.LANDLOCK_ACCESS_FS_IOCTL_DEV,
		abiUnixSockets: unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX,
	} {
		if abi < since {
			handled &^= access
		}
	}
	return handled
}

// ruleset returns the Landlock rules for one sandbox at the landlock level.
func (m *shared) ruleset(dirs *scratch) (*os.File, error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: handledAccess(m.abi)}
	if m.abi >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil, unavailable("%w", &stepError{"make a Landlock ruleset", errno})
	}
	rules := os.NewFile(fd, "ruleset")

	var errs []error
	grant := func(access uint64, required bool, paths ...string) {
		for _, path := range paths {
			f, err := openResolved(path)
			if err == nil {
				err = addRule(rules, f, access&attr.Handled_access_fs)
			}
			if required || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.ELOOP) {
				errs = append(errs, err)
			}
		}
	}
	// Runtimes need /proc/self, which a rule cannot name for more than one process.
	others := []string{"/proc", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf"}
	grant(readAccess, false, slices.Concat(m.view.System, m.view.Tools, others)...)
	grant(writeAccess&^unix.LANDLOCK_ACCESS_FS_IOCTL_DEV, false, devices...)
	grant(writeAccess, true, dirs.workspace, dirs.home, dirs.tmp)
	for _, mount := range m.Mounts {
		if mount.Writable {
			grant(writeAccess, true, mount.Source)
		} else {
			grant(readAccess|unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX, true, mount.Source)
		}
	}
	if m.self {
		f, err := os.OpenFile("/proc/self/exe", unix.O_PATH, 0)
		if err == nil {
			err = addRule(rules, f, readAccess)
		}
		errs = append(errs, err)
	}
	if err := cmp.Or(errs...); err != nil {
		_ = rules.Close()
		if errors.Is(err, unix.ENOSYS) {
			err = &stepError{"call openat2", unix.ENOSYS}
		}
		return nil, unavailable("make the Landlock rules: %w", err)
	}
	return rules, nil
}

// addRule grants access at and below f, and closes f.
func addRule(rules, f *os.File, access uint64) error {
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.IsDir() {
		access &= fileAccess
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: access, Parent_fd: int32(f.Fd())}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, rules.Fd(), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return &fs.PathError{Op: "add a rule for", Path: f.Name(), Err: errno}
	}
	return nil
}

// sealNamespaces adds the steps that close, with Landlock, two gaps that
// namespaces leave. Until it executes, a command's process is the host's binary,
// so a link to /proc/self/exe would run that and show it to the sandbox. And
// with Network, the host's abstract Unix sockets would be in reach.
func sealNamespaces(p *plan.Plan, abi int, root plan.Arg) {
	if abi < abiRefer {
		return // version 1 would forbid moving files between folders
	}
	p.Step("enter the Landlock domain")
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_EXECUTE | unix.LANDLOCK_ACCESS_FS_REFER}
	if abi >= abiScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	rules := p.Get(unix.SYS_LANDLOCK_CREATE_RULESET, plan.Struct(p, attr), int(unsafe.Sizeof(attr)), 0)
	rule := plan.Struct(p, [2]uint64{attr.Handled_access_fs})
	p.Store(rule.Plus(8), root)
	p.Call(unix.SYS_LANDLOCK_ADD_RULE, rules, unix.LANDLOCK_RULE_PATH_BENEATH, rule, 0)
	p.Call(unix.SYS_LANDLOCK_RESTRICT_SELF, rules, 0)
	p.Call(unix.SYS_CLOSE, rules)
}
