package docker

import "strings"

// A reply is a writer that delivers the rest of the first line with its prefix.
type reply struct {
	prefix  string
	line    chan string
	partial string
}

func newReply(prefix string) *reply { return &reply{prefix: prefix, line: make(chan string, 1)} }

func (r *reply) Write(p []byte) (int, error) {
	lines := strings.Split(r.partial+string(p), "\n")
	last := len(lines) - 1
	r.partial = lines[last][:min(len(lines[last]), 512)]
	for _, line := range lines[:last] {
		if rest, ok := strings.CutPrefix(line, r.prefix); ok {
			select {
			case r.line <- rest:
			default:
			}
		}
	}
	return len(p), nil
}
