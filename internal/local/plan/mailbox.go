//go:build linux && (amd64 || arm64)

package plan

import (
	"syscall"
	"unsafe"
)

// A mailbox holds the buffers with which one process uses its control connection.
type mailbox struct {
	report  Report
	now     syscall.Timespec
	message msghdr
	buffer  [2]uintptr // an iovec
	control struct {
		syscall.Cmsghdr
		fds [MaxFiles]int32
	}
}

// msghdr is syscall.Msghdr without Go pointers.
type msghdr struct{ name, nameLen, iov, iovLen, control, controlLen, flags uintptr }

//go:nosplit
//go:norace
//go:nocheckptr
func (m *mailbox) prepareMessage(buffer unsafe.Pointer, length, controlLen uintptr) {
	m.buffer[0], m.buffer[1] = uintptr(buffer), length
	m.message.iov, m.message.iovLen = uintptr(unsafe.Pointer(&m.buffer)), 1
	m.message.control, m.message.controlLen = uintptr(unsafe.Pointer(&m.control)), controlLen
}

// send sends the report, with as many of the attached descriptors as files says.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *mailbox) send(conn uintptr, kind int64, files uintptr) int {
	m.report.Kind = kind
	m.control.Len, m.control.Level, m.control.Type = 0, syscall.SOL_SOCKET, syscall.SCM_RIGHTS
	if files > 0 {
		m.control.Len = uint64(syscall.SizeofCmsghdr + 4*files)
	}
	m.prepareMessage(unsafe.Pointer(&m.report), unsafe.Sizeof(m.report), uintptr(m.control.Len))
	return sys(syscall.SYS_SENDMSG, conn, uintptr(unsafe.Pointer(&m.message)), syscall.MSG_NOSIGNAL, 0)
}

//go:nosplit
//go:norace
//go:nocheckptr
func (m *mailbox) noteTime() {
	m.report.Time = 0
	if sys(syscall.SYS_CLOCK_GETTIME, clockMonotonic, uintptr(unsafe.Pointer(&m.now)), 0, 0) == 0 {
		m.report.Time = m.now.Sec*1e9 + m.now.Nsec
	}
}
