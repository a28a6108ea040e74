//go:build linux && (amd64 || arm64)

package linux

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

// Making and destroying a network namespace is half of the cost of a sandbox, and
// most commands never use theirs. So a one-off sandbox may get one that another has
// had, if that one left no trace: no socket, no packet, and no counter that moved.

const (
	// firstReuse spares a provider that runs only a few commands the making of a pool.
	firstReuse = 8
	maxIdle    = 16
	maxMaking  = 2
)

// A network is a network namespace of the template's, with its loopback up.
type network struct {
	namespace *os.File
	// files are its tables, and the listeners of an allow list.
	files spawn.Handed
	// pristine is what the tables said before any sandbox had joined it.
	pristine []byte
}

func (n *network) close() {
	_ = n.namespace.Close()
	n.files.Close()
}

var tableBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// appendState appends all that a sandbox could leave behind in the namespace. Any
// state that outlasts its sockets, such as a connection in TIME_WAIT or a learned
// route, takes a packet to make, and the loopback counts those.
func (n *network) appendState(state []byte) ([]byte, error) {
	buf := tableBuffers.Get().(*[16 << 10]byte)
	defer tableBuffers.Put(buf)
	for _, name := range confine.NetworkTables {
		fd, ok := n.files[name]
		if !ok {
			continue // a kernel without IPv6 has neither the table nor the state
		}
		size, err := descriptor(fd).ReadAt(buf[:], 0)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		table := buf[:size]
		if name == confine.SocketTable {
			table, _, _ = bytes.Cut(table, []byte("\n")) // the rest counts the whole machine
		}
		state = append(state, table...)
	}
	return state, nil
}

func (n *network) isPristine() bool {
	state, err := n.appendState(make([]byte, 0, len(n.pristine)))
	return err == nil && bytes.Equal(state, n.pristine)
}

// addListeners gives files a copy of each of the namespace's sockets.
func (n *network) addListeners(files spawn.Handed, names []string) error {
	for _, name := range names {
		fd, err := unix.FcntlInt(uintptr(n.files[name]), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return fault.Unavailable("take over a socket: %w", err)
		}
		files[name] = fd
	}
	return nil
}

// A networkPool holds the namespaces of one template that no sandbox is in.
type networkPool struct {
	// make returns a new namespace.
	make func(context.Context) (*network, error)

	mu     sync.Mutex
	idle   []*network // oldest first
	asked  int
	making int
	closed bool
	made   sync.WaitGroup
}

// take returns a pristine namespace, or nil. It never waits for one to be made.
func (p *networkPool) take() *network {
	for {
		n := p.next()
		if n == nil || n.isPristine() {
			return n
		}
		n.close()
	}
}

func (p *networkPool) next() (n *network) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) > 0 {
		n, p.idle = p.idle[0], p.idle[1:]
		return n
	}
	if p.asked++; p.asked > firstReuse && p.making < maxMaking && !p.closed {
		p.making++
		p.made.Go(p.add)
	}
	return nil
}

func (p *networkPool) add() {
	ctx, cancel := context.WithTimeout(context.Background(), spawn.Patience)
	defer cancel()
	// Without it, a sandbox makes its own, and reports the fault if that fails too.
	if n, err := p.make(ctx); err == nil {
		p.put(n)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.making--
}

// put takes a namespace that no command's process is in any more.
func (p *networkPool) put(n *network) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) == maxIdle {
		n.close()
		return
	}
	p.idle = append(p.idle, n)
}

// close is called once the template's connection has been closed.
func (p *networkPool) close() {
	p.mu.Lock()
	p.closed = true
	for _, n := range p.idle {
		n.close()
	}
	p.idle = nil
	p.mu.Unlock()
	p.made.Wait()
}

// newNetwork has a template make a network namespace.
func (n *namespaces) newNetwork(ctx context.Context, t *template) (*network, error) {
	conn, err := t.conn.Start(confine.Network(n.listeners, hasIPv6()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ready, err := conn.AwaitReady(ctx)
	if err != nil {
		return nil, err
	}
	made := &network{namespace: os.NewFile(uintptr(ready.Files.Take(confine.FileNetwork)), "network namespace"), files: ready.Files}
	if made.pristine, err = made.appendState(nil); err != nil {
		made.close()
		return nil, err
	}
	return made, nil
}

func hasIPv6() bool {
	_, err := os.Stat("/proc/self/net/snmp6")
	return !errors.Is(err, os.ErrNotExist)
}

// borrowNetwork gives s a namespace from the pool, if there is one, until it closes.
func (s *sandbox) borrowNetwork(pool *networkPool) {
	if s.network = pool.take(); s.network == nil {
		return
	}
	s.onClose(func() error {
		if s.emptied {
			pool.put(s.network)
		} else {
			s.network.close()
		}
		return nil
	})
}
