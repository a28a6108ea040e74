//go:build linux && (amd64 || arm64)

package local_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/census"
)

func init() {
	// It would run in each supervisor too, were that not to take over first.
	if os.Args[0] == "sandbox-supervisor" {
		panic("a package's init ran in the supervisor")
	}
	roles["host"] = func(args []string) error {
		p, err := sandbox.Open("local?" + args[0])
		if err != nil {
			return err
		}
		cmd := sandbox.Shell(args[1])
		cmd.Stdout, cmd.Timeout = os.Stdout, 2*time.Minute
		res, err := p.Run(context.Background(), cmd)
		fmt.Println(res.Isolation, res.ExitCode)
		return errors.Join(err, p.Close())
	}
	roles["ignore-sigchld"] = func(args []string) error {
		signal.Ignore(unix.SIGCHLD, unix.SIGTERM, unix.SIGPIPE)
		return roles["host"](args)
	}
	roles["replace-self"] = func(args []string) error {
		if err := errors.Join(os.Remove(os.Args[0]), os.WriteFile(os.Args[0], []byte("#!/bin/false\n"), 0o755)); err != nil {
			return err
		}
		return roles["host"](args)
	}
	roles["no-descriptors"] = runOutOfDescriptors
	// few-descriptors prints the error of a session under a low limit on open files.
	roles["few-descriptors"] = func(args []string) error {
		p, err := sandbox.Open("local?isolation=" + args[0])
		if err != nil {
			return err
		}
		if err := limitOpenFiles(64); err != nil {
			return err
		}
		s, err := sandbox.NewSession(context.Background(), p)
		if err == nil {
			_, err = s.Run(context.Background(), sandbox.Exec("true"))
		}
		fmt.Print(err)
		return p.Close()
	}
}

func hostOutput(t *testing.T, binary string, args ...string) string {
	t.Helper()
	out, err := exec.Command(binary, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

// startHost starts another host, and returns when its script has printed a line.
func startHost(t *testing.T, keys, script string) *exec.Cmd {
	t.Helper()
	host := exec.Command("/proc/self/exe", "host", keys, script)
	stdout, err := host.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, host.Start())
	t.Cleanup(func() { _, _ = host.Process.Kill(), host.Wait() })
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "ready\n", line)
	return host
}

func ownTempDir(t *testing.T) (isEmpty func() bool) {
	dir := publicDir(t)
	t.Setenv("TMPDIR", dir)
	return func() bool {
		entries, err := os.ReadDir(dir)
		return err == nil && len(entries) == 0
	}
}

func TestKilledHostLeavesNothing(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		workspace := t.TempDir()
		tempIsEmpty := ownTempDir(t)
		host := startHost(t, "isolation="+level+"&workspace="+workspace,
			`touch new; mkdir -p "$HOME/a/b"; chmod 0 "$HOME/a"; setsid sleep 60.0625 & echo ready; sleep 60.0625`)
		supervisors := census.Children(host.Process.Pid)
		require.Len(t, supervisors, 1)
		require.NoError(t, host.Process.Kill())
		require.Eventually(t, func() bool {
			args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", supervisors[0]))
			return len(args) == 0
		}, time.Minute, 10*time.Millisecond)
		assert.Empty(t, processesWith("60.0625"))
		assert.True(t, tempIsEmpty())
		assertOwnedByCaller(t, workspace)
	})
}

func TestFolderOfADeadHostAndSupervisorIsSweptLater(t *testing.T) {
	tempIsEmpty := ownTempDir(t)
	live := session(t, open(t, "process"))
	sh(t, live, "touch kept")
	write(t, os.TempDir()+"/go-sandbox-dead-1/workspace/f", "", 0o644)
	entries, err := os.ReadDir(os.TempDir())
	require.NoError(t, err)
	for _, entry := range entries {
		long := time.Now().Add(-time.Hour)
		require.NoError(t, os.Chtimes(os.TempDir()+"/"+entry.Name(), long, long))
	}
	open(t, "process")
	sh(t, live, "test -e kept")
	require.NoError(t, live.Close())
	assert.True(t, tempIsEmpty())
}

