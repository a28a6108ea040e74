//go:build unix

package engine

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/fstree"
)

// ended turns a wait status into an exit code and a reason.
func ended(status syscall.WaitStatus) driver.Outcome {
	if status.Signaled() {
		return driver.Outcome{ExitCode: 128 + int(status.Signal()), Reason: driver.Signal}
	}
	return driver.Outcome{ExitCode: status.ExitStatus()}
}

// blameLimit names the limit behind a failure. The signal alone cannot tell: a
// shell turns a child's signal into an exit code, which a script can also fake,
// and many runtimes ignore SIGXFSZ. full reports whether a file or the disk is
// at its limit.
func (s *settings) blameLimit(out *driver.Outcome, full func() bool) {
	if out.ExitCode == 0 || out.Reason != driver.Exit && out.Reason != driver.Signal {
		return
	}
	// The kernel charges RLIMIT_CPU by the tick and reports usage exactly, so
	// under load the two differ widely.
	gotXCPU := out.ExitCode == 128+int(unix.SIGXCPU)
	switch {
	case out.CPU >= s.CPU, gotXCPU && out.CPU >= s.CPU/2:
		out.Reason = driver.CPU
	case out.Reason == driver.Signal && out.ExitCode == 128+int(unix.SIGXFSZ), full():
		out.Reason = driver.FileSize
	}
}

var errStopWalk = errors.New("stop")

// hasFullFile reports whether a file below the roots in dir grew to exactly the
// size limit after since. It looks at a bounded number of entries.
func (s *settings) hasFullFile(dir int, roots []string, since time.Time) (found bool) {
	if s.FileSize == unlimited {
		return false
	}
	// File times come from a clock that may lag by a tick.
	since = since.Add(-10 * time.Millisecond)
	for _, root := range roots {
		budget := 2000
		_ = fstree.Walk(dir, root+"/.", fstree.Visitor{Enter: func(_ int, _ string, st *fstree.Stat) error {
			found = st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size == s.FileSize && time.Unix(st.Ctim.Unix()).After(since)
			if budget--; found || budget == 0 {
				return errStopWalk
			}
			return nil
		}})
		if found {
			return true
		}
	}
	return false
}

// notStarted explains a failed exec as a shell would.
func notStarted(stderr io.Writer, name string, cause error) driver.Outcome {
	if errors.Is(cause, unix.ENOENT) {
		_, _ = fmt.Fprintf(stderr, "sandbox: %s: command not found\n", name)
		return driver.Outcome{ExitCode: 127}
	}
	_, _ = fmt.Fprintf(stderr, "sandbox: %s: cannot execute: %v\n", name, cause)
	return driver.Outcome{ExitCode: 126}
}

func badDir(dir string, cause error) error {
	return config.Invalid("Dir", "%q: %w", dir, cause)
}
