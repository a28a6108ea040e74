//go:build unix

// Package fstree walks and removes trees that a hostile command made: too deep
// for a path or for one descriptor a level, unreadable, or changing meanwhile.
// It never follows a link. The supervisor uses it, so it must not import os.
package fstree

import (
	"errors"

	"golang.org/x/sys/unix"
)

// ErrMoved means that a directory was moved while the walk was inside it.
var ErrMoved = errors.New("a directory moved during the walk")

// A Visitor is told of each entry, by its parent's descriptor and its name.
type Visitor struct {
	// Enter sees every entry, a directory before its content. An error ends the
	// walk.
	Enter func(dir int, name string, st *unix.Stat_t) error
	// Leave, if set, sees a directory after its content.
	Leave func(dir int, name string) error
}

type level struct {
	name    string
	id      unix.Stat_t
	pending []string
}

// Walk visits name in dir and all below it on the same file system. It passes
// over what vanishes or cannot be opened.
func Walk(dir int, name string, v Visitor) error {
	stack := []level{{pending: []string{name}}}
	current := dir
	moveTo := func(fd int) {
		if current != dir {
			_ = unix.Close(current)
		}
		current = fd
	}
	defer moveTo(dir)
	for {
		top := &stack[len(stack)-1]
		if len(top.pending) == 0 {
			if len(stack) == 1 {
				return nil
			}
			stack = stack[:len(stack)-1]
			parent := dir
			if len(stack) > 1 {
				if parent = openDir(current, "..", &stack[len(stack)-1].id); parent < 0 {
					return ErrMoved
				}
			}
			moveTo(parent)
			if v.Leave != nil {
				if err := v.Leave(current, top.name); err != nil {
					return err
				}
			}
			continue
		}
		next := level{name: top.pending[0]}
		top.pending = top.pending[1:]
		if unix.Fstatat(current, next.name, &next.id, unix.AT_SYMLINK_NOFOLLOW) != nil {
			continue
		}
		isDir := next.id.Mode&unix.S_IFMT == unix.S_IFDIR
		if isDir && len(stack) > 1 && next.id.Dev != top.id.Dev {
			continue
		}
		if err := v.Enter(current, next.name, &next.id); err != nil {
			return err
		}
		if !isDir {
			continue
		}
		if fd := openDir(current, next.name, &next.id); fd >= 0 {
			next.pending = Names(fd)
			moveTo(fd)
			stack = append(stack, next)
		}
	}
}

// openDir returns -1 unless name is still the directory that want describes.
func openDir(dir int, name string, want *unix.Stat_t) int {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil || st.Dev != want.Dev || st.Ino != want.Ino {
		_ = unix.Close(fd)
		return -1
	}
	return fd
}

// Names lists an open directory from its current offset.
func Names(fd int) []string {
	var names []string
	var buf [8192]byte
	for {
		n, err := unix.ReadDirent(fd, buf[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return names
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names)
	}
}

// List lists the directory at path, or nothing if it cannot be read.
func List(path string) []string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return Names(fd)
}

// Remove removes name in dir and all below it. A missing name is no error.
func Remove(dir int, name string) error {
	var first error
	unlink := func(dir int, name string, flags int) error {
		if err := unix.Unlinkat(dir, name, flags); first == nil && !errors.Is(err, unix.ENOENT) {
			first = err
		}
		return nil
	}
	err := Walk(dir, name, Visitor{
		Enter: func(dir int, name string, st *unix.Stat_t) error {
			if st.Mode&unix.S_IFMT != unix.S_IFDIR {
				return unlink(dir, name, 0)
			}
			if st.Mode&0o700 != 0o700 {
				unlock(dir, name)
			}
			return nil
		},
		Leave: func(dir int, name string) error { return unlink(dir, name, unix.AT_REMOVEDIR) },
	})
	var st unix.Stat_t
	if errors.Is(unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT) {
		return nil
	}
	return errors.Join(err, first, errors.New("could not remove all of "+name))
}
