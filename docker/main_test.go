package docker_test

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/docker"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/sandboxtest"
)

const (
	busybox = "sandbox-test/busybox"
	debian  = "sandbox-test/debian"

	patience = 40 * time.Second
	tick     = 50 * time.Millisecond
)

func TestMain(m *testing.M) {
	testenv.MostlyWaits()
	goleak.VerifyTestMain(m)
}

// needEngine keeps the tests away from any engine but the private one.
func needEngine(t testing.TB) {
	t.Helper()
	if dir := os.Getenv("SANDBOX_TEST_DOCKER"); dir == "" {
		testenv.Missing(t, "docker", "no private Docker engine; run the tests under scripts/with-docker")
	}
}

func open(t testing.TB, cfg docker.Config) *sandbox.Backend {
	t.Helper()
	needEngine(t)
	cfg.Runtime = cmp.Or(cfg.Runtime, os.Getenv("SANDBOX_TEST_DOCKER_RUNTIME"))
	p, err := docker.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func newSession(t testing.TB, p sandbox.Provider) *sandbox.Session {
	t.Helper()
	s, err := sandbox.NewSession(t.Context(), p)
	require.NoError(t, err)
	return s
}

// openWarm returns a provider once its pool is full.
func openWarm(t testing.TB, cfg docker.Config) *sandbox.Backend {
	t.Helper()
	p := open(t, cfg)
	eventually(t, "the pool is full", func() bool { return p.Stats().Warm == cfg.Warm })
	return p
}

func run(t testing.TB, p sandbox.Provider, cmd sandbox.Command) sandbox.Result {
	t.Helper()
	res, err := p.Run(t.Context(), cmd)
	require.NoError(t, err)
	return res
}

// sh returns the trimmed output of a script that must succeed.
func sh(t testing.TB, p sandbox.Provider, script string) string {
	t.Helper()
	res := run(t, p, sandbox.Shell(script))
	require.NoError(t, res.Err())
	return strings.TrimSpace(res.Stdout)
}

// cli runs the docker CLI.
func cli(t testing.TB, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("docker", args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "docker %v: %s", args, &stderr)
	return strings.TrimSpace(string(out))
}

// derive makes an image of the test's own from BusyBox's, by a script and
// Dockerfile lines. Its name finds the test's containers.
func derive(t testing.TB, script string, changes ...string) string {
	t.Helper()
	needEngine(t)
	name := "test-" + strings.ToLower(rand.Text())
	cli(t, "run", "--name", name, "--network", "none", busybox, "sh", "-ec", script)
	args := []string{"commit", "--change", "LABEL test=" + name}
	for _, change := range changes {
		args = append(args, "--change", change)
	}
	cli(t, append(args, name, name)...)
	cli(t, "rm", name)
	return name
}

// containers lists those of a derived image.
func containers(t testing.TB, image string, filters ...string) []string {
	t.Helper()
	args := []string{"ps", "-aq", "--filter", "label=test=" + image}
	for _, filter := range filters {
		args = append(args, "--filter", filter)
	}
	return strings.Fields(cli(t, args...))
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(tick) {
		require.Less(t, time.Since(start), patience, "gave up waiting until %s", what)
	}
}

func awaitRunning(t testing.TB, image string, n int) (ids []string) {
	t.Helper()
	eventually(t, fmt.Sprint(n, " containers run"), func() bool {
		ids = containers(t, image, "status=running")
		return len(ids) == n
	})
	return ids
}

// bothWays runs a test on one-off runs and on a session.
func bothWays(t *testing.T, cfg docker.Config, test func(*testing.T, sandbox.Provider)) {
	t.Parallel()
	t.Run("Run", func(t *testing.T) { test(t, open(t, cfg)) })
	t.Run("Session", func(t *testing.T) { test(t, newSession(t, open(t, cfg))) })
}

func conform(t *testing.T, cfg docker.Config) {
	needEngine(t)
	var parallel int
	if os.Getenv("SANDBOX_TEST_DOCKER_RUNTIME") != "" {
		parallel = 2 // gVisor's system calls are slow where it has only ptrace
	}
	sandboxtest.Suite{Parallel: parallel, Open: func(t *testing.T, o sandboxtest.Options) sandbox.Provider {
		cfg := cfg // the cases run at once
		cfg.MaxOutput = o.MaxOutput
		return openWarm(t, cfg)
	}}.Run(t)
}

func TestConformance(t *testing.T) { conform(t, docker.Config{}) }

func TestConformanceWarmOnDebianAsNobody(t *testing.T) {
	conform(t, docker.Config{Image: debian, User: "nobody", Warm: 1})
}
