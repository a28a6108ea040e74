package docker

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// An owner names a process in a way that another can check.
type owner struct {
	scope string // shared by the processes to which pid means the same
	pid   int
	birth string // tells a reused pid apart, on Linux
}

func (o owner) String() string { return fmt.Sprintf("%s %d %s", o.scope, o.pid, o.birth) }

var self = sync.OnceValue(func() owner {
	birth, _ := inspectProcess(os.Getpid())
	return owner{scope(), os.Getpid(), birth}
})

const unknown = "-"

func scope() string {
	var where string
	var err error
	if runtime.GOOS == "linux" {
		boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
		pids, pidsErr := os.Readlink("/proc/self/ns/pid")
		clock, _ := os.Readlink("/proc/self/ns/time") // it shifts the birth that a reader sees
		where, err = string(boot)+pids+clock, errors.Join(bootErr, pidsErr)
		if pid, _ := os.Readlink("/proc/self"); pid != fmt.Sprint(os.Getpid()) {
			return unknown // /proc is another namespace's
		}
	} else {
		// Host names are not unique, so the user's folder is part of it.
		name, nameErr := os.Hostname()
		dir, dirErr := os.UserHomeDir()
		where, err = name+"\x00"+dir, errors.Join(nameErr, dirErr)
	}
	if err != nil {
		return unknown
	}
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(where)))
}

// inspectProcess reads a process's start time and whether it has ended unreaped.
func inspectProcess(pid int) (birth string, zombie bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 20 {
		return unknown, false
	}
	return fields[19], fields[0] == "Z" && fields[17] == "1"
}

// isDead reports whether the owner that label names is certainly dead.
func isDead(label string) bool {
	var o owner
	if _, err := fmt.Sscan(label, &o.scope, &o.pid, &o.birth); err != nil || o.pid <= 0 || o.scope == unknown || o.scope != self().scope {
		return false
	}
	if birth, zombie := inspectProcess(o.pid); birth != unknown && o.birth != unknown {
		return zombie || birth != o.birth
	}
	p, err := os.FindProcess(o.pid)
	if err != nil {
		const noSuchProcess = syscall.Errno(87) // Windows's ERROR_INVALID_PARAMETER
		return runtime.GOOS == "windows" && errors.Is(err, noSuchProcess)
	}
	defer func() { _ = p.Release() }()
	return errors.Is(p.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
