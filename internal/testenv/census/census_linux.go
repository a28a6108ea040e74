// Package census counts what this process holds, for tests of leaks.
package census

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/proctree"
)

func withProc(use func(proctree.Proc)) {
	proc, err := proctree.Open(unix.AT_FDCWD, "/proc")
	if err != nil {
		panic(err)
	}
	defer proc.Close()
	use(proc)
}

// Descendants counts the processes below this one, zombies too, and the memory
// that they have in use. One that this user may not trace counts shared pages in
// full.
func Descendants() (count int, memory int64) {
	withProc(func(proc proctree.Proc) {
		for _, p := range proc.Tree(os.Getpid(), nil)[1:] {
			count, memory = count+1, memory+proc.InUse(p)
		}
	})
	return count, memory
}

// Children returns the ids of a process's children.
func Children(pid int) (children []int) {
	withProc(func(proc proctree.Proc) {
		p, _ := proc.Read(pid)
		children = proc.Children(p)
	})
	return children
}

// Memory returns what this process has in use.
func Memory() (memory int64) {
	withProc(func(proc proctree.Proc) {
		self, _ := proc.Read(os.Getpid())
		memory = proc.InUse(self)
	})
	return memory
}

// Descriptors counts this process's.
func Descriptors() int { return len(fstree.List("/proc/self/fd")) }
