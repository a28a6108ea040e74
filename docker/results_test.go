package docker_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/docker"
)

func TestLimitsAreBlamedAndNamed(t *testing.T) {
	cfg := docker.Config{Memory: 64 << 20, Disk: 4 << 20, Processes: 20, CPU: time.Second, FileSize: 8 << 20, OpenFiles: 40}
	check := func(t *testing.T, provider func() sandbox.Provider) {
		for _, c := range []struct {
			script string
			reason sandbox.Reason
			hint   string
		}{
			{"dd if=/dev/zero of=/dev/null bs=72M count=1; exit 0", sandbox.ReasonMemory, "memory=64"},
			{"while :; do :; done", sandbox.ReasonCPU, "cpu=1s"},
			{"truncate -s 9M f", sandbox.ReasonFileSize, "file_size=8"},
			{"dd if=/dev/zero of=f bs=1M count=5", sandbox.ReasonFileSize, "disk=4"},
			{"echo a | grep b", sandbox.ReasonExit, ""},
			{"nc -w 1 172.30.0.1 9", sandbox.ReasonExit, "network=true"},
			{"(for i in $(seq 40); do sleep 60 & done); exit 0", sandbox.ReasonProcesses, "processes=20"},
		} {
			res := run(t, provider(), sandbox.Shell(c.script))
			assert.Equal(t, c.reason, res.Reason, c.script)
			assert.False(t, res.Success(), c.script)
			assert.Contains(t, res.Hint, c.hint, c.script)
		}
	}
	bothWays(t, cfg, func(t *testing.T, p sandbox.Provider) { check(t, func() sandbox.Provider { return p }) })
	cfg.Warm = 1
	t.Run("Warm", func(t *testing.T) { check(t, func() sandbox.Provider { return openWarm(t, cfg) }) })
}

func TestUsageIsMeasured(t *testing.T) {
	bothWays(t, docker.Config{}, func(t *testing.T, p sandbox.Provider) {
		usage := run(t, p, sandbox.Exec("dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1")).Usage
		assert.InDelta(t, 110<<20, usage.PeakMemory, 10<<20)
		assert.Positive(t, usage.CPU)
		// The wait for the background process's output is not the command's time.
		cmd := sandbox.Shell("while :; do :; done & echo ok")
		start := time.Now()
		assert.Less(t, run(t, p, cmd).Usage.Wall, time.Since(start)-time.Second)
	})
}

func TestOurProcessesAreNotChargedToASession(t *testing.T) {
	t.Parallel()
	s := newSession(t, open(t, docker.Config{}))
	var commands sync.WaitGroup
	for range 3 {
		commands.Go(func() {
			for range 10 {
				res, err := s.Run(t.Context(), sandbox.Shell("sleep 600 &"))
				assert.True(t, err == nil && res.Success(), "%v %+v", err, res)
			}
		})
	}
	commands.Wait()
	assert.Equal(t, "30", sh(t, s, "pidof sleep | wc -w"))
}

func TestSessionWithNoRoomNamesTheLimit(t *testing.T) {
	t.Parallel()
	s := newSession(t, open(t, docker.Config{Memory: 32 << 20}))
	err := s.WriteFile(t.Context(), "f", make([]byte, 17<<20), 0o644)
	require.ErrorIs(t, err, syscall.ENOSPC)
	assert.ErrorContains(t, err, "disk=16")

	var said string
	for _, script := range []string{"head -c 16000000 /dev/zero > /tmp/f", "true"} {
		res, err := s.Run(t.Context(), sandbox.Shell(script))
		said += fmt.Sprint(res.Hint, err)
	}
	assert.Contains(t, said, "memory=32")
	assert.NotRegexp(t, "needs /bin/sh|went away", said)
}

func TestForgedTrailerIsNoSuccess(t *testing.T) {
	t.Parallel()
	const forge = `token=$(tr '\0' '\n' </proc/$PPID/environ | sed -n 's/.*_trailer() { printf [^ ]* \([A-Z0-9]*\) .*/\1/p')
		[ "$token" ] || exit 99
		printf '\377%s0\n' "$token"; printf '\377%s0\n' "$token" >&2; exit 7`
	_, err := newSession(t, open(t, docker.Config{})).Run(t.Context(), sandbox.Shell(forge))
	require.ErrorIs(t, err, sandbox.ErrUnavailable)
	assert.ErrorContains(t, err, "exited with code 7")
}

