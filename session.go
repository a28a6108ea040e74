package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbox/sandbox/driver"
)

// A Session is one sandbox that runs many commands, also at once. Files persist
// between them, and a background process lives until Close.
//
// File names are slash-separated and relative to the workspace. They cannot
// leave it, whatever links a command has made. A missing file is
// [io/fs.ErrNotExist].
type Session struct {
	backend *Backend
	driver  driver.Session
	gate    *gate
	runner  Provider
}

// NewSession starts a session on p, which the caller must close. ctx bounds the
// start, not the session's life. A provider without sessions gives
// [errors.ErrUnsupported]; to add behaviour to one that has them, use [Wrap].
func NewSession(ctx context.Context, p Provider) (*Session, error) {
	switch p := p.(type) {
	case *Backend:
		if d, ok := p.driver.(driver.SessionDriver); ok {
			return p.newSession(ctx, d)
		}
		return nil, fmt.Errorf("sandbox: %s has no sessions: %w", p.Isolation(), errors.ErrUnsupported)
	case *wrapped:
		s, err := NewSession(ctx, p.inner)
		if err == nil {
			s.runner = p.middleware(s.runner)
		}
		return s, err
	case unopened:
		b, err := openDefault()
		if err != nil {
			return nil, err
		}
		return NewSession(ctx, b)
	}
	return nil, fmt.Errorf("sandbox: a %T has no sessions: %w", p, errors.ErrUnsupported)
}

func (b *Backend) newSession(ctx context.Context, d driver.SessionDriver) (s *Session, err error) {
	err = b.gate.do(ctx, func(ctx context.Context) error {
		ds, err := d.NewSession(ctx)
		if err != nil {
			return err
		}
		s = &Session{backend: b, driver: ds, gate: newGate(b.gate.closed)}
		s.runner = ProviderFunc(func(ctx context.Context, cmd Command) (Result, error) {
			return b.run(ctx, s.gate, ds.Run, cmd)
		})
		b.mu.Lock()
		defer b.mu.Unlock()
		b.sessions[s] = struct{}{}
		return nil
	})
	return s, err
}

// Run runs cmd in the session. It returns when cmd ends, whatever that left in
// the background. A timeout or the end of ctx kills this command's tree alone.
func (s *Session) Run(ctx context.Context, cmd Command) (Result, error) {
	return s.runner.Run(ctx, cmd)
}

// Close ends the session's processes and discards its workspace. Calls in
// progress fail with [ErrClosed]. It may be called more than once.
func (s *Session) Close() error {
	return s.gate.close(func() error {
		err := s.driver.Close()
		s.backend.mu.Lock()
		defer s.backend.mu.Unlock()
		delete(s.backend.sessions, s)
		return err
	})
}
