//go:build unix

package supervisor

import (
	"errors"
	"strconv"
	"syscall"
)

// runJanitor keeps the set of process groups that the host names, in lines of
// "+id" and "-id", and kills those left when the host is gone.
func runJanitor() {
	closeInherited()
	groups := map[int]bool{}
	readRecords(conn, '\n', func(line string) bool {
		if id := atoi(line); id > 1 {
			groups[id] = true
		} else {
			delete(groups, -id)
		}
		return true
	})
	for id := range groups {
		_ = syscall.Kill(-id, syscall.SIGKILL)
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
	return Join([]string{Join(limits), strconv.Itoa(l.UID), l.Dir, Join(l.Candidates), Join(l.Args), Join(l.Env)}) + "\n"
}

func runLauncher() {
	closeInherited()
	// Go leaves these two ignored if the host has them so, as under nohup.
	stopIgnoring(syscall.SIGHUP)
	stopIgnoring(syscall.SIGINT)
	readRecords(conn, '\n', func(line string) bool {
		if parts := split(line); len(parts) == 6 {
			step, err := launch(split(parts[0]), atoi(parts[1]), parts[2], split(parts[3]), split(parts[4]), split(parts[5]))
			errno, _ := errors.AsType[syscall.Errno](err)
			_, _ = syscall.Write(conn, []byte(step+" "+strconv.Itoa(int(errno))))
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
	if err := syscall.Chdir(dir); err != nil {
		return StepDir, err
	}
	for ; len(limits) >= 3; limits = limits[3:] {
		var limit syscall.Rlimit
		parseLimit(&limit.Cur, limits[1])
		parseLimit(&limit.Max, limits[2])
		if err := syscall.Setrlimit(atoi(limits[0]), &limit); err != nil {
			return StepLimits, err
		}
	}
	err = syscall.ENOENT
	for _, path := range candidates {
		failure := syscall.Exec(path, args, env)
		if errors.Is(failure, syscall.ENOEXEC) {
			_ = syscall.Exec("/bin/sh", append([]string{"sh", path}, args[1:]...), env)
		}
		if syscall.Access(path, 0) == nil && !errors.Is(failure, syscall.ENOENT) {
			err = failure
		}
	}
	return StepExec, err
}

func parseLimit[T int64 | uint64](dst *T, text string) {
	n, _ := strconv.ParseUint(text, 10, 64)
	*dst = T(n)
}
