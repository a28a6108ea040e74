package cloudflare

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"time"
)

const (
	maxPiece = 1 << 20 // the Worker's limit for one request
	readSize = 32 << 10
	// linger is the wait for more input, or its end, to share a request.
	linger = 2 * time.Millisecond
)

// feed sends the command's input in pieces until either ends. Each piece names
// its offset, so a request can be repeated without doubling any input.
func (c *call) feed(ctx context.Context) error {
	chunks := readAhead(ctx, c.stdin)
	for offset := int64(0); ; {
		piece, eof := gather(ctx, chunks)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the command has ended
		}
		path := c.path() + "/stdin?offset=" + strconv.FormatInt(offset, 10)
		if eof {
			path += "&eof=1"
		}
		if err := c.repeat(ctx, http.MethodPost, path, piece); err != nil {
			if f := failureOf(err); f.code != "stdin_closed" && ctx.Err() == nil {
				return unavailable("%s", f.text) // of one kind, whatever the cause: the command has started
			}
			return nil
		}
		if eof {
			return nil
		}
		offset += int64(len(piece))
	}
}

// readAhead reads r on a goroutine that may be left blocked. The channel is
// closed at EOF only: a failed read must not pass for the end of the input, and
// it ends the run by other means.
func readAhead(ctx context.Context, r io.Reader) <-chan []byte {
	chunks := make(chan []byte, maxPiece/readSize)
	go func() {
		buf := make([]byte, readSize)
		for ctx.Err() == nil {
			n, err := r.Read(buf)
			if n > 0 {
				select {
				case chunks <- bytes.Clone(buf[:n]):
				case <-ctx.Done():
					return
				}
			}
			if err == io.EOF {
				close(chunks)
			}
			if err != nil {
				return
			}
		}
	}()
	return chunks
}

// gather waits for input, and returns as much as is ready and fits in a piece.
func gather(ctx context.Context, chunks <-chan []byte) (piece []byte, eof bool) {
	var enough <-chan time.Time
	for len(piece) <= maxPiece-readSize {
		select {
		case chunk, more := <-chunks:
			if !more {
				return piece, true
			}
			if piece = append(piece, chunk...); enough == nil {
				enough = time.After(linger)
			}
		case <-enough:
			if len(chunks) == 0 {
				return piece, false
			}
			enough = nil
		case <-ctx.Done():
			return nil, false
		}
	}
	return piece, false
}
