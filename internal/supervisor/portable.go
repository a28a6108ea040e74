//go:build unix

package supervisor

import (
	"errors"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// readLines passes each line from the host to handle, until EOF or false.
func readLines(handle func(line string) bool) {
	var pending []byte
	buf := make([]byte, 64<<10)
	for {
		n, err := unix.Read(link, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if n <= 0 {
			return
		}
		for _, b := range buf[:n] {
			if b != '\n' {
				pending = append(pending, b)
			} else if line := string(pending); handle(line) {
				pending = pending[:0]
			} else {
				return
			}
		}
	}
}

// runJanitor keeps the set of process groups that the host names, in lines of
// "+id" and "-id", and kills those left when the host is gone.
func runJanitor() {
	closeInherited()
	groups := map[int]bool{}
	readLines(func(line string) bool {
		if id := atoi(line); id > 1 {
			groups[id] = true
		} else {
			delete(groups, -id)
		}
		return true
	})
	for id := range groups {
		_ = unix.Kill(-id, unix.SIGKILL)
	}
	cleanUp()
}

// A Launch is what the Launcher is to become.
type Launch struct {
	Limits     [][3]uint64 // resource, soft, hard
	UID        int         // -1 to stay the same user
	Dir        string
	Candidates []string // the paths to try
	Args, Env  []string
}

// The steps that can fail. The Launcher answers with one, a space and an errno.
const (
	StepLimits = "limits"
	StepUser   = "user"
	StepDir    = "dir"
	StepExec   = "exec"
)

// Encode returns the line that the Launcher reads.
func (l *Launch) Encode() string {
	var limits []string
	for _, limit := range l.Limits {
		for _, n := range limit {
			limits = append(limits, strconv.FormatUint(n, 10))
		}
	}
	return Join([]string{strings.Join(limits, " "), strconv.Itoa(l.UID), l.Dir, Join(l.Candidates), Join(l.Args), Join(l.Env)}) + "\n"
}

func runLauncher() {
	closeInherited()
	readLines(func(line string) bool {
		if parts := split(line); len(parts) == 6 {
			step, err := launch(strings.Fields(parts[0]), atoi(parts[1]), parts[2], split(parts[3]), split(parts[4]), split(parts[5]))
			errno, _ := errors.AsType[syscall.Errno](err)
			_, _ = unix.Write(link, []byte(step+" "+strconv.Itoa(int(errno))))
		}
		return false
	})
}

// launch returns only if a step fails.
func launch(limits []string, uid int, dir string, candidates, args, env []string) (step string, err error) {
	if uid >= 0 {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(uid), syscall.Setuid(uid)); err != nil {
			return StepUser, err
		}
	}
	if err := unix.Chdir(dir); err != nil {
		return StepDir, err
	}
	for ; len(limits) >= 3; limits = limits[3:] {
		var limit unix.Rlimit
		parseLimit(&limit.Cur, limits[1])
		parseLimit(&limit.Max, limits[2])
		if err := unix.Setrlimit(atoi(limits[0]), &limit); err != nil {
			return StepLimits, err
		}
	}
	err = unix.ENOENT
	for _, path := range candidates {
		failure := syscall.Exec(path, args, env)
		if errors.Is(failure, unix.ENOEXEC) {
			_ = syscall.Exec("/bin/sh", append([]string{"sh", path}, args[1:]...), env)
		}
		if unix.Access(path, unix.F_OK) == nil && !errors.Is(failure, unix.ENOENT) {
			err = failure
		}
	}
	return StepExec, err
}

func parseLimit[T int64 | uint64](dst *T, text string) {
	n, _ := strconv.ParseUint(text, 10, 64)
	*dst = T(n)
}
