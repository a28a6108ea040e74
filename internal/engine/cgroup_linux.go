//go:build linux && (amd64 || arm64)

package engine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/fstree"
)

// A cgroup is a folder of cgroup v2. A sandbox's has its limits. In a session,
// each command has a child of that, for its own usage and its own kill. Keepers
// stay outside, where running out of memory cannot kill them.
type cgroup struct{ dir string }

// prepareCgroup checks the delegated cgroup, and returns how the paths of its
// children are to begin.
func (s *settings) prepareCgroup() (string, error) {
	refuse := func(format string, args ...any) (string, error) {
		return "", config.Invalid("Cgroup (cgroup)", "%s %w", s.Cgroup, fmt.Errorf(format, args...))
	}
	var st unix.Statfs_t
	if err := unix.Statfs(s.Cgroup, &st); err != nil || st.Type != unix.CGROUP2_SUPER_MAGIC {
		return refuse("is not a folder of cgroup v2")
	}
	parent := &cgroup{s.Cgroup}
	wanted := []string{"memory", "pids"}
	if s.capsCPUs() {
		wanted = append(wanted, "cpu")
	}
	for _, name := range wanted {
		if !slices.Contains(strings.Fields(parent.read("cgroup.controllers")), name) {
			return refuse("lacks the %s controller; enable it in the parent's cgroup.subtree_control, or with Delegate=yes in systemd", name)
		}
		if err := parent.write("cgroup.subtree_control", "+"+name); errors.Is(err, unix.EBUSY) {
			return refuse("holds processes itself, so it cannot limit children; name an empty cgroup beside this program's")
		} else if err != nil {
			return refuse("is not delegated to this user: %w", err)
		}
	}
	return filepath.Join(s.Cgroup, newPrefix()), nil
}

func (s *settings) capsCPUs() bool { return s.CPUs > 0 && s.CPUs < unlimited }

func (c *common) newCgroup(session bool) (*cgroup, error) {
	limit := func(n, most int64) string {
		if n > most {
			return "max"
		}
		return strconv.FormatInt(n, 10)
	}
	values := map[string]string{"memory.max": limit(c.Memory, unlimited-1), "pids.max": limit(c.Processes, 1<<22)}
	if c.capsCPUs() {
		const period = 100_000
		values["cpu.max"] = fmt.Sprintf("%.0f %d", c.CPUs*period, period)
	}
	if c.Memory != unlimited {
		values["memory.swap.max"] = "0"
	}
	if session {
		values["cgroup.subtree_control"] = "+memory"
	}
	return makeCgroup(c.cgroups, values)
}

func makeCgroup(prefix string, values map[string]string) (*cgroup, error) {
	dir, err := os.MkdirTemp(filepath.Split(prefix))
	if err != nil {
		return nil, unavailable("make a cgroup: %w", err)
	}
	g := &cgroup{dir}
	for file, value := range values {
		// A kernel without swap has no file for it.
		if err := g.write(file, value); err != nil && (file != "memory.swap.max" || !errors.Is(err, os.ErrNotExist)) {
			return nil, errors.Join(unavailable("set a cgroup's limit: %w", err), g.remove())
		}
	}
	return g, nil
}

// admit moves a launcher into the sandbox's cgroup, and returns the one that
// holds its command alone.
func (g *cgroup) admit(pid int, session bool) (own *cgroup, err error) {
	if own = g; session {
		if own, err = makeCgroup(g.dir+"/command-", nil); err != nil {
			return nil, err
		}
	}
	if pid <= 0 { // 0 would mean the host itself
		return nil, unavailable("join the cgroup: %w", errGone)
	}
	if err := errors.Join(own.write("memory.oom.group", "1"), own.write("cgroup.procs", strconv.Itoa(pid))); err != nil {
		return nil, unavailable("join the cgroup (this program must itself run inside the delegated tree): %w", err)
	}
	return own, nil
}

func (g *cgroup) write(file, value string) error {
	f, err := os.OpenFile(g.dir+"/"+file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

func (g *cgroup) read(file string) string {
	text, _ := os.ReadFile(g.dir + "/" + file)
	return string(text)
}

// number returns the value of key in a file, or zero.
func (g *cgroup) number(file, key string) int64 {
	for line := range strings.Lines(g.read(file)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

func (g *cgroup) cpu() time.Duration {
	return time.Duration(g.number("cpu.stat", "usage_usec ")) * time.Microsecond
}

// peak is zero before Linux 5.19.
func (g *cgroup) peak() int64       { return g.number("memory.peak", "") }
func (g *cgroup) outOfMemory() bool { return g.number("memory.events", "oom_kill ") > 0 }

// kill and remove do nothing for a nil cgroup.
func (g *cgroup) kill() {
	if g != nil {
		_ = g.write("cgroup.kill", "1")
	}
}

func (g *cgroup) remove() (err error) {
	if g == nil {
		return nil
	}
	g.kill()
	for until := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		if err = fstree.Remove(unix.AT_FDCWD, g.dir); err == nil || time.Now().After(until) {
			return err
		}
	}
}
