//go:build linux && (amd64 || arm64)

package linux

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

// A network is the host's view of a slot's network namespace. It tells whether a
// sandbox has left a trace there: a socket, a packet, or a counter that moved.
type network struct {
	// files are its tables, and the listeners of an allow list.
	files spawn.Handed
	// pristine is what the tables said before any sandbox had been in it.
	pristine []byte
}

// newNetwork takes over the files of a new slot.
func newNetwork(files spawn.Handed) (_ *network, err error) {
	n := &network{files: files}
	if n.pristine, err = n.appendState(nil); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *network) close() { n.files.Close() }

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