// started runs a script in the background, and returns once it has written.
func started(t *testing.T, p sandbox.Provider, script string) (wait func() (sandbox.Result, error)) {
	r, w := io.Pipe()
	cmd := sandbox.Shell(script)
	cmd.Stdout, cmd.Timeout = w, 2*time.Minute
	wait = sync.OnceValues(func() (sandbox.Result, error) {
		defer w.Close()
		return p.Run(t.Context(), cmd)
	})
	go wait() //nolint:errcheck // the caller gets it
	_, err := r.Read(make([]byte, 100))
	require.NoError(t, err)
	return wait
}

func TestKilledSupervisorIsAnErrorAndIsReplaced(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		tempIsEmpty := ownTempDir(t)
		p := open(t, level)
		waits := []func() (sandbox.Result, error){started(t, p, "echo; sleep 60.03125"), started(t, session(t, p), "echo; sleep 60.03125")}
		supervisors := census.Children(os.Getpid())
		require.Len(t, supervisors, 1)
		require.NoError(t, unix.Kill(supervisors[0], unix.SIGKILL))
		assert.Equal(t, "at once\n", sh(t, p, "echo at once"))
		for _, wait := range waits {
			res, err := wait()
			require.ErrorIs(t, err, sandbox.ErrUnavailable)
			assert.Equal(t, -1, res.ExitCode)
		}
		assert.Equal(t, "later\n", sh(t, session(t, p), "echo later"))
		require.NoError(t, p.Close())
		assert.Eventually(t, func() bool { return len(processesWith("60.03125")) == 0 }, time.Minute, 10*time.Millisecond)
		assert.True(t, tempIsEmpty())
	})
}

func TestKilledReaperOrTemplateIsAnErrorAndLeavesNothing(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		p := open(t, level)
		wait := started(t, p, "setsid sleep 60.015625 & echo; sleep 60.015625")
		for _, pid := range census.Children(census.Children(os.Getpid())[0]) {
			require.NoError(t, unix.Kill(pid, unix.SIGKILL))
		}
		_, err := wait()
		require.ErrorIs(t, err, sandbox.ErrUnavailable)
		assert.Equal(t, "next\n", sh(t, p, "echo next"))
		assert.Eventually(t, func() bool { return len(processesWith("60.015625")) == 0 }, time.Minute, 10*time.Millisecond)
	})
}

func TestHostsSignalHandlingDoesNotMatter(t *testing.T) {
	t.Parallel()
	each(t, levels, func(t *testing.T, level string) {
		out := hostOutput(t, "/proc/self/exe", "ignore-sigchld", "isolation="+level, `sh -c 'exit 3'; echo $?; kill -TERM $$`)
		assert.Equal(t, "3\n"+level+" 143\n", out)
	})
}

func TestBinaryMayBeReplacedOnDisk(t *testing.T) {
	t.Parallel()
	each(t, levels, func(t *testing.T, level string) {
		assert.Equal(t, "hi\n"+level+" 0\n", hostOutput(t, ownProbe(t), "replace-self", "isolation="+level, "echo hi"))
	})
}

// limitOpenFiles lowers this process's limit to n, if it is higher.
func limitOpenFiles(n uint64) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	n = min(n, limit.Max)
	return syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: n, Max: n})
}

