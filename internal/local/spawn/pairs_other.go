//go:build unix && !linux

package spawn

import (
	"os"
	"syscall"
)

func rawSocketPair(kind int) ([2]int, error) {
	return closingOnExec("socketpair", func() ([2]int, error) { return syscall.Socketpair(syscall.AF_UNIX, kind, 0) })
}

func rawPipe() ([2]int, error) {
	return closingOnExec("pipe", func() (ends [2]int, err error) {
		err = syscall.Pipe(ends[:])
		return ends, err
	})
}

// closingOnExec holds off forks, as not every Unix has SOCK_CLOEXEC and pipe2.
func closingOnExec(call string, open func() ([2]int, error)) ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := open()
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	return fds, os.NewSyscallError(call, err)
}
