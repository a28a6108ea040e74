package docker

import (
	"io"

	"github.com/sandbox/sandbox/internal/shell"
)

// A receipt is needed because the daemon can report an exit before it knows the
// code, and two seconds after an exit drops what a slow reader has not taken.
type receipt struct {
	*shell.Receipt
	done chan struct{} // closed once both streams have it
}

func newReceipt(stdout, stderr io.Writer) *receipt {
	done := make(chan struct{})
	return &receipt{shell.NewReceipt(stdout, stderr, func() { close(done) }), done}
}

// script prints the receipt for $_code, with stderr at descriptor 4.
func (r *receipt) script() string { return r.Print() + "; " + r.Print() + " >&4\n" }

func (r *receipt) arrived() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