// runOutOfDescriptors runs commands with no descriptor to spare, then one, and
// so on, so that every call that needs one fails in turn.
func runOutOfDescriptors(args []string) error {
	p, err := sandbox.Open("local?isolation=" + args[0])
	if err != nil {
		return err
	}
	// The limit also bounds the descriptors that the user's other programs have in flight.
	if err := limitOpenFiles(4096); err != nil {
		return err
	}
	ctx := context.Background()
	cmd := sandbox.Exec("cat", "f")
	cmd.Files = fstest.MapFS{"f": {Data: []byte("hi")}}
	attempt := func(p sandbox.Provider) error {
		res, err := p.Run(ctx, cmd)
		if err == nil && (!res.Success() || res.Stdout != "hi") {
			panic(fmt.Sprintf("a wrong result: %+v", res))
		}
		return err
	}
	failures := 0
	for spare := range 30 {
		var held []int
		for fd, err := unix.Dup(0); err == nil; fd, err = unix.Dup(0) {
			held = append(held, fd)
		}
		for i, fd := range held {
			if i == spare {
				s, err := sandbox.NewSession(ctx, p)
				if err == nil {
					err = errors.Join(attempt(s), s.Close())
				}
				if err = errors.Join(err, attempt(p)); err != nil {
					if failures++; !strings.Contains(err.Error(), "too many open files") {
						return err
					}
				}
			}
			_ = unix.Close(fd)
		}
		if err := attempt(p); err != nil {
			return err
		}
	}
	fmt.Print(failures > 0)
	return p.Close()
}

func TestExhaustedDescriptorsAreAClearError(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		tempIsEmpty := ownTempDir(t)
		assert.Equal(t, "true", hostOutput(t, "/proc/self/exe", "no-descriptors", level))
		assert.True(t, tempIsEmpty())
	})
}

func TestCloseRacingRunLeavesNothing(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		tempIsEmpty := ownTempDir(t)
		descriptors := census.Descriptors()
		for round := range 30 {
			p := open(t, level)
			var callers sync.WaitGroup
			for caller := range 6 {
				callers.Go(func() {
					var runner sandbox.Provider = p
					var err error
					if caller%2 == 0 {
						runner, err = sandbox.NewSession(t.Context(), p)
					}
					for err == nil {
						var res sandbox.Result
						if res, err = runner.Run(t.Context(), sandbox.Shell("sleep 60 & echo hi")); err == nil {
							assert.Equal(t, "hi\n", res.Stdout)
						}
					}
					assert.ErrorIs(t, err, sandbox.ErrClosed)
				})
			}
			time.Sleep(time.Duration(round) * time.Millisecond)
			require.NoError(t, p.Close())
			processes, _ := census.Descendants()
			require.Zero(t, processes)
			require.True(t, tempIsEmpty())
			callers.Wait()
		}
		assert.LessOrEqual(t, census.Descriptors(), descriptors)
	})
}

func TestHostileTreeIsRemovedAfterTheRun(t *testing.T) {
	each(t, levels, func(t *testing.T, level string) {
		outside := publicDir(t)
		write(t, outside+"/f", "kept", 0o666)
		tempIsEmpty := ownTempDir(t)
		sh(t, open(t, level), `ln -s "$1" link; mkdir d; deep=d/$(seq -s/ 100)
			for i in $(seq 30); do mkdir -p n/$deep && mv d n/$deep && mv n/d . && rmdir n || exit; done; chmod 0 d/1 d .`, outside)
		assert.True(t, tempIsEmpty())
		assert.Equal(t, "kept", read(t, outside+"/f"))
	})
}

// keepInFlight sends 100 descriptors that nobody receives until the test ends. The
// kernel counts a user's descriptors in flight against each sender's own limit.
func keepInFlight(t *testing.T) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = syscall.Close(pair[0]), syscall.Close(pair[1]) })
	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer null.Close()
	require.NoError(t, syscall.Sendmsg(pair[0], []byte{0}, syscall.UnixRights(slices.Repeat([]int{int(null.Fd())}, 100)...), nil, 0))
}

func TestDescriptorsInFlightPastTheHostsLimitAreAClearError(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("the kernel exempts root from this limit")
	}
	keepInFlight(t)
	each(t, levels, func(t *testing.T, level string) {
		assert.Contains(t, hostOutput(t, "/proc/self/exe", "few-descriptors", level), "raise ulimit -n")
	})
}

func TestDescriptorsInFlightElsewhereDoNotStopASandbox(t *testing.T) {
	t.Parallel()
	keepInFlight(t)
	each(t, levels, func(t *testing.T, level string) {
		assert.Equal(t, "32\n", sh(t, open(t, level, "open_files=32"), "ulimit -n"))
	})
}
