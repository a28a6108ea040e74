package luaworker

import "syscall"

// yieldCore lets a process that is waiting for this core run first.
func yieldCore() { _, _, _ = syscall.RawSyscall(syscall.SYS_SCHED_YIELD, 0, 0, 0) }
