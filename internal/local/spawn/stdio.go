//go:build unix

package spawn

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/fault"
)

// Stdio is the three pipes of one command.
type Stdio struct {
	// Theirs are the command's ends, in the order of its descriptors.
	Theirs [3]*os.File

	ours    [3]*os.File
	pumps   atomic.Int32  // how many are running
	writing atomic.Int32  // how many of them are inside a caller's Write
	ended   chan struct{} // closed when the last has returned
	closed  atomic.Bool

	terminal *Terminal // if set, it stands in for the pipes
}

// NewStdio makes the pipes.
func NewStdio() (*Stdio, error) {
	s := &Stdio{ended: make(chan struct{})}
	for i := range s.ours {
		var err error
		if s.ours[i], s.Theirs[i], err = newPipe(i == 0); err != nil {
			s.Close()
			return nil, fault.Unavailable("make a pipe: %w", err)
		}
		// A command of another user must be able to open /dev/stdout.
		_ = s.Theirs[i].Chmod(0o666)
	}
	return s, nil
}

// newPipe is like os.Pipe, but registers only our end with Go's poller, which saves
// several system calls for each command.
func newPipe(isInput bool) (ours, theirs *os.File, err error) {
	ends, err := rawPipe()
	if err != nil {
		return nil, nil, err
	}
	if isInput {
		ends[0], ends[1] = ends[1], ends[0]
	}
	return openPair(ends, "pipe")
}

// UseTerminal makes Start move bytes through t in place of the pipes. s then owns t.
func (s *Stdio) UseTerminal(t *Terminal) {
	CloseFiles(s.ours[:]...)
	s.terminal, s.ours = t, [3]*os.File{1: t.master}
}

// CloseTheirs closes the command's ends, once it has its own copies.
func (s *Stdio) CloseTheirs() { CloseFiles(s.Theirs[:]...) }

// Close closes every end.
func (s *Stdio) Close() {
	s.closed.Store(true)
	CloseFiles(s.Theirs[:]...)
	CloseFiles(s.ours[:]...)
}

// Closed reports whether Close was called.
func (s *Stdio) Closed() bool { return s.closed.Load() }

// CloseFiles closes the files that are not nil.
func CloseFiles(files ...*os.File) {
	for _, f := range files {
		if f != nil {
			_ = f.Close()
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// Start moves bytes until Finish is called.
func (s *Stdio) Start(stdin io.Reader, stdout, stderr io.Writer) {
	switch {
	case s.terminal != nil:
		go s.terminal.typeIn(stdin)
	case stdin != nil:
		go func() {
			// After a failure the pipe stays open until the command has been killed,
			// or it would take what it has read for the whole input.
			if _, err := io.Copy(struct{ io.Writer }{s.ours[0]}, stdin); err == nil {
				s.CloseInput()
			}
		}()
	}
	s.pumps.Store(2)
	for i, w := range []io.Writer{stdout, stderr} {
		go func() {
			if r := s.ours[1+i]; r != nil {
				s.pump(r, w)
			}
			if s.pumps.Add(-1) == 0 {
				close(s.ended)
			}
		}()
	}
}

// CloseInput gives the readers of the command's stdin EOF.
func (s *Stdio) CloseInput() { _ = s.ours[0].Close() }

// Ended is closed once both outputs have been delivered up to EOF.
func (s *Stdio) Ended() <-chan struct{} { return s.ended }

// Delivering reports whether output is waiting for the caller's writer.
func (s *Stdio) Delivering() bool { return s.writing.Load() > 0 }

// Finish delivers what the pipes hold now. It does not wait for EOF, as a
// background process may keep them open.
func (s *Stdio) Finish() {
	s.CloseInput()
	for _, f := range s.ours[1:] {
		_ = f.SetReadDeadline(time.Unix(1, 0))
	}
	<-s.ended
}

// deliver reports whether w still has a reader.
func (s *Stdio) deliver(w io.Writer, p []byte) bool {
	s.writing.Add(1)
	defer s.writing.Add(-1)
	_, err := w.Write(p)
	return !errors.Is(err, unix.EPIPE)
}

// pump copies r to w up to EOF or, once the deadline is set, up to what the
// pipe then holds. It closes r at EOF, and when w has lost its reader, so that the
// command finds its own pipe broken.
func (s *Stdio) pump(r *os.File, w io.Writer) {
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	for {
		n, err := r.Read(buf[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil && s.terminal != nil {
			return // closing the master would hang up on a command that is still running
		}
		if err != nil || !s.deliver(w, buf[:n]) {
			_ = r.Close()
			return
		}
	}
	_ = r.SetReadDeadline(time.Time{})
	raw, err := r.SyscallConn()
	if err != nil {
		return
	}
	// The bound, the largest pipe that Linux grants, is for a writer that keeps it full.
	for left := 1 << 20; left > 0; {
		n := -1
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf[:]) })
		if n < 0 {
			return
		}
		if n == 0 || !s.deliver(w, buf[:n]) {
			_ = r.Close()
			return
		}
		// A read that does not fill the buffer has emptied a pipe, but not a terminal.
		if left -= n; n < len(buf) && s.terminal == nil {
			return
		}
	}
}

// DiscardRest drops what background processes write later, so that they neither
// block nor die of SIGPIPE. It returns at EOF, or after Close.
func (s *Stdio) DiscardRest() {
	var both sync.WaitGroup
	for _, f := range s.ours[1:] {
		both.Go(func() { _, _ = io.Copy(io.Discard, struct{ io.Reader }{f}) })
	}
	both.Wait()
	s.Close()
}
