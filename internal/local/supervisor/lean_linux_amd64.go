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
	const getFS = 0x1003
	var threadLocal uintptr
	if _, _, errno := syscall.RawSyscall(syscall.SYS_ARCH_PRCTL, getFS, uintptr(unsafe.Pointer(&threadLocal)), 0); errno != 0 {
		return
	}
	fd, err := syscall.Open("/proc/self/maps", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = syscall.Close(fd) }()
	needed := []span{
		around(uintptr(unsafe.Pointer(machine)), 0),
		around(uintptr(unsafe.Pointer(&inBSS)), 0),
		around(threadLocal, 64<<10), // Go and the kernel both use what is on either side
	}
	var unneeded []span
	readRecords(fd, '\n', func(line string) bool {
		if mapping, ok := dispensable(line); ok && !mapping.overlapsAny(needed) {
			unneeded = append(unneeded, mapping)
		}
		return true
	})
	for _, s := range unneeded {
		_, _, _ = syscall.RawSyscall(syscall.SYS_MADVISE, s.start, s.end-s.start, syscall.MADV_DONTFORK)
	}
}

// A span is a range of addresses.
type span struct{ start, end uintptr }

func around(address, margin uintptr) span {
	return span{address - min(address, margin), address + margin + 1}
}

func (s span) overlapsAny(others []span) bool {
	for _, other := range others {
		if s.start < other.end && other.start < s.end {
			return true
		}
	}
	return false
}

// dispensable parses a line of /proc/self/maps, and reports whether it describes
// anonymous memory or the C library.
func dispensable(line string) (_ span, ok bool) {
	addresses, rest := cut(line, ' ')
	for range 4 { // the permissions, offset, device and inode
		_, rest = cut(rest, ' ')
	}
	for rest != "" && rest[0] == ' ' {
		rest = rest[1:]
	}
	anonymous := rest == "" || rest == "[heap]" || len(rest) > 6 && rest[:6] == "[anon:"
	if !anonymous && !hasSuffix(rest, "/libc.so.6") && !hasSuffix(rest, "/ld-linux-x86-64.so.2") {
		return span{}, false
	}
	first, last := cut(addresses, '-')
	start, startErr := strconv.ParseUint(first, 16, 64)
	end, endErr := strconv.ParseUint(last, 16, 64)
	return span{uintptr(start), uintptr(end)}, startErr == nil && endErr == nil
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
