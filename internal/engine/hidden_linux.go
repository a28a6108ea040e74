//go:build linux && (amd64 || arm64)

package engine

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
)

// A tailWriter remembers the end of what passes through it.
type tailWriter struct {
	w    io.Writer
	tail []byte
}

func (t *tailWriter) Write(p []byte) (int, error) {
	const keep = 512
	t.tail = append(t.tail, p[max(0, len(p)-keep):]...)
	t.tail = append(t.tail[:0], t.tail[max(0, len(t.tail)-keep):]...)
	return t.w.Write(p)
}

// notExecuted explains a failed exec. Landlock refuses a hidden program rather
// than hiding it, which is reported the same.
func (c *common) notExecuted(stderr *tailWriter, name string, errno unix.Errno) driver.Outcome {
	if errno == unix.EACCES && c.hiddenProgram(name) != "" {
		errno = unix.ENOENT
	}
	out := notStarted(stderr, name, errno)
	c.hint(stderr, name)
	return out
}

// shellComplaint matches the last line of a shell, or of env, that could not run
// a program.
var shellComplaint = regexp.MustCompile(`'?([^\s:']+)'?: (?:(?:command )?not found|No such file or directory|Permission denied)\n$`)

// hintHidden adds the hint to such a complaint.
func (c *common) hintHidden(stderr *tailWriter, exitCode int) {
	if exitCode == 126 || exitCode == 127 {
		if m := shellComplaint.FindSubmatch(stderr.tail); m != nil {
			c.hint(stderr, string(m[1]))
		}
	}
}

func (c *common) hint(stderr io.Writer, name string) {
	if path := c.hiddenProgram(name); path != "" {
		dir := filepath.Dir(path)
		if filepath.IsAbs(name) && filepath.Base(dir) != "bin" {
			dir = path // its folder may hold anything
		}
		_, _ = fmt.Fprintf(stderr, "sandbox: %s is on the host but hidden from the sandbox; add %s to Mounts (mounts=%[2]s)\n", path, dir)
	}
}

// hiddenProgram returns where the host has a program that commands cannot use.
func (c *common) hiddenProgram(name string) string {
	if c.view == nil || c.self {
		return ""
	}
	visible := filepath.SplitList(lookupEnv(c.baseEnv, "PATH"))
	for _, path := range candidates(name, c.env) {
		info, err := os.Stat(path)
		if !filepath.IsAbs(path) || err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		if resolved, err := filepath.EvalSymlinks(path); err == nil && !c.shows(resolved) {
			return resolved
		}
		if path != name && !slices.Contains(visible, filepath.Dir(path)) {
			return path
		}
	}
	return ""
}
