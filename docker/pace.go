package docker

import (
	"io"
	"slices"
	"time"
)

// A pace notes where in the output the caller's writers were slow. Two seconds
// after an exit the daemon drops what has not found room in its buffer, and without
// a shell there is no [receipt] to show that.
type pace struct {
	bytes, since int64
	spent        time.Duration // writing the bytes after since
	slowAt       []int64       // the latest offsets
}

// risky reports whether a slow spell came with about a full buffer left to read.
func (p *pace) risky() bool {
	const daemonHolds, withSockets = 800_000, 8 << 20
	return slices.ContainsFunc(p.slowAt, func(at int64) bool { return p.bytes-at > daemonHolds && p.bytes-at < withSockets })
}

type paced struct {
	*pace
	w io.Writer
}

func (p paced) Write(data []byte) (int, error) {
	const stretch = 256 << 10
	start := time.Now()
	n, err := p.w.Write(data)
	p.bytes, p.spent = p.bytes+int64(n), p.spent+time.Since(start)
	if p.bytes-p.since >= stretch {
		if p.spent > time.Second {
			p.slowAt = append(p.slowAt[max(len(p.slowAt)-32, 0):], p.since)
		}
		p.since, p.spent = p.bytes, 0
	}
	return n, err
}
