package docker

import (
	"bytes"
	"crypto/rand"
	"io"
	"strconv"
	"strings"
	"sync/atomic"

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

// A receipt is a mark with the exit code, which a shell puts at the end of both
// streams. It proves the exit and that no output is missing, which the daemon
// does not: it can report an exit before it knows the code, and two seconds
// after an exit it drops what a slow reader has not taken.
type receipt struct {
	stdout, stderr io.Writer
	done           chan struct{} // closed once both streams have the mark
	code           int

	token string
	seen  atomic.Int32
}

func newReceipt(stdout, stderr io.Writer) *receipt {
	r := &receipt{token: rand.Text(), done: make(chan struct{})}
	r.stdout, r.stderr = &marked{receipt: r, w: stdout}, &marked{receipt: r, w: stderr}
	return r
}

// script prints the receipt for $_code, with stderr at descriptor 4.
func (r *receipt) script() string {
	printf := `printf '\376%s%03d' ` + r.token + ` $_code`
	return printf + "; " + printf + " >&4\n"
}

func (r *receipt) arrived() bool { return isClosed(r.done) }

// flush passes on what was held back. Call it after the last Write.
func (r *receipt) flush() {
	for _, w := range []io.Writer{r.stdout, r.stderr} {
		if m := w.(*marked); len(m.held) > 0 {
			_, _ = m.w.Write(m.held)
		}
	}
}

// marked passes a stream on up to its mark. The mark's first byte is in no text,
// so text is never held back.
type marked struct {
	*receipt
	w     io.Writer
	held  []byte
	ended bool
}

func (m *marked) Write(p []byte) (int, error) {
	if m.ended {
		return len(p), nil
	}
	data, mark := p, []byte("\xfe"+m.token)
	if len(m.held) > 0 {
		data = append(m.held, p...) //nolint:gocritic // held is replaced below
	}
	at := bytes.Index(data, mark)
	if at < 0 {
		if at = bytes.LastIndexByte(data, mark[0]); at < 0 || !bytes.HasPrefix(mark, data[at:]) {
			at = len(data)
		}
	}
	m.held = bytes.Clone(data[at:])
	if at > 0 {
		if _, err := m.w.Write(data[:at]); err != nil {
			return 0, err
		}
	}
	if len(m.held) >= len(mark)+3 {
		code, err := strconv.ParseUint(string(m.held[len(mark):][:3]), 10, 8)
		if err != nil {
			return 0, err
		}
		m.held, m.ended = nil, true
		if m.seen.Add(1) == 2 {
			m.code = int(code)
			close(m.done)
		}
	}
	return len(p), nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
