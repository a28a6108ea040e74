package posix

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
)

// A Place is what a launch needs to know of its sandbox.
type Place struct {
	// Workspace is absolute, or "." if the script starts there.
	Workspace string
	// OwnCgroup says that /sys/fs/cgroup describes this sandbox alone.
	OwnCgroup bool
	// LimitsDisk says that a full folder is due to a setting.
	LimitsDisk bool
	// OpenFiles caps each process's descriptors. Zero leaves the sandbox's cap.
	OpenFiles int64
}

// A Launch is one start of one command. The streams of the shell around the command
// go to Trailer.Stdout and Trailer.Stderr, and from there to the request's.
type Launch struct {
	Trailer *ExitTrailer

	req   *driver.Request
	place Place
	mark  string // in the environment of the command's whole tree

	started   chan struct{} // closed once the next two are set
	startedAt time.Time
	pid       uint64

	header  []byte
	refusal error
	other   Complaint // what came in place of the header
}

// NewLaunch prepares req, whose Files and Stdin it leaves to the caller. Of its
// Limits, it enforces CPU, FileSize and Stack.
func NewLaunch(place Place, req *driver.Request) *Launch {
	l := &Launch{req: req, place: place, mark: rand.Text(), started: make(chan struct{})}
	l.Trailer = NewExitTrailer(l, req.Stderr)
	return l
}

// Request returns the command.
func (l *Launch) Request() *driver.Request { return l.req }

// FarLimits returns how many bytes of each stream a service must deliver, or zero
// for all. They have room for the header and the trailer. One trailer must arrive if
// its notes decide whether the command kept to its processor time.
func (l *Launch) FarLimits() (stdout, stderr int64) {
	const overhead = 96 + maxTrailerLine
	withRoom := func(limit int64) int64 {
		if limit == 0 || limit > 1<<40 {
			return 0
		}
		return limit + overhead
	}
	if l.req.Limits.CPU > 0 {
		return withRoom(l.req.StdoutLimit), 0
	}
	return withRoom(l.req.StdoutLimit), withRoom(l.req.StderrLimit)
}

// Wall is the time from the start to the trailer's arrival, less the wait for late
// output. It is zero if either is not known.
func (l *Launch) Wall() time.Duration {
	if !l.Started() || !l.Trailer.Arrived() {
		return 0
	}
	settled, _ := l.Trailer.Note("settled")
	elapsed := l.Trailer.at.Sub(l.startedAt)
	return max(elapsed-time.Duration(min(settled, int64(elapsed/Tick)))*Tick, time.Microsecond)
}

// script returns text for a subshell, which enters Dir, sets the limits, starts a
// process group where it can, and replaces itself with the command. A missing
// program exits 127 and one that cannot be executed 126, with a line on stderr.
//
// Before that it writes a header to stdout, which must therefore go through
// [Launch.Write]. No exit code and no output of the command can imitate it.
func (l *Launch) script() string {
	enter := "_change_to " + Quote(l.place.Workspace) + " workspace; "
	if dir := l.req.Dir; path.IsAbs(dir) {
		enter = "_change_to " + Quote(dir) + " dir; "
	} else if dir != "" {
		enter += "_change_to " + Quote("./"+dir) + " dir; "
	}
	newGroup := "_seek_setsid; "
	if l.req.Terminal != nil {
		newGroup = "" // setsid would leave the terminal
	}
	merge := ""
	if l.req.MergeStderr {
		merge = "exec 2>&1; "
	}
	args := l.req.Args
	if strings.Contains(args[0], "=") {
		args = append([]string{sh, "-c", execOddName}, args...)
	}
	return enter + "_before_launch; " + newGroup + merge + l.setLimits() + "_become " + Quote(l.req.Env...) + " " + Quote(args...) + "\n"
}

// execOddName starts a program that env would take for a variable. Some shells'
// exec would in turn take a leading dash for an option.
const execOddName = `case $0 in
-*/*) exec "./$0" "$@" ;;
-*) _path=$(command -v -- "$0") && exec "$_path" "$@"; printf '%s: not found\n' "$0" >&2; exit 127 ;;
esac
exec "$0" "$@"`

// Write takes the script's stdout. It calls the request's Started on seeing the
// header, and passes on to its Stdout what follows. It never fails.
func (l *Launch) Write(p []byte) (int, error) {
	rest := p
	for len(rest) > 0 && !l.Started() {
		line, after, whole := bytes.Cut(rest, []byte("\n"))
		l.header = append(l.header, line[:min(len(line), 512-len(l.header))]...)
		rest = after
		if whole {
			l.readHeader(strings.TrimSuffix(string(l.header), "\r")) // a terminal adds that
			l.header = l.header[:0]
		}
	}
	if len(rest) > 0 {
		_, _ = l.req.Stdout.Write(rest)
	}
	return len(p), nil
}

func (l *Launch) readHeader(line string) {
	word, ours := strings.CutPrefix(line, l.mark+" ")
	pid, err := strconv.ParseUint(word, 10, 31)
	switch {
	case ours && err == nil && l.refusal == nil:
		l.pid, l.startedAt = pid, time.Now()
		l.req.Started()
		close(l.started)
	case ours && word == "dir":
		l.refusal = config.Invalid("Dir", "%q is not a directory that the command can enter", l.req.Dir)
	case ours && word == "workspace":
		l.refusal = errNoWorkspace
	case ours && word == "env":
		l.refusal = fmt.Errorf("%w: the sandbox's image has no env program", driver.ErrUnavailable)
	case ours && slices.Contains([]string{"cpu", "file_size", "open_files", "Limits.Stack"}, word):
		l.refusal = config.Invalid(word, "it is above the sandbox's own hard limit")
	default:
		_, _ = io.WriteString(&l.other, line+"\n")
	}
}

// Started reports whether Write has seen the command start.
func (l *Launch) Started() bool { return isClosed(l.started) }

// Running is closed when Write sees the command start.
func (l *Launch) Running() <-chan struct{} { return l.started }

// Refused reports, after the last Write, whether the script said that it would
// not start the command.
func (l *Launch) Refused() bool { return l.refusal != nil }

// Err says, after the last Write, why the command did not start, or is nil if it
// did. A missing Dir is [driver.ErrInvalid].
func (l *Launch) Err() error {
	if l.Started() || l.refusal != nil {
		return l.refusal
	}
	said := l.other
	_, _ = said.Write(l.header)
	return fmt.Errorf("%w: the command did not start, and the sandbox needs %s for that: %s", driver.ErrUnavailable, sh, &said)
}
