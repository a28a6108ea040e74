package shell

import (
	"bytes"
	"crypto/rand"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
)

// A Receipt is a trailer with the exit code, which a shell puts at the end of
// both of a command's streams. It proves the exit, and that no output is missing.
type Receipt struct {
	// Stdout and Stderr take the streams with their trailers.
	Stdout, Stderr *Trailed

	token string
}

// NewReceipt returns a receipt that calls ended once both streams have.
func NewReceipt(stdout, stderr io.Writer, ended func()) *Receipt {
	var count atomic.Int32
	end := func() {
		if count.Add(1) == 2 {
			ended()
		}
	}
	token := rand.Text()
	trailer := []byte("\xff" + token)
	return &Receipt{&Trailed{w: stdout, trailer: trailer, end: end}, &Trailed{w: stderr, trailer: trailer, end: end}, token}
}

// Print returns a command that prints the trailer for the exit code in $_code.
func (r *Receipt) Print() string { return `printf '\377%s%03d' ` + r.token + ` $_code` }

// Code is the exit code, once the streams have ended.
func (r *Receipt) Code() int { return r.Stdout.code }

// Flush passes on what was held back because it might have begun a trailer.
// Call it after the last Write.
func (r *Receipt) Flush() {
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
		if _, err := t.w.Write(data); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
