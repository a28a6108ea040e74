//go:build linux && (amd64 || arm64)

package linux

import (
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/confine"
)

// The kernel copies every mount of the template for each sandbox, and takes it down
// again. So the view's small files in /etc are written in the root and not mounted.

const largestCopy = 128 << 10

// resolverFiles stay mounted, as programs rewrite them while a session is open.
var resolverFiles = []string{"/etc/hosts", "/etc/resolv.conf"}

// copySmallFiles replaces root's binds of such files with copies, and returns the binds
// that it replaced.
func (n *namespaces) copySmallFiles(root *confine.Root) (copied []confine.Bind) {
	if n.OneRun {
		return nil // for one sandbox, a mount is cheaper
	}
	root.Binds = slices.DeleteFunc(root.Binds, func(b confine.Bind) bool {
		inView := b.System && slices.Contains(n.view.System, b.Source)
		if !inView || !strings.HasPrefix(b.Source, "/etc/") || anyLeadsTo(resolverFiles, b) {
			return false
		}
		file, ok := copyOf(b)
		if ok {
			root.Files, copied = append(root.Files, file), append(copied, b)
		}
		return ok
	})
	return copied
}

// anyLeadsTo reports whether one of the paths is a bind's source, or a link to it.
func anyLeadsTo(paths []string, b confine.Bind) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		var st unix.Stat_t
		return unix.Stat(path, &st) == nil && sameFile(&b.Stat, &st)
	})
}

// copyOf reads a bind's source, if that is a small file which every user may read.
// The copy belongs to the sandbox's user, who could read it whatever its mode.
func copyOf(b confine.Bind) (_ confine.File, ok bool) {
	if b.Stat.Mode&unix.S_IFMT != unix.S_IFREG || b.Stat.Mode&0o444 != 0o444 || b.Stat.Size > largestCopy {
		return confine.File{}, false
	}
	f, err := os.OpenFile(b.Source, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return confine.File{}, false
	}
	defer f.Close()
	content := make([]byte, b.Stat.Size)
	var after unix.Stat_t
	if _, err := io.ReadFull(f, content); err != nil || unix.Fstat(int(f.Fd()), &after) != nil || !unedited(&b.Stat, &after) {
		return confine.File{}, false
	}
	return confine.File{Path: b.Target, Content: string(content), Mode: int(b.Stat.Mode & 0o755)}, true
}

// isOutdated reports whether the host has changed a file that was copied.
func isOutdated(copied confine.Bind) bool {
	var now unix.Stat_t
	return unix.Lstat(copied.Source, &now) != nil || !unedited(&copied.Stat, &now)
}

func sameFile(before, now *unix.Stat_t) bool { return now.Dev == before.Dev && now.Ino == before.Ino }

func unedited(before, now *unix.Stat_t) bool {
	return sameFile(before, now) && now.Ctim == before.Ctim && now.Size == before.Size
}
