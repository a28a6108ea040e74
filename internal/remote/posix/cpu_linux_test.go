package posix

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// A quick command stops its watchdog at any point of the watchdog's start. A timer that
// stayed would pass for a leftover of the user's, and the next command would not be
// blamed for a limit that it reached.
func TestStoppedWatchdogEndsItsTimerAndNothingElse(t *testing.T) {
	const stop = "read -r _self _ </proc/self/stat; kill -USR1 $_self\n"
	const parent = `sleep() { exec sleep 60; }
		_cpu_limit=100 _supervisor=$$
		sleep &
		_helpers=$!
		_start_cpu_watchdog
		wait $_watchdog
		kill $_helpers
		wait $_helpers
		echo $?`
	script := cpuScript()
	first, last := strings.Index(script, "_watch_cpu() {\n"), strings.Index(script, "wait $!\n")
	require.Less(t, first, last)
	for _, shell := range []string{"sh", "bash"} {
		t.Run(shell, func(t *testing.T) {
			program := testenv.Program(t, "shell", shell)
			at := first
			for line := range strings.Lines(script[first:last]) {
				at += len(line)
				cmd := exec.Command(program, "-c", script[:at]+stop+script[at:]+parent)
				cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
				out, err := cmd.Output()
				require.NoError(t, err, line)
				assert.Equal(t, "143\n", string(out), "the helper lives until its SIGTERM, with a stop after %s", line)
				assert.ErrorIs(t, syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL), syscall.ESRCH, "nothing is left, with a stop after %s", line)
			}
		})
	}
}
