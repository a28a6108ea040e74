package shell

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
)

//go:embed relay.sh
var relayScript string

// A Relay marks where a command's output ends, which the end of a pipe does not
// show while a background process holds it.
type Relay struct {
	// Stdout and Stderr take what the script's two sinks were given.
	Stdout, Stderr *Trailed

	launch *Launch
	token  string
}

// NewRelay returns a relay for l, which calls ended once both streams have.
func NewRelay(l *Launch, ended func()) *Relay {
	var count atomic.Int32
	end := func() {
		if count.Add(1) == 2 {
			ended()
		}
	}
	token := rand.Text()
	trailer := []byte("\xff" + token)
	return &Relay{&Trailed{w: l, trailer: trailer, end: end}, &Trailed{w: l.req.Stderr, trailer: trailer, end: end}, l, token}
}

// Script returns text that defines the shell function _relay, which runs the
// launch on its own stdin. Its stderr should be /dev/null. The caller defines
// three more functions:
//
//	_sink out|err   copies a stream from its stdin; what it leaves is discarded
//	_starting       is called by the command's parent before the command
//	_ended CODE     is called by it after the trailers
func (r *Relay) Script() string {
	return "_trailer=" + r.token + "\n_launch() {\n" + r.launch.Script() + "}\n" + relayScript
}

// Flush passes on what was held back because it might have begun a trailer.
// Call it after the last Write.
func (r *Relay) Flush() {
	for _, t := range []*Trailed{r.Stdout, r.Stderr} {
		if len(t.held) > 0 {
			_, _ = t.w.Write(t.held)
		}
		t.held = nil
	}
}

// A Trailed passes a stream on up to its trailer, which is followed by an exit
// code in three digits. The trailer starts with 0xff, which is in no text, so
// text is never held back.
type Trailed struct {
	w       io.Writer
	trailer []byte
	end     func()

	held  []byte
	ended bool
	code  int
}

// Ended reports whether the trailer has been written.
func (t *Trailed) Ended() bool { return t.ended }

func (t *Trailed) Write(p []byte) (int, error) {
	if t.ended {
		return len(p), nil
	}
	data := p
	if len(t.held) > 0 {
		data, t.held = slices.Concat(t.held, p), nil
	}
	for from := 0; ; from++ {
		i := bytes.IndexByte(data[from:], t.trailer[0])
		if i < 0 {
			break
		}
		from += i
		tail := data[from:]
		if !bytes.HasPrefix(t.trailer, tail[:min(len(tail), len(t.trailer))]) {
			continue
		}
		if len(tail) < len(t.trailer)+3 {
			data, t.held = data[:from], bytes.Clone(tail)
			break
		}
		if code, err := strconv.ParseUint(string(tail[len(t.trailer):][:3]), 10, 8); err == nil {
			data, t.ended, t.code = data[:from], true, int(code)
			defer t.end()
			break
		}
	}
	if len(data) > 0 {
		_, _ = t.w.Write(data)
	}
	return len(p), nil
}
