//go:build unix

package fstree

import (
	"errors"
	"syscall"
)

// A placeholder is an empty file or folder that a sandbox needs in a host folder
// for a while. It is marked by the sticky bit, which nothing else sets on what only
// its owner may write, so it is known even after a crash.

// IsPlaceholder reports whether an entry with that mode and size is marked as one.
func IsPlaceholder(mode uint32, size int64) bool {
	kind := mode & syscall.S_IFMT
	return mode&(syscall.S_ISVTX|0o022) == syscall.S_ISVTX && (kind == syscall.S_IFDIR || kind == syscall.S_IFREG && size == 0)
}

const openEntry = syscall.O_RDONLY | syscall.O_NOFOLLOW | syscall.O_NONBLOCK | syscall.O_CLOEXEC

// LockPlaceholder makes a placeholder in dir unless name exists, and returns a
// descriptor that holds a shared lock on it.
func LockPlaceholder(dir int, name string, isDir bool) (fd int, err error) {
	mode := uint32(syscall.S_ISVTX | 0o755)
	if isDir {
		err = mkdirAt(dir, name, mode)
	} else {
		mode = syscall.S_ISVTX | 0o644
		if fd, err = openAt(dir, name, openEntry|syscall.O_CREAT|syscall.O_EXCL, mode); err == nil {
			_ = syscall.Close(fd)
		}
	}
	made := err == nil
	if !made && !errors.Is(err, syscall.EEXIST) {
		return -1, err
	}
	if fd, err = openAt(dir, name, openEntry, 0); err != nil {
		return -1, err
	}
	var parent, own Stat
	if made && fstat(dir, &parent) == nil && fstat(fd, &own) == nil && (own.Nlink == 1 || uint32(own.Mode)&syscall.S_IFMT == syscall.S_IFDIR) { //nolint:unconvert // narrower on macOS
		_ = syscall.Fchown(fd, int(parent.Uid), int(parent.Gid))                          // which only a root host needs, and can do
		_ = syscall.Fchmod(fd, mode|uint32(own.Mode)&uint32(parent.Mode)&syscall.S_ISGID) //nolint:unconvert // as above
	}
	// A command could hold the exclusive lock for ever, so this does not block. The
	// host holds it only for a moment, to remove the placeholder.
	for range 1000 {
		if err = syscall.Flock(fd, syscall.LOCK_SH|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			break
		}
		pause()
	}
	if err != nil {
		_ = syscall.Close(fd)
		return -1, err
	}
	return fd, nil
}

// RemovePlaceholder removes path if it is a placeholder that nobody holds. A folder
// that something was put in stays, without its mark.
func RemovePlaceholder(path string) {
	var st Stat
	if lstatAt(WorkingDir, path, &st) != nil || !IsPlaceholder(uint32(st.Mode), st.Size) { //nolint:unconvert // narrower on macOS
		return
	}
	fd, err := syscall.Open(path, openEntry, 0)
	if err != nil {
		return
	}
	defer syscall.Close(fd)
	var opened, now Stat
	if syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) != nil || fstat(fd, &opened) != nil || lstatAt(WorkingDir, path, &now) != nil ||
		opened.Ino != st.Ino || now.Ino != st.Ino || now.Dev != st.Dev {
		return
	}
	if st.Mode&syscall.S_IFMT == syscall.S_IFREG {
		_ = syscall.Unlink(path)
	} else if syscall.Rmdir(path) != nil {
		_ = syscall.Fchmod(fd, uint32(st.Mode)&0o2777) //nolint:unconvert // narrower on macOS
	}
}

// RemovePlaceholders calls RemovePlaceholder for an absolute path and its parents. A
// name with a wildcard also stands for every entry of its folder, unless it is the last.
func RemovePlaceholders(pattern string) { removeBelow("", pattern) }

// removeBelow takes the names that follow dir, each after a slash.
func removeBelow(dir, names string) {
	if names == "" {
		return
	}
	end, wild := 1, false
	for ; end < len(names) && names[end] != '/'; end++ {
		wild = wild || names[end] == '*' || names[end] == '?' || names[end] == '['
	}
	entries := []string{names[1:end]}
	if wild && end < len(names) {
		entries = append(entries, List(dir+"/")...)
	}
	for _, entry := range entries {
		removeBelow(dir+"/"+entry, names[end:])
		RemovePlaceholder(dir + "/" + entry)
	}
}
