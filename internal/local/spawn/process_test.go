//go:build linux && (amd64 || arm64)

package spawn

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAwaitEndWaitsAndLeavesTheChildUnreaped(t *testing.T) {
	child := exec.Command("sh", "-c", "sleep 0.1; exit 7")
	require.NoError(t, child.Start())
	defer func() { _ = child.Process.Release() }()
	fd, err := unix.PidfdOpen(child.Process.Pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		_ = child.Wait()
		t.Skip("this kernel cannot poll for a process: ", err)
	}
	require.NoError(t, unix.Close(fd))

	awaitEnd(child.Process.Pid)
	var status unix.WaitStatus
	reaped, err := unix.Wait4(child.Process.Pid, &status, unix.WNOHANG, nil)
	require.NoError(t, err)
	assert.Equal(t, child.Process.Pid, reaped)
	assert.Equal(t, 7, status.ExitStatus())
}
