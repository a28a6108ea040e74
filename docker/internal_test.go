package docker

import (
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAProvenDeathCounts(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^$")
	require.NoError(t, child.Run())
	me := self()
	ended := owner{me.scope, child.Process.Pid, me.birth}
	assert.True(t, isDead(ended.String()))
	assert.Equal(t, runtime.GOOS == "linux", isDead(owner{me.scope, me.pid, "1"}.String()), "a reused pid")
	for _, label := range []string{me.String(), "", "text", owner{"elsewhere", ended.pid, "1"}.String(), owner{me.scope, -1, "1"}.String()} {
		assert.False(t, isDead(label), label)
	}
}
