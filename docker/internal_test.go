package docker

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzReceipt(f *testing.F) {
	for size := range uint8(40) {
		f.Add([]byte("text\xfe\xfeAB\xff\xfe"), size, size*6)
	}
	f.Fuzz(func(t *testing.T, output []byte, size, code uint8) {
		var stdout, stderr bytes.Buffer
		r := newReceipt(&stdout, &stderr)
		stream := slices.Concat(output, []byte("\xfe"+r.token), []byte{'0' + code/100, '0' + code/10%10, '0' + code%10})
		_, _ = r.stdout.Write(append(slices.Clone(stream), "after"...))
		for chunk := range slices.Chunk(stream, int(size)+1) {
			require.False(t, r.arrived())
			_, _ = r.stderr.Write(chunk)
		}
		r.flush()
		require.True(t, r.arrived())
		assert.Equal(t, []any{string(output), string(output), int(code)}, []any{stdout.String(), stderr.String(), r.code})
	})
}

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
