//go:build unix

package spawn

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/supervisor"
)

var errPlugin = RefusePlugin()

// OwnBinary returns a path that executes the running program. On Linux it does
// so even after the file was replaced or removed.
func OwnBinary() (string, error) {
	if errPlugin != nil {
		return "", errPlugin
	}
	if supervisor.SetID() {
		return "", fault.Unavailable("a set-user-ID or set-group-ID program cannot be executed again as the supervisor; use another provider")
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "-buildmode" && s.Value != "exe" && s.Value != "pie" {
				return "", fault.Unavailable("this code was built with -buildmode=%s, so the program cannot be executed again as the supervisor; build an executable, or use another provider", s.Value)
			}
		}
	}
	if runtime.GOOS == "linux" {
		const self = "/proc/self/exe"
		if _, err := os.Stat(self); err != nil {
			return "", fault.Unavailable("find this program, to execute it as the supervisor (is /proc mounted?): %w", err)
		}
		return self, nil
	}
	path, err := os.Executable()
	if err != nil {
		return "", fault.Unavailable("find this program, to execute it as the supervisor: %w", err)
	}
	return path, nil
}

// Reexec returns a command that runs this program in a role of package
// supervisor, with conn as its descriptor 3. Its own session keeps it from the
// terminal and from signals to the host's process group.
func Reexec(role string, conn *os.File) (*exec.Cmd, error) {
	path, err := OwnBinary()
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
		ExtraFiles: []*os.File{conn}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}, nil
}

// SocketPair returns the two ends of a new Unix socket. Only ours has deadlines.
func SocketPair(kind int) (ours, theirs *os.File, err error) {
	fds, err := rawSocketPair(kind)
	if err != nil {
		return nil, nil, fault.Unavailable("make a socket: %w", err)
	}
	if ours, theirs, err = openPair(fds, "socket"); err != nil {
		return nil, nil, fault.Unavailable("set up a socket: %w", err)
	}
	return ours, theirs, nil
}

// openPair takes over two descriptors, and gives the first one deadlines.
func openPair(fds [2]int, name string) (ours, theirs *os.File, err error) {
	if err := syscall.SetNonblock(fds[0], true); err != nil {
		_, _ = syscall.Close(fds[0]), syscall.Close(fds[1])
		return nil, nil, err
	}
	return os.NewFile(uintptr(fds[0]), name), os.NewFile(uintptr(fds[1]), name), nil
}
