package docker

import (
	"context"
	"io"
	"strings"
	"sync"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/internal/remote/posix"
)

// A connection carries one process's three streams. The one to a container's
// first process is the container's control connection.
type connection struct {
	conn client.HijackedResponse
	done chan struct{} // closed after the last Write of output
}

func newConnection(conn client.HijackedResponse, stdout, stderr io.Writer, terminal bool) *connection {
	c := &connection{conn: conn, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		if terminal {
			_, _ = io.Copy(stdout, conn.Reader)
		} else {
			_, _ = stdcopy.StdCopy(stdout, stderr, conn.Reader)
		}
	}()
	return c
}

// send writes first and then stdin, if there is one, in the background. A reader
// that fails does not end the input, which the process would take for whole.
func (c *connection) send(first string, stdin io.Reader) {
	go func() {
		if _, err := io.WriteString(c.conn.Conn, first); err != nil || stdin == nil {
			return
		}
		if _, err := io.Copy(c.conn.Conn, stdin); err == nil {
			_ = c.conn.CloseWrite()
		}
	}()
}

// await returns the line of an answer that takes c's output, unless c or ctx ends first.
func (c *connection) await(ctx context.Context, a *answer) (line string, ok bool) {
	select {
	case line := <-a.line:
		return line, true
	case <-c.done:
	case <-ctx.Done():
	}
	return "", false
}

func (c *connection) close() {
	c.conn.Close()
	<-c.done
}

// oneLine returns a line that boot.sh evaluates as script.
func oneLine(script string) string {
	return "eval " + strings.ReplaceAll(posix.Quote(script), "\n", `'"$_nl"'`) + "\n"
}

// A switchWriter writes to the writer that was set last, or nowhere.
type switchWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (s *switchWriter) set(w io.Writer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.w = w
}

func (s *switchWriter) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil {
		return len(p), nil
	}
	return s.w.Write(p)
}
