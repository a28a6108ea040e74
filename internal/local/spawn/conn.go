//go:build linux && (amd64 || arm64)

package spawn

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

	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/plan"
)

// Patience bounds each wait for a process of ours, which normally takes
// microseconds.
const Patience = 30 * time.Second

// ErrGone means that the process at the other end of a Conn has ended.
var ErrGone = errors.New("the sandbox's process was killed")

// BeforeSend is for tests. It may change each plan before it is sent.
var BeforeSend func(*plan.Plan)

// A Conn is the host's end of the control connection to a process that runs a plan.
type Conn struct {
	file *os.File
	raw  syscall.RawConn
	plan *plan.Plan // the one that the process is running
}

func connTo(file *os.File, p *plan.Plan) *Conn {
	raw, _ := file.SyscallConn()
	return &Conn{file: file, raw: raw, plan: p}
}

func newConn(p *plan.Plan) (ours *Conn, theirs *os.File, err error) {
	file, theirs, err := SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, nil, err
	}
	c := connTo(file, p)
	// With this option the kernel tells each sender's id, as the host numbers it.
	_ = c.raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1) })
	if err != nil {
		CloseFiles(file, theirs)
		return nil, nil, fault.Unavailable("set up a socket: %w", err)
	}
	return c, theirs, nil
}

func encode(p *plan.Plan) ([]byte, error) {
	if BeforeSend != nil {
		p = p.Clone()
		BeforeSend(p)
	}
	return p.Encode()
}

// Start asks the process at c, which must be serving, to fork a process that
// runs p. That process gets the files as plan.File(1) and so on.
func (c *Conn) Start(p *plan.Plan, files ...*os.File) (*Conn, error) {
	encoded, err := encode(p)
	if err != nil {
		return nil, fault.Unavailable("start a sandbox: %w", err)
	}
	first, rest := encoded, []byte(nil)
	if len(encoded) > plan.MaxPacket {
		first, _ = p.Loader().Encode()
		rest = encoded
	}
	child, theirs, err := newConn(p)
	if err != nil {
		return nil, err
	}
	_ = c.file.SetWriteDeadline(time.Now().Add(Patience))
	err = c.send(first, append([]*os.File{theirs}, files...))
	_ = theirs.Close()
	if err == nil && rest != nil {
		_ = child.file.SetWriteDeadline(time.Now().Add(Patience))
		err = child.sendInPackets(rest)
		_ = child.file.SetWriteDeadline(time.Time{})
	}
	if err != nil {
		child.Close()
		return nil, fault.Unavailable("start a sandbox: %w", err)
	}
	return child, nil
}

// Plan returns the plan that the process was last sent.
func (c *Conn) Plan() *plan.Plan { return c.plan }

// Resume sends the plan that the process awaits. It gets the files as
// plan.LateFile(0) and so on.
func (c *Conn) Resume(p *plan.Plan, files ...*os.File) error {
	c.plan = p
	encoded, err := encode(p)
	if err != nil {
		return err
	}
	return c.sendInPackets(encoded, files...)
}

func (c *Conn) sendInPackets(encoded []byte, files ...*os.File) error {
	for packet := range slices.Chunk(encoded, 64<<10) {
		if err := c.send(packet, files); err != nil {
			return err
		}
		files = nil
	}
	return nil
}

func (c *Conn) send(packet []byte, files []*os.File) (err error) {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	waitErr := c.raw.Write(func(fd uintptr) bool {
		err = unix.Sendmsg(int(fd), packet, rights, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	})
	return connError(waitErr, err)
}

func connError(waitErr, err error) error {
	switch {
	case waitErr != nil:
		return waitErr
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET), errors.Is(err, io.EOF):
		return ErrGone
	case errors.Is(err, unix.ETOOMANYREFS):
		return fmt.Errorf("this user's processes are passing more descriptors than this one may open; raise ulimit -n: %w", err)
	}
	return err
}

// A Message is a report and what came with it.
type Message struct {
	plan.Report
	// Sender is the process's id as the host numbers it.
	Sender int
	// Files are the descriptors that came with a Ready report. The receiver closes
	// them.
	Files Handed
}

// Handed holds descriptors by the names that a plan gave them.
type Handed map[string]int

