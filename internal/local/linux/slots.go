//go:build linux && (amd64 || arm64)

package linux

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

const (
	// firstReuse spares a provider that runs only a few commands the making of a pool.
	firstReuse = 8
	maxIdle    = 16
	maxMaking  = 2
)

// A slot is a process that holds a user, a network, a UTS and a cgroup namespace, and
// forks one one-off sandbox at a time in them. Making and destroying those is about
// half of the cost of a sandbox.
//
// A command has no capability, so it cannot change the last two. The user namespace
// has only keyrings, which the filter closes, and counts of its processes and of what
// they hold. So a slot serves again once its last sandbox has been reaped, if that left
// no trace in the network.
type slot struct {
	conn    *spawn.Conn
	network *network
	// used says that it has forked a sandbox, whose end it reports.
	used bool
}

func (s *slot) close() {
	s.conn.Close()
	s.network.close()
}

// occupied reports whether the slot's last sandbox is still being taken down.
func (s *slot) occupied() bool { return s.used && s.conn.Quiet() }

// isClean reports whether a slot that is not occupied can serve.
func (s *slot) isClean() bool {
	if s.used {
		if m, err := s.conn.Read(); err != nil || m.Kind != plan.Empty {
			return false
		}
	}
	return s.conn.Quiet() && s.network.isPristine()
}

// A slotPool holds those of a template's slots that no open sandbox has.
type slotPool struct {
	// make returns a new slot.
	make func(context.Context) (*slot, error)

	mu     sync.Mutex
	idle   []*slot // oldest first
	asked  int
	making int
	closed bool
	made   sync.WaitGroup
}

// take returns a clean slot, or nil. It never waits for one.
func (p *slotPool) take() *slot {
	for {
		s := p.next()
		if s == nil || s.isClean() {
			return s
		}
		s.close()
	}
}

func (p *slotPool) next() *slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, s := range p.idle {
		if !s.occupied() {
			p.idle = slices.Delete(p.idle, i, i+1)
			return s
		}
	}
	if p.asked++; p.asked > firstReuse && p.making < maxMaking && !p.closed {
		p.making++
		p.made.Go(p.add)
	}
	return nil
}

func (p *slotPool) add() {
	ctx, cancel := context.WithTimeout(context.Background(), spawn.Patience)
	defer cancel()
	// Without it, a sandbox makes its own namespaces, and reports the fault if that fails too.
	if s, err := p.make(ctx); err == nil {
		p.put(s)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.making--
}

// put takes a slot that no command's process is in any more. A full pool gives up its
// oldest, so that slots whose sandboxes hang cannot fill it.
func (p *slotPool) put(s *slot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		s.close()
		return
	}
	if len(p.idle) == maxIdle {
		p.idle[0].close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
	p.idle = append(p.idle, s)
}

// close is called once the template's connection has been closed.
func (p *slotPool) close() {
	p.mu.Lock()
	p.closed = true
	for _, s := range p.idle {
		s.close()
	}
	p.idle = nil
	p.mu.Unlock()
	p.made.Wait()
}

// newSlot has a template fork a slot.
func (n *namespaces) newSlot(ctx context.Context, t *template) (*slot, error) {
	conn, err := t.conn.Start(confine.Slot(t.root, n.listeners, hasIPv6()))
	if err != nil {
		return nil, err
	}
	s := &slot{conn: conn}
	ready, err := conn.AwaitReady(ctx)
	if err == nil {
		s.network, err = newNetwork(ready.Files)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

func hasIPv6() bool {
	_, err := os.Stat("/proc/self/net/snmp6")
	return !errors.Is(err, os.ErrNotExist)
}

// borrowSlot gives s a slot from the pool, if there is one, until it closes.
func (s *sandbox) borrowSlot(pool *slotPool) {
	if s.slot = pool.take(); s.slot == nil {
		return
	}
	s.slot.used = true
	s.onClose(func() error {
		if s.emptied {
			pool.put(s.slot)
		} else {
			s.slot.close()
		}
		return nil
	})
}
