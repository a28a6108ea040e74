package docker

import (
	"context"
	_ "embed"
	"io"
	"strconv"
	"time"

	"github.com/sandbox/sandbox/internal/remote/posix"
)

//go:embed witness.sh
var witnessSource string

var witnessScript = posix.Compact(witnessSource)

const (
	// witnessUser is one that images do not use.
	witnessUser = "65533:65533"
	// witnessLimit bounds the wait for an answer, after which the daemon is asked.
	witnessLimit = 2 * time.Second
)

// A witness confirms how a one-off command in a warm container has ended, far sooner than
// the daemon could.
//
// The first process puts the exit code in its own name once all of the command's processes
// are dead, and the kernel lets no other process rename it. The witness reads that name.
// It is an exec of another user, so the command cannot write to its streams.
type witness struct {
	conn   *connection
	stdout switchWriter
}

// canWitness reports whether a witness would be out of a command's reach.
// A capability or a setuid program could let a command become its user.
func (d *daemon) canWitness() bool {
	c := &d.cfg
	return len(c.Capabilities) == 0 && !c.NewPrivileges && !isGVisor(d.runtime)
}

// startWitness returns nil if it cannot, as where the daemon has only one user to give.
func (c *container) startWitness(ctx context.Context) *witness {
	w, ready := new(witness), newAnswer("ready")
	w.stdout.set(ready)
	e, err := c.startExec(ctx, witnessUser, posix.Process{Args: []string{sh, "-c", witnessScript()}, Stdout: &w.stdout, Stderr: io.Discard})
	if err != nil {
		return nil
	}
	w.conn = e.conn
	if _, ok := w.conn.await(ctx, ready); !ok {
		w.close()
		return nil
	}
	return w
}

// confirms reports whether the command has ended with code. It can be asked once.
func (w *witness) confirms(ctx context.Context, code int) bool {
	if w == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, witnessLimit)
	defer cancel()
	reply := newAnswer("name ")
	w.stdout.set(reply)
	w.conn.send("\n", nil)
	name, _ := w.conn.await(ctx, reply)
	return name == "ended "+strconv.Itoa(code)
}

// close hangs up, at which the shell exits.
func (w *witness) close() {
	if w != nil {
		w.conn.close()
	}
}