// Take returns a descriptor, which the caller then owns, or -1.
func (h Handed) Take(name string) int {
	fd, ok := h[name]
	if !ok {
		return -1
	}
	delete(h, name)
	return fd
}

// Close closes the descriptors that have not been taken.
func (h Handed) Close() {
	for name := range h {
		_ = unix.Close(h.Take(name))
	}
}

// Read waits for the next report.
func (c *Conn) Read() (Message, error) {
	var m Message
	var packet [plan.ReportSize + 1]byte
	var control [64 + 4*plan.MaxHanded]byte
	var n, controlLen, flags int
	var err error
	waitErr := c.raw.Read(func(fd uintptr) bool {
		n, controlLen, flags, _, err = unix.Recvmsg(int(fd), packet[:], control[:], unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	})
	if err == nil && n == 0 {
		err = io.EOF
	}
	if err := connError(waitErr, err); err != nil {
		return m, err
	}
	fds := m.readControl(control[:controlLen])
	m.Report, err = plan.ParseReport(packet[:n])
	if flags&unix.MSG_CTRUNC != 0 {
		err = unix.EMFILE // the kernel dropped a descriptor that the host had no room for
	}
	if len(fds) > 0 && err == nil && m.Kind == plan.Ready && len(fds) == len(c.plan.Handed()) {
		m.Files = Handed{}
		for i, name := range c.plan.Handed() {
			m.Files[name] = fds[i]
		}
		return m, nil
	}
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
	return m, err
}

// readControl notes the sender, and returns the descriptors that came.
func (m *Message) readControl(control []byte) (fds []int) {
	extras, _ := unix.ParseSocketControlMessage(control)
	for _, extra := range extras {
		if extra.Header.Type == unix.SCM_CREDENTIALS {
			if creds, err := unix.ParseUnixCredentials(&extra); err == nil {
				m.Sender = int(creds.Pid)
			}
		} else if rights, err := unix.ParseUnixRights(&extra); err == nil {
			fds = append(fds, rights...)
		}
	}
	return fds
}

// A StepError is a system call of a sandbox's set-up that failed.
type StepError struct {
	Step  string
	Errno unix.Errno
}

func (e *StepError) Error() string { return fmt.Sprintf("%s: %v", e.Step, e.Errno) }
func (e *StepError) Unwrap() error { return e.Errno }

// Failure returns the error that a Failed report stands for.
func (c *Conn) Failure(m Message) *StepError {
	return &StepError{c.plan.StepOf(m.Report), unix.Errno(m.Errno)}
}

// AwaitReady waits for the process's Ready report.
func (c *Conn) AwaitReady(ctx context.Context) (Message, error) {
	// A process that was started ahead has usually reported already.
	if c.Quiet() {
		defer c.boundReads(ctx)()
	}
	m, err := c.Read()
	switch {
	case err != nil && ctx.Err() != nil:
		return m, ctx.Err()
	case err != nil:
	case m.Kind == plan.Failed:
		err = c.Failure(m)
	case m.Kind != plan.Ready:
		err = ErrGone
	default:
		return m, nil
	}
	return m, fault.Unavailable("prepare a sandbox: %w", err)
}

// boundReads makes reads fail after Patience or when ctx ends, until undo is called.
func (c *Conn) boundReads(ctx context.Context) (undo func()) {
	c.SetReadDeadline(time.Now().Add(Patience))
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(interrupted)
		c.SetReadDeadline(time.Unix(1, 0))
	})
	return func() {
		if !stop() {
			<-interrupted
		}
		c.SetReadDeadline(time.Time{})
	}
}

// SetReadDeadline makes Read fail with [os.ErrDeadlineExceeded] from t on.
func (c *Conn) SetReadDeadline(t time.Time) { _ = c.file.SetReadDeadline(t) }

// Quiet reports whether the process has neither sent anything nor ended.
func (c *Conn) Quiet() bool {
	var err error
	_ = c.raw.Control(func(fd uintptr) {
		_, _, err = unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	})
	return errors.Is(err, unix.EAGAIN)
}

// Shut asks a reaper or a server to end all that it started. Its reports can
// still be read.
func (c *Conn) Shut() {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_WR) })
}

// Close ends the connection, upon which the process ends what it started and exits.
func (c *Conn) Close() {
	// A fork of the host may hold a copy of the socket for a moment, so closing
	// alone might go unnoticed.
	_ = c.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	_ = c.file.Close()
}
