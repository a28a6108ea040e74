//go:build amd64 || arm64

package headstart

import (
	"syscall"
	"unsafe"
)

// nearHeapEnd is too large for a size class, so Go takes it from unused pages.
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
	// The huge page that the heap is in has small pages already, so only the next can be whole.
	next := start&^(hugePage-1) + hugePage
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, next, hugePage, syscall.MADV_HUGEPAGE)
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, next-start, populateWrite)
}
