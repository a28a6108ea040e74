package supervisor

import (
	"syscall"
	"unsafe"
)

// capabilityHeader asks for version 3 of capset, for the calling thread.
var capabilityHeader = [2]uint32{0x20080522}

// shedPrivilege gives up this thread's capabilities, unless it is root's. Any
// user can start a binary that has file capabilities in one of the roles.
func shedPrivilege() bool {
	if syscall.Getuid() == 0 {
		return true
	}
	header, none := capabilityHeader, [6]uint32{}
	_, _, errno := syscall.RawSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0)
	return errno == 0
}

func survivesExec(fd int) bool {
	flags, _, errno := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
	return errno == 0 && flags&syscall.FD_CLOEXEC == 0
}

// stopIgnoring gives a signal its default action.
func stopIgnoring(signal syscall.Signal) {
	var action [8]uintptr
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
}
