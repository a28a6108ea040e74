// Package hint words the advice in a Result's Hint, so that every backend gives
// the same. Each hint names a limit or a guard, its value, and the config key
// that lifts it.
package hint

import (
	"fmt"
	"strings"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/lazy"
)

// CPU is the hint for a command that used up its processor time.
func CPU(limit time.Duration) string {
	return fmt.Sprintf("the command reached the limit on processor time (cpu=%v); raise cpu", limit)
}

// Memory is the hint for a command that ran out of memory.
func Memory(limit int64) string { return size("memory in use", "memory", limit) }

// ProbablyMemory is the hint for a command that was killed with no cause on record.
func ProbablyMemory(limit int64) string {
	return fmt.Sprintf("the command was killed, probably at the limit on memory in use (memory=%s); raise memory", config.FormatSize(limit))
}

// AddressSpace is the hint for a command that could not map more memory.
func AddressSpace(limit int64) string { return size("mapped memory", "address_space", limit) }

// FileSize is the hint for a command that wrote too large a file.
func FileSize(limit int64) string { return size("the size of one file", "file_size", limit) }

// Disk is the hint for a command that filled the sandbox's folders.
func Disk(limit int64) string { return size("disk space", "disk", limit) }

// Processes is the hint for a command that had too many processes and threads.
func Processes(limit int64) string { return count("processes and threads", "processes", limit) }

// OpenFiles is the hint for a command that ran out of descriptors.
func OpenFiles(limit int64) string { return count("open files", "open_files", limit) }

// Instructions is the hint for a Lua script that took too many steps.
func Instructions(limit int64) string { return count("interpreter steps", "instructions", limit) }

// NoNetwork is the hint for a command that tried to use the network.
const NoNetwork = "the sandbox has no network (network=false); name the hosts that it needs in allow_hosts, or set network=true to open all of it"

// ForOwnLimits rewords a hint about a limit that the command itself asked for, since
// raising the provider's key would not lift that.
func ForOwnLimits(text string, own driver.Limits) string {
	for _, limit := range []struct {
		key, field string
		value      int64
	}{{"cpu", "CPU", int64(own.CPU)}, {"memory", "Memory", own.Memory}, {"file_size", "FileSize", own.FileSize}, {"processes", "Processes", own.Processes}} {
		if limit.value != 0 {
			text = strings.Replace(text, "); raise "+limit.key, "); raise Command.Limits."+limit.field, 1)
		}
	}
	return text
}

func size(what, key string, limit int64) string {
	return fmt.Sprintf("the command reached the limit on %s (%s=%s); raise %[2]s", what, key, config.FormatSize(limit))
}

func count(what, key string, limit int64) string {
	return fmt.Sprintf("the command reached the limit on %s (%s=%d); raise %[2]s", what, key, limit)
}

// Limits is what a sandbox enforces. A limit that is zero or unlimited is never
// named in a hint.
type Limits struct {
	Memory, AddressSpace, Processes, OpenFiles, FileSize, Disk int64
	NoNetwork                                                  bool
}

// These match how the C library, shells and the common runtimes word each failure.
var (
	cannotFork = lazy.Regexp(`(?i)can(not|'t) fork|v?fork(/exec [^:]*)?: (retry: )?(resource temporarily|try again)|` +
		`(can't|unable to|failed to|could not) (start|create|spawn) (a )?(new )?(native |OS )?thread|pthread_create|spawn\S* \S* ?EAGAIN|` +
		`BlockingIOError: \[Errno 11\] Resource`)
	noDescriptors = lazy.Regexp(`(?i)too many open files|no file descriptors available|\bEMFILE\b`)
	fileTooLarge  = lazy.Regexp(`(?i)file too large|file size limit exceeded|\bEFBIG\b`)
	noSpace       = lazy.Regexp(`(?i)no space left on device|\bENOSPC\b|disk is full`)
	noMemory      = lazy.Regexp(`(?i)cannot allocate memory|out of memory|MemoryError|bad_alloc|memory exhausted|memory allocation .*failed`)
	noNetwork     = lazy.Regexp(`(?i)network (is )?unreachable|\bENETUNREACH\b|\bEAI_AGAIN\b|\bENOTFOUND\b|failure in name resolution|` +
		`(could not|couldn't|unable to) resolve host|name or service not known|temporary failure resolving|bad address '|UnknownHostException|` +
		`dial (tcp|udp)[^\n]*(lookup |socket: permission denied)|socket: permission denied`)
)

// Guess returns the hint that the end of a failed command's stderr suggests, or
// nothing. The command chose that text, so a verdict must not rest on it.
func Guess(stderr []byte, l Limits) string {
	switch {
	case len(stderr) == 0:
		return ""
	case isSet(l.Processes) && cannotFork().Match(stderr):
		return Processes(l.Processes)
	case isSet(l.OpenFiles) && noDescriptors().Match(stderr):
		return OpenFiles(l.OpenFiles)
	case isSet(l.FileSize) && fileTooLarge().Match(stderr):
		return FileSize(l.FileSize)
	case isSet(l.Disk) && SaysNoSpace(stderr):
		return Disk(l.Disk)
	case isSet(l.AddressSpace) && noMemory().Match(stderr):
		return AddressSpace(l.AddressSpace)
	case isSet(l.Memory) && noMemory().Match(stderr):
		return Memory(l.Memory)
	case l.NoNetwork && noNetwork().Match(stderr):
		return NoNetwork
	}
	return ""
}

// SaysNoSpace reports whether stderr complains of a full disk.
func SaysNoSpace(stderr []byte) bool { return noSpace().Match(stderr) }

func isSet(limit int64) bool { return limit > 0 && limit != config.Unlimited }
