package supervisor

import (
	"strconv"
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/local/plan"
)

// inBSS stands for the program's variables.
var inBSS byte

// makeForksLean keeps memory that a plan's process never touches out of every fork: the
// Go heap, the runtime's sparse tables, the threads' stacks, and the C library. Copying
// their mappings and page tables is otherwise much of the cost of a sandbox.
//
// It must be called on the thread that forks. If it fails, forks are only slower.
func makeForksLean(machine *plan.Machine) {
	unneeded, _ := unneededMemory(machine)
	advise(unneeded, syscall.MADV_DONTFORK)
}

// withoutSecrets calls fork while the unneeded memory is kept out of forks, and so is the
// main thread's stack, which has the arguments and the environment. If that cannot be
// done, it returns false and does not call fork.
func withoutSecrets(machine *plan.Machine, fork func()) bool {
	all, stack := unneededMemory(machine)
	all = append(all, stack)
	defer advise(all, syscall.MADV_DOFORK)
	// Go's copy of the environment is in the same mapping as this slice.
	heap := around(uintptr(unsafe.Pointer(&all[0])), 0)
	if stack == (span{}) || !heap.overlapsAny(all) || !advise(all, syscall.MADV_DONTFORK) {
		return false
	}
	fork()
	return true
}

// advise reports whether the kernel took the advice for every span.
func advise(spans []span, advice uintptr) (ok bool) {
	ok = true
	for _, s := range spans {
		_, _, errno := syscall.RawSyscall(syscall.SYS_MADVISE, s.start, s.end-s.start, advice)
		ok = ok && errno == 0
	}
	return ok
}

// unneededMemory returns the mappings that a fork of this thread can do without, and
// the main thread's stack. The kernel lists that after them, so it is zero if the
// listing was cut short.
func unneededMemory(machine *plan.Machine) (unneeded []span, stack span) {
	const getFS = 0x1003
	var threadLocal uintptr
	if _, _, errno := syscall.RawSyscall(syscall.SYS_ARCH_PRCTL, getFS, uintptr(unsafe.Pointer(&threadLocal)), 0); errno != 0 {
		return nil, span{}
	}
	fd, err := syscall.Open("/proc/self/maps", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, span{}
	}
	defer func() { _ = syscall.Close(fd) }()
	needed := []span{
		around(uintptr(unsafe.Pointer(machine)), 0),
		around(uintptr(unsafe.Pointer(&inBSS)), 0),
		around(threadLocal, 64<<10), // Go and the kernel both use what is on either side
	}
	readRecords(fd, '\n', func(line string) bool {
		switch mapping, name := parseMapping(line); {
		case name == "[stack]":
			stack = mapping
		case dispensable(name) && !mapping.overlapsAny(needed):
			unneeded = join(unneeded, mapping)
		}
		return true
	})
	return unneeded, stack
}

// A span is a range of addresses.
type span struct{ start, end uintptr }

func around(address, margin uintptr) span {
	return span{address - min(address, margin), address + margin + 1}
}

// join appends next to spans, as part of the last if it begins where that ends.
func join(spans []span, next span) []span {
	if last := len(spans) - 1; last >= 0 && spans[last].end == next.start {
		spans[last].end = next.end
		return spans
	}
	return append(spans, next)
}

func (s span) overlapsAny(others []span) bool {
	for _, other := range others {
		if s.start < other.end && other.start < s.end {
			return true
		}
	}
	return false
}

// parseMapping reads a line of /proc/self/maps.
func parseMapping(line string) (_ span, name string) {
	addresses, name := cut(line, ' ')
	for range 4 { // the permissions, offset, device and inode
		_, name = cut(name, ' ')
	}
	for name != "" && name[0] == ' ' {
		name = name[1:]
	}
	first, last := cut(addresses, '-')
	start, startErr := strconv.ParseUint(first, 16, 64)
	end, endErr := strconv.ParseUint(last, 16, 64)
	if startErr != nil || endErr != nil {
		return span{}, name
	}
	return span{uintptr(start), uintptr(end)}, name
}

// dispensable reports whether a mapping's name is that of anonymous memory or the C library.
func dispensable(name string) bool {
	anonymous := name == "" || name == "[heap]" || len(name) > 6 && name[:6] == "[anon:"
	return anonymous || hasSuffix(name, "/libc.so.6") || hasSuffix(name, "/ld-linux-x86-64.so.2")
}

func hasSuffix(s, suffix string) bool {
	return len(s) >= len(suffix) && s[len(s)-len(suffix):] == suffix
}

// cut is strings.Cut, which this package cannot import.
func cut(s string, separator byte) (before, after string) {
	for i := range len(s) {
		if s[i] == separator {
			return s[:i], s[i+1:]
		}
	}
	return s, ""
}
