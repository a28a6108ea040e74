//go:build unix

package engine

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/supervisor"
)

var errPlugin = RefusePlugin()

// ownBinary returns a path that executes the running program. On Linux it does
// so even after the file was replaced or removed.
func ownBinary() (string, error) {
	if errPlugin != nil {
		return "", errPlugin
	}
	if supervisor.SetID() {
		return "", unavailable("a set-user-ID or set-group-ID program cannot be executed again as the supervisor; use another provider")
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "-buildmode" && s.Value != "exe" && s.Value != "pie" {
				return "", unavailable("this code was built with -buildmode=%s, so the program cannot be executed again as the supervisor; build an executable, or use another provider", s.Value)
			}
		}
	}
	if runtime.GOOS == "linux" {
		const self = "/proc/self/exe"
		if _, err := os.Stat(self); err != nil {
			return "", unavailable("find this program, to execute it as the supervisor (is /proc mounted?): %w", err)
		}
		return self, nil
	}
	path, err := os.Executable()
	if err != nil {
		return "", unavailable("find this program, to execute it as the supervisor: %w", err)
	}
	return path, nil
}

// reexec returns a command that runs this program in a role of package
// supervisor, with link as its descriptor 3. Its own session keeps it from the
// terminal and from signals to the host's process group.
func reexec(role string, link *os.File) (*exec.Cmd, error) {
	path, err := ownBinary()
	if err != nil {
		return nil, err
	}
	env := []string{supervisor.RoleVariable + "=" + role, "GOMAXPROCS=1"}
	for _, entry := range os.Environ() {
		if strings.HasPrefix(entry, "LD_LIBRARY_PATH=") || strings.HasPrefix(entry, "DYLD_LIBRARY_PATH=") {
			env = append(env, entry)
		}
	}
	return &exec.Cmd{
		Path: path, Args: []string{role}, Env: env, Dir: "/",
		ExtraFiles: []*os.File{link}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}, nil
}

// socketPair returns the two ends of a new Unix socket. Only ours has deadlines.
func socketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := rawSocketPair(kind)
	if err != nil {
		return nil, nil, unavailable("make a socket: %w", err)
	}
	_ = syscall.SetNonblock(fds[0], true)
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}
