package docker

import (
	"context"
	_ "embed"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/remote"
	"github.com/sandbox/sandbox/internal/remote/posix"
)

//go:embed spare.sh
var spareSource string

var spareScript = posix.Compact(spareSource)

const (
	// spareDelay is how long a session must be idle before it starts a spare. Commands
	// that come back to back would gain nothing from one.
	spareDelay = 50 * time.Millisecond
	// maxSpareLine bounds what a spare is sent, because a shell reads a byte at a time.
	maxSpareLine = 16 << 10
)

// A spare is an exec that waits for a container's next command, which so does not wait
// for the runtime. It serves one command, and exists only while nothing else of the
// user's runs in the container.
type spare struct {
	cancel  context.CancelFunc
	taken   chan struct{} // closed when a command wants it
	settled chan struct{} // closed once exec is final
	exec    *execution    // nil if it did not become ready

	stdout, stderr switchWriter
}

// spares keeps a container's spare.
type spares struct {
	mu       sync.Mutex
	next     *spare
	commands int // running now
	closed   bool
}

// execCommand runs a command's supervisor, which is p or else a spare that is given
// the definitions.
func (c *container) execCommand(ctx context.Context, p posix.Process, definitions string, kind remote.Kind) (int, error) {
	s := c.spares.beginCommand()
	defer c.endCommand(kind)
	if s == nil {
		return c.exec(ctx, p)
	}
	line := oneLine(definitions)
	if p.Terminal != nil || len(line) > maxSpareLine || !s.await(ctx) {
		s.discard()
		return c.exec(ctx, p)
	}
	defer s.cancel()
	c.beginExec(ctx)
	defer c.allowance.endExec()
	if err := ctx.Err(); err != nil {
		s.discard()
		return 0, err
	}
	s.stdout.set(p.Stdout)
	s.stderr.set(p.Stderr)
	return c.finishExec(ctx, s.exec, line, p.Stdin)
}

// beginCommand returns the spare, if there is one. The caller must use or discard it.
func (k *spares) beginCommand() *spare {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.commands++
	s := k.next
	k.next = nil
	return s
}

// endCommand starts a spare if the session is now idle.
func (c *container) endCommand(kind remote.Kind) {
	k := &c.spares
	k.mu.Lock()
	k.commands--
	k.mu.Unlock()
	if kind == remote.SessionCommand {
		c.prepareSpare(spareDelay)
	}
}

// prepareSpare starts a spare after delay, unless there is one or a command runs.
func (c *container) prepareSpare(delay time.Duration) {
	k := &c.spares
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.commands > 0 || k.closed || k.next != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &spare{cancel: cancel, taken: make(chan struct{}), settled: make(chan struct{})}
	k.next = s
	c.daemon.background.Go(func() {
		defer close(s.settled)
		select {
		case <-time.After(delay):
			s.start(ctx, c)
		case <-s.taken:
		case <-ctx.Done():
		}
	})
}

func (k *spares) close() {
	k.mu.Lock()
	s := k.next
	k.next, k.closed = nil, true
	k.mu.Unlock()
	if s != nil {
		s.discard()
	}
}

// start does not report a failure, which the command's own exec then meets too.
func (s *spare) start(ctx context.Context, c *container) {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	c.beginExec(ctx)
	defer c.allowance.endExec() // while it waits, the user's share of processes is free

	ready := newAnswer("ready")
	s.stdout.set(ready)
	p := posix.InEnvironment(posix.SupervisorScript(spareScript(), sessionScript()))
	p.Stdout, p.Stderr = &s.stdout, &s.stderr
	e, err := c.startExec(ctx, "", p)
	if err != nil {
		return
	}
	if _, ok := e.conn.await(ctx, ready); ok {
		s.exec = e
		return
	}
	e.conn.close()
}

// await reports whether the spare is ready. It waits for one that is starting.
func (s *spare) await(ctx context.Context) bool {
	close(s.taken)
	select {
	case <-s.settled:
	case <-ctx.Done():
		return false
	}
	if s.exec == nil {
		return false
	}
	select {
	case <-s.exec.conn.done:
		return false
	default:
		return true
	}
}

// discard hangs up, at which the shell exits.
func (s *spare) discard() {
	s.cancel()
	<-s.settled
	if s.exec != nil {
		s.exec.conn.close()
	}
}
