//go:build linux

package shell

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/testenv"
)

func TestMain(m *testing.M) {
	// A test started with & ignores SIGINT. Its children would too, unless it is caught.
	if signal.Ignored(os.Interrupt) {
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	m.Run()
}

// A toolbox is a shell, and the PATH of the tools that go with it.
type toolbox struct{ shell, path string }

func eachToolbox(t *testing.T, test func(*testing.T, toolbox)) {
	// The conformance suite sets a variable, which rules out t.Parallel.
	var running sync.WaitGroup
	for _, name := range []string{"dash", "bash", "busybox"} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, newToolbox(t, name)) }) })
	}
	running.Wait()
}

func newToolbox(t testing.TB, name string) toolbox {
	program, bin := testenv.Program(t, "shell", name), t.TempDir()
	tools, path := []string{"sh"}, bin+":/usr/bin:/bin"
	if name == "busybox" {
		list, err := exec.Command(program, "--list").Output()
		require.NoError(t, err)
		tools, path = strings.Fields(string(list)), bin
	}
	for _, tool := range tools {
		require.NoError(t, os.Symlink(program, filepath.Join(bin, tool)))
	}
	return toolbox{filepath.Join(bin, "sh"), path}
}

// A host is a session in a temporary folder of this machine, with no isolation.
type host struct {
	Session
	toolbox
	root  string
	execs atomic.Int64
	procs sync.WaitGroup
}

func newHost(tools toolbox) (*host, error) {
	root, err := os.MkdirTemp("", "shell-test-")
	h := &host{toolbox: tools, root: root}
	h.Files = Files{Exec: h.exec, Workspace: root + "/work space"}
	return h, errors.Join(err, os.Mkdir(h.Workspace, 0o755), os.Mkdir(root+"/home", 0o755), os.Mkdir(root+"/tmp", 0o755))
}

func openHost(t testing.TB, tools toolbox) *host {
	h, err := newHost(tools)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return h
}

func (h *host) exec(ctx context.Context, p Process) (int, error) {
	h.execs.Add(1)
	if !utf8.ValidString(strings.Join(p.Args, " ") + strings.Join(p.Env, " ")) {
		return 0, errors.New("the process cannot travel as JSON")
	}
	cmd := exec.Command(h.shell, p.Args[1:]...)
	cmd.Env = append([]string{"PATH=" + h.path, "HOME=" + h.root + "/home", "TMPDIR=" + h.root + "/tmp", "TEST_HOST=SANDBOX_RUN=" + filepath.Base(h.root)}, p.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		if p.Stdin != nil {
			_, _ = io.Copy(stdin, p.Stdin)
		}
		_ = stdin.Close()
	}()
	defer context.AfterFunc(ctx, func() { _, _, _ = stdin.Close(), stdout.Close(), stderr.Close() })()
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(p.Stdout, stdout) })
	copying.Go(func() { _, _ = io.Copy(p.Stderr, stderr) })
	copying.Wait()
	exited := make(chan struct{})
	h.procs.Go(func() {
		defer close(exited)
		_ = cmd.Wait()
	})
	select {
	case <-exited:
		return cmd.ProcessState.ExitCode(), ctx.Err()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// Close finds the host's processes by the variable that exec gives them all.
func (h *host) Close() error {
	err := exec.Command(h.shell, "-c", "mark="+filepath.Base(h.root)+" root=0\n"+killScript).Run()
	h.procs.Wait()
	_ = exec.Command("chmod", "-R", "u+rwX", h.root).Run()
	return errors.Join(err, os.RemoveAll(h.root))
}

// A hostDriver has sessions only.
type hostDriver struct {
	driver.Driver
	tools toolbox
}

func (d hostDriver) NewSession(context.Context) (driver.Session, error) { return newHost(d.tools) }
func (hostDriver) Close() error                                         { return nil }
