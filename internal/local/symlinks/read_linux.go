package symlinks

import (
	"slices"
	"syscall"
	"unsafe"
)

// each calls visit with the target of each link in dir that is not a manual page. The
// target is valid only during the call.
//
// It makes the system calls itself, because os allocates for every entry, and such a
// folder has a thousand.
func each(dir string, visit func(target []byte)) {
	fd, err := syscall.Open(dir, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer syscall.Close(fd)
	entries, target := make([]byte, 8<<10), make([]byte, syscall.PathMax)
	for {
		size, _ := syscall.ReadDirent(fd, entries)
		if size <= 0 {
			return
		}
		for rest := entries[:size]; len(rest) > 0; {
			// A linux_dirent64 has its length at 16, its type at 18, and then its name.
			length, kind, name := *(*uint16)(unsafe.Pointer(&rest[16])), rest[18], rest[19:]
			rest, name = rest[length:], name[:slices.Index(name, 0)]
			if kind != syscall.DT_LNK && kind != syscall.DT_UNKNOWN || isManualPage(name) {
				continue
			}
			n, _, errno := syscall.Syscall6(syscall.SYS_READLINKAT, uintptr(fd), uintptr(unsafe.Pointer(&name[0])),
				uintptr(unsafe.Pointer(&target[0])), uintptr(len(target)), 0, 0)
			if errno == 0 {
				visit(target[:n])
			}
		}
	}
}

func isManualPage(name []byte) bool { return string(name[max(len(name)-3, 0):]) == ".gz" }
