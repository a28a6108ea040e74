//go:build unix && !linux

package fstree

import "golang.org/x/sys/unix"

// unlock gives a directory's owner full access.
func unlock(dir int, name string) {
	_ = unix.Fchmodat(dir, name, 0o700, unix.AT_SYMLINK_NOFOLLOW)
}
