package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
	"unicode/utf8"
)

// Once a run's context has ended, the caller's writers get this long for one
// Write, and for all that is left.
const (
	writeGrace = time.Second
	drainGrace = 5 * time.Second
)

// streams stands between a driver and the caller's reader and writers, so that
// one that fails, panics or blocks ends the run with an error.
type streams struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	writing sync.Mutex // held while a live writer is called; guards the next three
	chunk   []byte
	giveUp  time.Time
	stalled error

	mu       sync.Mutex
	fault    error
	finished bool
}

func newStreams(ctx context.Context, cancel context.CancelCauseFunc) *streams {
	return &streams{ctx: ctx, cancel: cancel}
}

func (s *streams) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fault == nil && !s.finished {
		s.fault = err
		s.cancel(err)
	}
}

func (s *streams) over() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.finished || s.fault != nil
}

// finish cuts the caller's streams off. It returns the error of the first that
// failed, and of a writer that had to be abandoned.
func (s *streams) finish() (fault, stalled error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	return s.fault, s.stalled
}

// guarded calls a method of the caller's and turns its panic into an error,
// since it runs on a goroutine where the caller could not recover.
func guarded(call func([]byte) (int, error), p []byte) (n int, err error) {
	defer func() {
		if v := recover(); v != nil {
			n, err = 0, fmt.Errorf("panic: %v", v)
		}
	}()
	return call(p)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (s *streams) input(r io.Reader) io.Reader {
	if r == nil {
		return nil
	}
	return readerFunc(func(p []byte) (int, error) {
		if s.over() {
			return 0, io.ErrClosedPipe
		}
		n, err := guarded(r.Read, p)
		if err != nil && !errors.Is(err, io.EOF) {
			s.fail(fmt.Errorf("sandbox: read Stdin: %w", err))
		}
		return n, err
	})
}

// forward writes p to a live writer, on a goroutine that can be left behind.
func (s *streams) forward(name string, w io.Writer, p []byte) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.stalled != nil || s.over() {
		return
	}
	s.chunk = append(s.chunk[:0], p...)
	chunk, done := s.chunk, make(chan error, 1)
	go func() {
		n, err := guarded(w.Write, chunk)
		if err == nil && n < len(chunk) {
			err = io.ErrShortWrite
		}
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-s.ctx.Done():
		if s.giveUp.IsZero() {
			s.giveUp = time.Now().Add(drainGrace)
		}
		select {
		case err = <-done:
		case <-time.After(min(writeGrace, time.Until(s.giveUp))):
			s.stalled = fmt.Errorf("sandbox: write %s: still blocked after the deadline, so it missed output", name)
		}
	}
	if err != nil {
		s.fail(fmt.Errorf("sandbox: write %s: %w", name, err))
	}
}

// An output keeps the start of one stream and forwards all of it.
type output struct {
	streams *streams
	name    string
	live    io.Writer
	limit   int64

	mu        sync.Mutex
	kept      []byte
	truncated bool
}

func (s *streams) output(name string, live io.Writer, limit int64) *output {
	return &output{streams: s, name: name, live: live, limit: limit}
}

// needs is the stream's limit for the driver: a byte past the cap shows that
// there was more.
func (o *output) needs() int64 {
	if o.live != nil || o.limit == Unlimited {
		return 0
	}
	return o.limit + 1
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	n := min(int64(len(p)), o.limit-int64(len(o.kept)))
	o.kept = append(o.kept, p[:n]...)
	o.truncated = o.truncated || n < int64(len(p))
	o.mu.Unlock()
	if o.live != nil && len(p) > 0 {
		o.streams.forward(o.name, o.live, p)
	}
	return len(p), nil
}

func (o *output) text() (text string, truncated bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	kept := o.kept
	if o.truncated {
		for i := len(kept) - 1; i >= 0 && i > len(kept)-utf8.UTFMax; i-- {
			if utf8.RuneStart(kept[i]) {
				if !utf8.FullRune(kept[i:]) {
					kept = kept[:i]
				}
				break
			}
		}
	}
	return string(kept), o.truncated
}