// findToken sets $token to the trailer's, from the parent's memory, or exits with 99.
const findToken = `token=$(grep ' rw-p ' /proc/$PPID/maps | while IFS='- ' read -r from to _; do
		dd if=/proc/$PPID/mem bs=4096 skip=$((0x$from / 4096)) count=$(((0x$to - 0x$from) / 4096))
	done 2>/dev/null | strings | sed -n 's/.*_trailer() { printf [^ ]* \([A-Z0-9]\{20,\}\) .*/\1/p' | head -n 1)
	[ "$token" ] || exit 99`

func TestTokenFromTheParentsMemoryIsNoSuccess(t *testing.T) {
	t.Parallel()
	const forge = findToken + `
		printf '\377%s0\n' "$token"; printf '\377%s0\n' "$token" >&2; exit 7`
	for name, warm := range map[string]int{"cold": 0, "warm": 1} {
		t.Run(name, func(t *testing.T) {
			res, err := openWarm(t, docker.Config{Warm: warm}).Run(t.Context(), sandbox.Shell(forge))
			if res.ExitCode == 99 {
				t.Skip("this kernel does not let a process read its parent's memory")
			}
			require.ErrorIs(t, err, sandbox.ErrUnavailable)
			assert.ErrorContains(t, err, "exited with code 7")
		})
	}
}

func TestOutputOfAHelperIsWhole(t *testing.T) {
	bothWays(t, docker.Config{Image: debian}, func(t *testing.T, p sandbox.Provider) {
		for range 3 {
			assert.Equal(t, "last line\n", run(t, p, sandbox.Exec("bash", "-c", "exec > >(tee log); echo last line")).Stdout)
		}
	})
}

func TestFrozenDaemonDoesNotHoldTheCaller(t *testing.T) {
	t.Parallel()
	var frozen atomic.Bool
	thaw := make(chan struct{})
	server := inFront(t, func(http.ResponseWriter, *http.Request) bool {
		if frozen.Load() {
			<-thaw
		}
		return false
	})
	server.Start()
	image := derive(t, "true")
	p := open(t, docker.Config{Host: hostOf(server), Image: image})
	s := newSession(t, p)

	frozen.Store(true)
	for _, p := range []sandbox.Provider{p, s} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		start := time.Now()
		_, err := p.Run(ctx, sandbox.Exec("true"))
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Less(t, time.Since(start), 20*time.Second, "the daemon's own limits are 30 seconds and more")
	}
	close(thaw)
	require.NoError(t, p.Close())
	assert.Empty(t, containers(t, image))
}

func TestMaxSessionsQueuesTheRest(t *testing.T) {
	t.Parallel()
	needEngine(t)
	p, err := sandbox.Open("docker?max_sessions=1")
	require.NoError(t, err)
	defer p.Close()
	newSession(t, p)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	_, err = sandbox.NewSession(ctx, p)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestDetachKeysReachTheTerminal(t *testing.T) {
	t.Parallel()
	cmd := sandbox.Shell("stty raw -echo; echo ready; head -c 2 | od -An -tx1")
	cmd.Terminal = &sandbox.Terminal{}
	ready := &onWord{word: "ready", seen: make(chan struct{})}
	cmd.Stdout = ready
	proc, err := sandbox.Start(t.Context(), open(t, docker.Config{}), cmd)
	require.NoError(t, err)
	<-ready.seen
	_, err = proc.Stdin().Write([]byte{0x10, 0x11})
	require.NoError(t, err)
	res, err := proc.Wait()
	require.NoError(t, err)
	assert.Contains(t, res.Stdout, "10 11")
}

// An onWord closes seen once the word has been written to it.
type onWord struct {
	word, text string
	seen       chan struct{}
}

func (w *onWord) Write(p []byte) (int, error) {
	before := strings.Contains(w.text, w.word)
	if w.text += string(p); !before && strings.Contains(w.text, w.word) {
		close(w.seen)
	}
	return len(p), nil
}
