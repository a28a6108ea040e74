package shell

import (
	"bytes"
	"crypto/rand"
	_ "embed"
	"fmt"
	"io"
	"path"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
)

// HeaderSize is the most bytes that [Launch.Script] puts before the command's
// stdout. Add it to a cap that is applied at the far end.
const HeaderSize = 64

// A Launch is one start of one command.
type Launch struct {
	req       *driver.Request
	workspace string
	mark      string // in the environment of the command's whole tree
	started   chan struct{}
	pid       atomic.Int64

	header  []byte
	refusal error
	other   Complaint // what came in place of the header
}

// NewLaunch prepares req, whose Files and Stdin it leaves to the caller.
// workspace is absolute, or "." if the script starts there.
func NewLaunch(workspace string, req *driver.Request) *Launch {
	return &Launch{req: req, workspace: workspace, mark: rand.Text(), started: make(chan struct{})}
}

// Script returns text for a shell or subshell, which enters Dir, starts a
// process group where it can, and replaces itself with the command. A missing
// program exits 127 and one that cannot be executed 126, with a line on stderr.
//
// Before that it writes a header to stdout, which must therefore go through
// [Launch.Write]. No exit code and no output of the command can imitate it.
func (l *Launch) Script() string {
	enter := "cd -P " + Quote(l.workspace) + " 2>/dev/null || _refuse workspace\n"
	if dir := l.req.Dir; path.IsAbs(dir) {
		enter = "cd -P " + Quote(dir) + " 2>/dev/null || _refuse dir\n"
	} else if dir != "" {
		enter += "cd -P " + Quote("./"+dir) + " 2>/dev/null || _refuse dir\n"
	}
	args := l.req.Args
	if strings.Contains(args[0], "=") {
		args = append([]string{sh, "-c", execOddName}, args...)
	}
	// The variables go through env because a shell has its own uses for some.
	return `_refuse() { echo "` + l.mark + ` $1"; exit 1; }
` + enter + `unset OLDPWD
command -v env >/dev/null || _refuse env
read -r _pid _setsid 2>/dev/null </proc/self/stat || _pid=0
_setsid=
[ "$_pid" = 0 ] || kill -0 "-$_pid" 2>/dev/null || _setsid=$(command -v setsid)
export SANDBOX_RUN=` + l.mark + `
echo "` + l.mark + ` $_pid"
exec ${_setsid:+"$_setsid"} env SANDBOX_RUN=` + l.mark + " " + Quote(l.req.Env...) + " " + Quote(args...) + "\n"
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
		l.header, rest = append(l.header, line[:min(len(line), 512-len(l.header))]...), after
		if whole {
			l.readHeader(string(l.header))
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
		l.pid.Store(int64(pid))
		l.req.Started()
		close(l.started)
	case ours && word == "dir":
		l.refusal = config.Invalid("Dir", "%q is not a directory that the command can enter", l.req.Dir)
	case ours && word == "workspace":
		l.refusal = errNoWorkspace
	case ours && word == "env":
		l.refusal = fmt.Errorf("%w: the sandbox's image has no env program", driver.ErrUnavailable)
	default:
		_, _ = io.WriteString(&l.other, line+"\n")
	}
}

// Started reports whether Write has seen the command start.
func (l *Launch) Started() bool {
	select {
	case <-l.started:
		return true
	default:
		return false
	}
}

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

//go:embed kill.sh
var killScript string

// KillScript returns text for a shell, which kills the command's tree and exits
// 0 once that is dead. The tree is each process with the launch's mark in its
// environment, their descendants, and the groups and sessions that they lead.
// Only an orphan that has both cleared its environment and left the command's
// session escapes.
//
// If Write has not seen the header, the script takes the command's process id
// from $1, where that is set. It cannot stop a command that is yet to start.
func (l *Launch) KillScript() string {
	pid := "${1:-0}"
	if l.Started() {
		pid = strconv.FormatInt(l.pid.Load(), 10)
	}
	return "mark=" + l.mark + " root=" + pid + "\n" + killScript
}
