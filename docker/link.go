package docker

import (
	"io"
	"strings"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/internal/shell"
)

// A link is the connection to one process's three streams.
type link struct {
	conn client.HijackedResponse
	done chan struct{} // closed after the last Write of output
}

func newLink(conn client.HijackedResponse, stdout, stderr io.Writer) *link {
	l := &link{conn: conn, done: make(chan struct{})}
	go func() {
		defer close(l.done)
		_, _ = stdcopy.StdCopy(stdout, stderr, conn.Reader)
	}()
	return l
}

// send writes first and then stdin, if there is one, in the background. A reader
// that fails does not end the input, which the process would take for whole.
func (l *link) send(first string, stdin io.Reader) {
	go func() {
		if _, err := io.WriteString(l.conn.Conn, first); err != nil || stdin == nil {
			return
		}
		if _, err := io.Copy(l.conn.Conn, stdin); err == nil {
			_ = l.conn.CloseWrite()
		}
	}()
}

func (l *link) close() {
	l.conn.Close()
	<-l.done
}

// oneLine returns a line that the shell of [boot] evaluates as script.
func oneLine(script string) string {
	return "eval " + strings.ReplaceAll(shell.Quote(script), "\n", `'"$_nl"'`) + "\n"
}
