// Package sandboxtest checks that a backend keeps the contract of package
// sandbox. One call tests a backend:
//
//	func TestConformance(t *testing.T) {
//		sandboxtest.Run(t, func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
//			p, err := mybackend.New(mybackend.Config{MaxOutput: o.MaxOutput})
//			if err != nil {
//				t.Fatal(err)
//			}
//			return p
//		})
//	}
//
// Each case is a subtest named for its promise. The sandbox needs a POSIX sh
// and cat, chmod, env, head, ln, ls, mkdir, mkfifo, printf, seq, setsid, sleep,
// touch, tr and wc, as BusyBox or a Debian base system has them.
//
// That nothing outlives a one-off run is checked in this machine's process
// table, so it says nothing about a sandbox on another machine. The session
// cases check kills from the inside.
package sandboxtest

import (
	"errors"
	"io"
	"testing"

	"github.com/sandbox/sandbox"
)

// Options are the settings that a case needs of its provider.
type Options struct {
	// MaxOutput is the bytes to keep of each stream. Zero means 100 KiB.
	MaxOutput int64
}

type testCase struct {
	name string
	opts Options
	run  func(*check)
}

// Run runs every case on a new provider from open, and closes it afterwards if
// it is an [io.Closer]. Session cases are skipped for a provider that has no
// sessions.
func Run(t *testing.T, open func(t *testing.T, o Options) sandbox.Provider) {
	start := func(t *testing.T, o Options) *check {
		p := open(t, o)
		if closer, ok := p.(io.Closer); ok {
			t.Cleanup(func() {
				if err := closer.Close(); err != nil {
					t.Errorf("Close: %v", err)
				}
			})
		}
		return &check{T: t, p: p}
	}
	group := func(name string, inSession bool, lists ...[]testCase) {
		t.Run(name, func(t *testing.T) {
			for _, list := range lists {
				for _, tc := range list {
					t.Run(tc.name, func(t *testing.T) {
						c := start(t, tc.opts)
						if inSession {
							c.backend, c.s = c.p, c.newSession()
							c.p = c.s
						}
						tc.run(c)
					})
				}
			}
		})
	}
	group("Run", false, commandCases, streamCases, endingCases, freshCases)
	group("Session", true, commandCases, streamCases, endingCases, sessionCases, fileCases)
}

func (c *check) newSession() *sandbox.Session {
	c.Helper()
	p := c.p
	if c.backend != nil {
		p = c.backend
	}
	s, err := sandbox.NewSession(c.Context(), p)
	if errors.Is(err, errors.ErrUnsupported) {
		c.Skipf("no sessions: %v", err)
	}
	c.must(err)
	c.Cleanup(func() {
		if err := s.Close(); err != nil {
			c.Errorf("Session.Close: %v", err)
		}
	})
	return s
}
