//go:build amd64 || arm64

package headstart

import (
	"runtime"
	"syscall"
	"unsafe"
)

// A short run spends a fifth of its time on page faults, and a huge page takes one fault
// for 2 MiB. The calls here are advice, which changes no content. If the kernel does not
// take it, the run is only slower.

const (
	hugePage = 2 << 20
	collapse = 25 // MADV_COLLAPSE, which merges small pages at once
)

// nearHeapEnd is allocated only to learn where the heap ends. It is too large for a size
// class, so Go takes it from unused pages, and it is global so that it is not on the stack.
var nearHeapEnd *[33 << 10]byte

// useHugePagesForHeap covers the part of the heap that the package initializers are
// about to fill.
func useHugePagesForHeap() {
	nearHeapEnd = new([33 << 10]byte)
	start := uintptr(unsafe.Pointer(nearHeapEnd)) &^ (hugePage - 1)
	nearHeapEnd = nil
	advise(start, start+hugePage, collapse)
	advise(start+hugePage, start+2*hugePage, syscall.MADV_HUGEPAGE) // which has no pages yet
}

// useHugePagesForProgram covers the program's code and constants, which lie between the
// runtime's code and the variables. The kernel reads a program from disk in small pages.
// Once they are merged in its page cache, later runs find them so.
func useHugePagesForProgram() {
	inRuntime := runtime.GC
	code := **(**uintptr)(unsafe.Pointer(&inRuntime)) // a func value points to its code's address
	variables := uintptr(unsafe.Pointer(&nearHeapEnd))
	advise((code+hugePage-1)&^(hugePage-1), variables&^(hugePage-1), collapse)
}

func advise(start, end, advice uintptr) {
	if start < end {
		_, _, _ = syscall.RawSyscall(syscall.SYS_MADVISE, start, end-start, advice)
	}
}
