//go:build amd64 || arm64

package headstart

import (
	"syscall"
	"unsafe"
)

// nearHeapEnd is allocated only to learn where the heap ends. It is too large for a size
// class, so Go takes it from unused pages, and it is global so that it is not on the stack.
var nearHeapEnd *[33 << 10]byte

// faultInHeap asks the kernel at once for the memory that the package initializers are
// about to fill. That is over 2 MiB, which would otherwise take a fault for each page.
//
// Both calls are advice, which changes no content. If the kernel does not know them, or
// the heap grows elsewhere, the run is only slower.
func faultInHeap() {
	const hugePage, populateWrite = 2 << 20, 23
	nearHeapEnd = new([33 << 10]byte)
	start := uintptr(unsafe.Pointer(nearHeapEnd)) &^ uintptr(syscall.Getpagesize()-1)
	nearHeapEnd = nil
	// The 2 MiB in which the heap ends have small pages already, so the rest of them is
	// filled in now. The next 2 MiB can still be one huge page.
	next := start&^(hugePage-1) + hugePage
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, next, hugePage, syscall.MADV_HUGEPAGE)
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, next-start, populateWrite)
}
