//go:build unix

package engine

import (
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// stdio is the three pipes of one command.
type stdio struct {
	ours   [3]*os.File
	theirs [3]*os.File
	pumps  sync.WaitGroup
	closed atomic.Bool
}

func newStdio() (*stdio, error) {
	s := new(stdio)
	for i := range s.ours {
		r, w, err := os.Pipe()
		if err != nil {
			s.close()
			return nil, unavailable("make a pipe: %w", err)
		}
		if s.ours[i], s.theirs[i] = r, w; i == 0 {
			s.ours[i], s.theirs[i] = w, r
		}
		// A command of another user must be able to open /dev/stdout.
		_ = s.theirs[i].Chmod(0o666)
	}
	return s, nil
}

// handedOver closes the command's ends, once it has its own copies.
func (s *stdio) handedOver() { closeFiles(s.theirs[:]) }

func (s *stdio) close() {
	s.closed.Store(true)
	closeFiles(s.theirs[:])
	closeFiles(s.ours[:])
}

func closeFiles(files []*os.File) {
	for _, f := range files {
		if f != nil {
			_ = f.Close()
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// start moves bytes until finish.
func (s *stdio) start(stdin io.Reader, stdout, stderr io.Writer) {
	if stdin != nil {
		go func() {
			// After a failure the pipe stays open until the command has been killed,
			// or it would take what it has read for the whole input.
			if _, err := io.Copy(struct{ io.Writer }{s.ours[0]}, stdin); err == nil {
				_ = s.ours[0].Close()
			}
		}()
	}
	s.pumps.Go(func() { pump(s.ours[1], stdout) })
	s.pumps.Go(func() { pump(s.ours[2], stderr) })
}

// finish delivers what the command wrote before it ended. It does not wait for
// EOF, as a background process may hold the pipes.
func (s *stdio) finish() {
	_ = s.ours[0].Close()
	for _, f := range s.ours[1:] {
		_ = f.SetReadDeadline(time.Unix(1, 0))
	}
	s.pumps.Wait()
}

// pump copies r to w up to EOF or, once the deadline is set, up to what the
// pipe then holds. It closes r at EOF.
func pump(r *os.File, w io.Writer) {
	buf := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buf)
	for {
		n, err := r.Read(buf[:])
		if n > 0 {
			_, _ = w.Write(buf[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			_ = r.Close()
			return
		}
	}
	_ = r.SetReadDeadline(time.Time{})
	raw, err := r.SyscallConn()
	if err != nil {
		return
	}
	// A read that does not fill the buffer has emptied the pipe. The bound, the
	// largest pipe that Linux grants, is for a writer that keeps it full.
	for range (1 << 20) / len(buf) {
		n := -1
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf[:]) })
		if n > 0 {
			_, _ = w.Write(buf[:n])
		}
		if n == 0 {
			_ = r.Close()
		}
		if n < len(buf) {
			return
		}
	}
}

// discardRest drops what background processes write later, so that they neither
// block nor die of SIGPIPE. It returns at EOF, or after close.
func (s *stdio) discardRest() {
	var both sync.WaitGroup
	for _, f := range s.ours[1:] {
		both.Go(func() { _, _ = io.Copy(io.Discard, struct{ io.Reader }{f}) })
	}
	both.Wait()
	s.close()
}
