package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/daytonatest"
	"github.com/sandbox/sandbox/internal/testenv"
)

// A terminal is a pseudo-terminal with a process that it controls.
type terminal struct {
	t        *testing.T
	cmd      *exec.Cmd
	keyboard *os.File

	mu     sync.Mutex
	screen strings.Builder
}

func onTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testenv.Missing(t, "local", "no pseudo-terminals: %v", err)
	}
	t.Cleanup(func() { _ = master.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	tty, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer tty.Close()

	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	require.NoError(t, cmd.Start())
	term := &terminal{t: t, cmd: cmd, keyboard: master}
	go func() { _, _ = io.Copy(term, master) }()
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.screen.Write(p)
}

func (term *terminal) press(keys string) {
	_, err := term.keyboard.WriteString(keys)
	require.NoError(term.t, err)
}

func (term *terminal) expect(pattern string) {
	term.t.Helper()
	require.EventuallyWithT(term.t, func(t *assert.CollectT) {
		term.mu.Lock()
		defer term.mu.Unlock()
		assert.Regexp(t, pattern, term.screen.String())
	}, patience, tick)
}

func (term *terminal) exitCode() int {
	_ = term.cmd.Wait()
	return term.cmd.ProcessState.ExitCode()
}

func TestTerminalInput(t *testing.T) {
	term := onTerminal(t, command(t, "run", "tr", "a-z", "A-Z"))
	term.press("typed\n\x04")
	term.expect("TYPED")
	assert.Equal(t, 0, term.exitCode())

	assert.Equal(t, 3, onTerminal(t, command(t, "run", "-c", "exit 3")).exitCode(), "input that never comes is not waited for")
	assert.Equal(t, 125, onTerminal(t, command(t, "check")).exitCode())
}

func TestTerminalCtrlC(t *testing.T) {
	dir, released := watchFIFO(t)
	term := onTerminal(t, command(t, "run", "-t", "5m", "-w", dir, "-c", holdFIFO))
	term.expect("ready")
	term.press("\x03")
	assert.Equal(t, 130, term.exitCode())
	assert.Eventually(t, released, patience, tick)
}

func TestTerminalBackgroundJob(t *testing.T) {
	cmd := command(t)
	cmd.Path = "/bin/sh"
	cmd.Args = []string{"sh", "-mc", `"$0" run -c 'sleep 0.5; exit 3' & wait $!; echo "status $?"`, binary}
	term := onTerminal(t, cmd)
	term.expect("status 3")
	assert.Equal(t, 0, term.exitCode())
}

func TestTerminalHints(t *testing.T) {
	for want, args := range map[string][]string{"put -c before it": {"run", "ls -la"}, "add --copy": {"run", "sh", "mine.sh"}} {
		cmd := command(t, args...)
		cmd.Dir = folder(t, map[string]string{"mine.sh": "true"})
		term := onTerminal(t, cmd)
		term.expect(want)
		assert.NotZero(t, term.exitCode())
	}
}

func TestProgress(t *testing.T) {
	server := daytonatest.New(t, daytonatest.Options{})
	term := onTerminal(t, withEnv(command(t, "run", "-p", "daytona", "echo", "hello"), account(server)...))
	term.expect(`^sandbox: creating Daytona sandbox .*\r +\rhello\r\n$`)
	assert.Equal(t, 0, term.exitCode())

	got := finish(t, withEnv(command(t, "run", "-p", "daytona", "echo", "hello"), account(server)...))
	assert.Equal(t, outcome{"hello\n", "", 0}, got, "there is none without a terminal")
}
