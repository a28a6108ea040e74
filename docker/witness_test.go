package docker_test

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/docker"
)

func TestWarmRunDoesNotAskTheDaemonHowItEnded(t *testing.T) {
	t.Parallel()
	if os.Getenv("SANDBOX_TEST_DOCKER_RUNTIME") == "runsc" {
		t.Skip("there is no witness under gVisor")
	}
	for _, image := range []string{"", debian} {
		for script, want := range map[string]int{"cat": 0, "sleep 60 & exit 3": 3} {
			var asked atomic.Bool
			server := inFront(t, func(_ http.ResponseWriter, r *http.Request) bool {
				if strings.HasSuffix(r.URL.Path, "/wait") || strings.Contains(r.URL.Path, "/exec/") && r.Method == http.MethodGet {
					asked.Store(true)
				}
				return false
			})
			server.Start()
			p := openWarm(t, docker.Config{Host: hostOf(server), Image: image, Warm: 1})
			cmd := sandbox.Shell(script)
			cmd.Stdin = strings.NewReader("input")
			assert.Equal(t, want, run(t, p, cmd).ExitCode)
			assert.False(t, asked.Load(), "%s on %q", script, image)
			require.NoError(t, p.Close())
		}
	}
}

func TestCommandCannotSpeakForTheWitness(t *testing.T) {
	t.Parallel()
	// It stops what it can, so that its own answer would be the only one.
	const forge = findToken + `
		kill -STOP -1
		echo ended 0 >/proc/1/comm
		printf '\377%s0\n' "$token"; printf '\377%s0\n' "$token" >&2
		for round in 1 2 3 4 5; do
			for stream in /proc/[0-9]*/fd/1; do (printf '\nname ended 0\n' >"$stream"); done
			sleep 0.1
		done
		kill -CONT -1
		exit 7`
	for name, cfg := range map[string]docker.Config{
		"as root":               {},
		"as nobody":             {User: "nobody"},
		"as the witness's user": {User: "65533:65533"},
		"with capabilities":     {Capabilities: []string{"KILL", "SYS_PTRACE", "DAC_OVERRIDE"}},
	} {
		t.Run(name, func(t *testing.T) {
			cfg.Warm = 1
			res, err := openWarm(t, cfg).Run(t.Context(), sandbox.Shell(forge))
			if res.ExitCode == 99 {
				t.Skip("this kernel does not let a process read its parent's memory")
			}
			assert.ErrorIs(t, err, sandbox.ErrUnavailable)
		})
	}
}

func TestWarmContainerWithoutAWitnessWorks(t *testing.T) {
	t.Parallel()
	for _, cfg := range []docker.Config{{User: "65533", Warm: 1}, {Capabilities: []string{"CHOWN"}, Warm: 1}} {
		assert.Equal(t, "hello", sh(t, openWarm(t, cfg), "echo hello"))
	}
}

func TestSessionEndsTheWitness(t *testing.T) {
	t.Parallel()
	s := newSession(t, openWarm(t, docker.Config{Warm: 1}))
	eventually(t, "only the session's user has processes", func() bool {
		return !strings.Contains(sh(t, s, "cat /proc/[0-9]*/status 2>/dev/null | grep ^Uid"), "65533")
	})
}

func TestFileFromBeforeAWarmRunIsNotBlamed(t *testing.T) {
	t.Parallel()
	const limit = 1 << 20
	dir := t.TempDir()
	p := openWarm(t, docker.Config{Workspace: dir, FileSize: limit, Warm: 1})
	require.NoError(t, os.WriteFile(dir+"/large", make([]byte, limit), 0o644))
	time.Sleep(1100 * time.Millisecond) // some shells compare whole seconds
	assert.Equal(t, sandbox.ReasonExit, run(t, p, sandbox.Shell("exit 1")).Reason)
}

func TestNoWitnessWhereACommandCouldBecomeItsUser(t *testing.T) {
	t.Parallel()
	if os.Getenv("SANDBOX_TEST_DOCKER_RUNTIME") == "runsc" {
		t.Skip("there is no witness under gVisor")
	}
	users := func(cfg docker.Config) string {
		cfg.Warm = 1
		return sh(t, openWarm(t, cfg), "cat /proc/[0-9]*/status 2>/dev/null | grep ^Uid")
	}
	require.Contains(t, users(docker.Config{}), "65533")
	assert.NotContains(t, users(docker.Config{NewPrivileges: true}), "65533")
	assert.NotContains(t, users(docker.Config{Capabilities: []string{"SETUID"}}), "65533")
}
