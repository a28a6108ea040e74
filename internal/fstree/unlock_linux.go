package fstree

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// unlock gives a directory's owner full access. Before 6.6, Linux's chmod
// cannot be told not to follow a link, so it goes through a descriptor.
func unlock(dir int, name string) {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		_ = unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o700)
		_ = unix.Close(fd)
	}
}
