package posix

import (
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"
)

var (
	//go:embed settle.sh
	settleSource string
	//go:embed measure.sh
	measureSource string
	//go:embed launch.sh
	launchSource string
	//go:embed cpu.sh
	cpuSource string

	cpuScript = Compact(cpuSource)
)

// Library returns the shell functions that a command's parent calls, which are
// the same for every command. settle.sh, measure.sh and launch.sh describe them.
var Library = Compact(settleSource + measureSource + launchSource)

// Tick is the unit of processor time in /proc.
const Tick = 10 * time.Millisecond

// Definitions returns what the parent of this command needs beside the [Library]:
// its settings, the function _trailer, and the function _launch for a subshell.
func (l *Launch) Definitions() string {
	var cpuLimit, fileLimit, watchdog string
	if limit := l.req.Limits.CPU; limit > 0 {
		cpuLimit, watchdog = strconv.FormatInt(ceilDiv(int64(limit), int64(Tick)), 10), cpuScript()
	}
	if limit := l.req.Limits.FileSize; limit > 0 {
		fileLimit = strconv.FormatInt(ceilDiv(limit, fileBlock)*fileBlock, 10)
	}
	return fmt.Sprintf("_mark=%s _workspace=%s _cgroup=%s _cpu_limit=%s _file_limit=%s _disk_limit=%s _helpers=\n%s%s_launch() {\n%s}\n",
		l.mark, Quote(l.place.Workspace), flag(l.place.OwnCgroup), cpuLimit, fileLimit, flag(l.place.LimitsDisk), watchdog, l.Trailer.Script(), l.script())
}

// fileBlock is the unit of ulimit -f.
const fileBlock = 512

// setLimits returns the calls of ulimit for the command. Each limit is rounded up
// to the shell's unit, so that a command under it is never stopped.
func (l *Launch) setLimits() string {
	var script strings.Builder
	set := func(option string, value int64, key string) {
		fmt.Fprintf(&script, "ulimit %s %d 2>/dev/null || _refuse %s\n", option, value, key)
	}
	limits := l.req.Limits
	if limits.CPU > 0 || limits.FileSize > 0 {
		script.WriteString("ulimit -c 0\n") // their signals would leave a core dump
	}
	if limits.CPU > 0 { // in case the command kills the watchdog
		set("-t", 3*ceilDiv(int64(limits.CPU), int64(time.Second))+1, "cpu")
	}
	if limits.FileSize > 0 {
		set("-f", ceilDiv(limits.FileSize, fileBlock), "file_size")
	}
	if limits.Stack > 0 {
		set("-s", ceilDiv(limits.Stack, 1<<10), "Limits.Stack")
	}
	// A shell keeps descriptors of its own from 10 up, so this goes last.
	if l.place.OpenFiles > 0 {
		fmt.Fprintf(&script, "ulimit -n %d || _refuse open_files\n", l.place.OpenFiles)
	}
	return script.String()
}

// ceilDiv divides positive numbers, and rounds up.
func ceilDiv(n, unit int64) int64 { return (n-1)/unit + 1 }
