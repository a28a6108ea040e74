//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/plan"
)

// patience bounds each wait for a process of ours, which normally takes
// microseconds.
const patience = 30 * time.Second

// errGone means that the process at the other end of a link has ended.
var errGone = errors.New("the sandbox's process was killed")

// A link is the host's end of the socket to a process that runs a plan.
type link struct {
	file *os.File
	raw  syscall.RawConn
	plan *plan.Plan
}

func rawSocketPair(kind int) ([2]int, error) {
	return unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
}

func newLink(p *plan.Plan) (ours *link, theirs *os.File, err error) {
	file, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, nil, err
	}
	l := &link{file: file, plan: p}
	l.raw, _ = file.SyscallConn()
	// The kernel then tells each sender's id, as the host numbers it.
	_ = l.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	return l, theirs, nil
}

// spawn has the server at l start a process for p. The files follow its link as
// plan.File(1) and so on.
func (l *link) spawn(p *plan.Plan, files ...*os.File) (*link, error) {
	packet := p.Encode()
	if len(packet) > plan.MaxPacket || len(files) >= plan.MaxFiles {
		return nil, unavailable("there are too many mounts and toolchains on PATH for one sandbox")
	}
	child, theirs, err := newLink(p)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	fds := []int{int(theirs.Fd())}
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	_ = l.file.SetWriteDeadline(time.Now().Add(patience))
	if err := l.send(packet, unix.UnixRights(fds...)); err != nil {
		child.close()
		return nil, unavailable("start a sandbox: %w", err)
	}
	return child, nil
}

// resume sends the plan that the process awaits.
func (l *link) resume(p *plan.Plan) error {
	l.plan = p
	encoded := p.Encode()
	if len(encoded) > plan.MaxSize {
		return unix.E2BIG
	}
	for packet := range slices.Chunk(encoded, 64<<10) {
		if err := l.send(packet, nil); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) send(packet, control []byte) (err error) {
	waitErr := l.raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), packet, control, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	})
	return linkError(waitErr, err)
}

func linkError(waitErr, err error) error {
	switch {
	case waitErr != nil:
		return waitErr
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET), errors.Is(err, io.EOF):
		return errGone
	}
	return err
}

// A message is a report and what came with it.
type message struct {
	plan.Report
	sender int // as the host numbers it
	file   int // or -1
}

func (l *link) read() (message, error) {
	m := message{file: -1}
	var packet [plan.ReportSize + 1]byte
	var control [64]byte
	var n, controlLen, flags int
	var err error
	waitErr := l.raw.Read(func(fd uintptr) bool {
		n, controlLen, flags, _, err = unix.Recvmsg(int(fd), packet[:], control[:], unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err == nil && n == 0 {
		err = io.EOF
	}
	if err := linkError(waitErr, err); err != nil {
		return m, err
	}
	extras, _ := unix.ParseSocketControlMessage(control[:controlLen])
	for _, extra := range extras {
		if extra.Header.Type == unix.SCM_CREDENTIALS {
			if creds, err := unix.ParseUnixCredentials(&extra); err == nil {
				m.sender = int(creds.Pid)
			}
		} else if fds, err := unix.ParseUnixRights(&extra); err == nil {
			for _, fd := range fds {
				closeFD(m.file)
				m.file = fd
			}
		}
	}
	if m.Report, err = plan.ParseReport(packet[:n]); flags&unix.MSG_CTRUNC != 0 {
		err = unix.EMFILE
	}
	if err != nil || m.Kind != plan.Ready {
		closeFD(m.file)
		m.file = -1
	}
	return m, err
}

func closeFD(fd int) {
	if fd >= 0 {
		_ = unix.Close(fd)
	}
}

// A stepError is a system call of a plan that failed.
type stepError struct {
	step  string
	errno unix.Errno
}

func (e *stepError) Error() string { return fmt.Sprintf("%s: %v", e.step, e.errno) }
func (e *stepError) Unwrap() error { return e.errno }

func (l *link) failure(m message) *stepError {
	return &stepError{l.plan.StepOf(m.Report), unix.Errno(m.Errno)}
}

// ready waits for the process to say that it is.
func (l *link) ready(ctx context.Context) (message, error) {
	if l.quiet() {
		_ = l.file.SetReadDeadline(time.Now().Add(patience))
		interrupted := make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			defer close(interrupted)
			_ = l.file.SetReadDeadline(time.Unix(1, 0))
		})
		defer func() {
			if !stop() {
				<-interrupted
			}
			_ = l.file.SetReadDeadline(time.Time{})
		}()
	}
	m, err := l.read()
	switch {
	case err != nil && ctx.Err() != nil:
		return m, ctx.Err()
	case err != nil:
	case m.Kind == plan.Failed:
		err = l.failure(m)
	case m.Kind != plan.Ready:
		err = errGone
	default:
		return m, nil
	}
	return m, unavailable("prepare a sandbox: %w", err)
}

// quiet reports whether the process has neither sent anything nor ended.
func (l *link) quiet() bool {
	var err error
	_ = l.raw.Control(func(fd uintptr) {
		_, _, err = unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	})
	return errors.Is(err, unix.EAGAIN)
}

// shut asks a keeper or a server to end all that it started. Its reports can
// still be read.
func (l *link) shut() {
	_ = l.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
}

func (l *link) close() {
	// A fork of the host may hold a copy of the socket for a moment.
	_ = l.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	_ = l.file.Close()
}
