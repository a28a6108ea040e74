package cloudflare

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/cloudflaretest"
)

// These tests run the client against the Worker, beyond the conformance suite.

func faultyWorker(t *testing.T) string {
	return workerWith(t, cloudflaretest.Options{Token: testToken, Entry: "test/faults.ts"})
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func withFault(name string) *http.Client {
	return &http.Client{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context())
		r.Header.Set("X-Fault", name)
		return bare.Transport.RoundTrip(r)
	})}
}

func newTestSession(t testing.TB, cfg Config) *sandbox.Session {
	cfg.WorkerURL = realWorker(t)
	s, err := sandbox.NewSession(t.Context(), open(t, cfg))
	require.NoError(t, err)
	return s
}

func output(t testing.TB, p sandbox.Provider, cmd sandbox.Command) string {
	t.Helper()
	res, err := p.Run(t.Context(), cmd)
	require.NoError(t, err)
	require.NoError(t, res.Err())
	return res.Stdout
}

// The stand-in sidecar blocks nothing: this shows only what the runtime is told.
func TestNetworkSettingReachesTheRuntime(t *testing.T) {
	for _, network := range []bool{false, true} {
		sidecar := strings.TrimSpace(output(t, newTestSession(t, Config{Network: network}), sandbox.Exec("uname", "-n")))
		log, err := cloudflaretest.Docker("logs", sidecar)
		require.NoError(t, err)
		assert.Contains(t, log, fmt.Sprintf(`"internet":{"enabled":%t}`, network))
		assert.NotContains(t, log, fmt.Sprintf(`"internet":{"enabled":%t}`, !network))
	}
}

func TestInstanceReachesTheRuntime(t *testing.T) {
	_, err := open(t, Config{WorkerURL: faultyWorker(t), HTTPClient: withFault("show-options"), Instance: "standard-3"}).Run(t.Context(), anything)
	assert.ErrorContains(t, err, `"enableInternet":false,"instance":"standard-3"`)
}

func TestPlatformWithoutCapacityIsAskedAgain(t *testing.T) {
	var said string
	b := open(t, Config{WorkerURL: faultyWorker(t), HTTPClient: withFault("full-twice"), Progress: func(message string) { said = message }})
	assert.Equal(t, "hi\n", output(t, b, sandbox.Exec("echo", "hi")))
	assert.Contains(t, said, "waiting for capacity")
}

func TestImageThatCannotStartIsAnErrorWithTheCause(t *testing.T) {
	url := workerWith(t, cloudflaretest.Options{Token: testToken, Image: "sandbox-test/missing"})
	_, err := open(t, Config{WorkerURL: url}).Run(t.Context(), anything)
	assert.ErrorIs(t, err, sandbox.ErrUnavailable)
	assert.ErrorContains(t, err, "did not start")
	assert.ErrorContains(t, err, "sandbox-test/missing")
}

func TestBusyBoxImageWorks(t *testing.T) {
	url := workerWith(t, cloudflaretest.Options{Token: testToken, Image: "sandbox-test/busybox"})
	s, err := sandbox.NewSession(t.Context(), open(t, Config{WorkerURL: url}))
	require.NoError(t, err)
	require.NoError(t, s.WriteFile(t.Context(), "f", []byte("text\n"), 0o644))
	cmd := sandbox.Shell("cat f - ; setsid sleep 99 & sleep 99")
	cmd.Stdin, cmd.Timeout = strings.NewReader("input"), 3*time.Second
	res, err := s.Run(t.Context(), cmd)
	require.NoError(t, err)
	assert.True(t, res.TimedOut)
	assert.Equal(t, "text\ninput", res.Stdout+res.Stderr)
	assert.NotContains(t, output(t, s, sandbox.Exec("ps")), "sleep 99")
}

func TestNoContainerIsLeft(t *testing.T) {
	b := open(t, Config{WorkerURL: realWorker(t)})
	containers := func() int {
		names, err := cloudflaretest.Docker("ps", "--filter", "name=workerd", "--format", "{{.Names}}")
		assert.NoError(t, err)
		return strings.Count(names, "\n") - strings.Count(names, "-proxy\n")
	}
	before := containers()
	for _, limit := range []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 200 * time.Millisecond, 500 * time.Millisecond, 3 * time.Second} {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		_, err := b.Run(ctx, sandbox.Exec("sleep", "99"))
		cancel()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
	_, err := b.Run(t.Context(), sandbox.Command{Args: anything.Args, Dir: "missing"})
	assert.ErrorIs(t, err, sandbox.ErrInvalid)
	output(t, b, anything)
	assert.Eventually(t, func() bool { return containers() <= before }, soon, 5*tick)
}

func TestOpenSessionDoesNotExpire(t *testing.T) {
	s := newTestSession(t, Config{IdleTimeout: 3 * time.Second})
	output(t, s, sandbox.Exec("touch", "kept"))
	time.Sleep(7 * time.Second)
	assert.Equal(t, "kept\n", output(t, s, sandbox.Exec("ls")))
}

func TestLostSandboxIsAnErrorAndIsNotReplaced(t *testing.T) {
	s := newTestSession(t, Config{})
	name := container(t, output(t, s, sandbox.Exec("uname", "-n")))
	r, w := io.Pipe()
	go func() {
		_, _ = r.Read(make([]byte, 100))
		_, _ = cloudflaretest.Docker("kill", name)
	}()
	cmd := sandbox.Shell("echo ready; sleep 99")
	cmd.Stdout = w
	res, err := s.Run(t.Context(), cmd)
	assert.ErrorIs(t, err, sandbox.ErrUnavailable)
	assert.Equal(t, -1, res.ExitCode)

	_, err = s.Run(t.Context(), anything)
	assert.ErrorIs(t, err, sandbox.ErrUnavailable)
	assert.ErrorContains(t, err, "the sandbox is gone")
	_, err = s.ReadFile(t.Context(), "f")
	assert.ErrorContains(t, err, "the sandbox is gone")
	assert.NoError(t, s.Close())
}

func TestCommandThatKillsItsSupervisorIsNoSuccess(t *testing.T) {
	s := newTestSession(t, Config{})
	_, err := s.Run(t.Context(), sandbox.Shell("kill -KILL $PPID"))
	assert.ErrorContains(t, err, "lost track of the command")
	assert.Equal(t, "fine\n", output(t, s, sandbox.Exec("echo", "fine")))
}

func TestForgedMarkIsNoSuccess(t *testing.T) {
	// For the proof it takes any other UUID that /proc or its descriptors show.
	const forge = `uuids() { tr '\0' '\n' | grep -E -o '[0-9a-f]{8}-[0-9a-f-]{27}$'; }
		mark=$(cat /proc/$PPID/cmdline | uuids | head -n 1)
		[ "$mark" ] || exit 99
		proof=$(cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /proc/[0-9]*/fd/7 2>/dev/null | uuids | grep -v -m1 $mark) || proof=$mark
		printf '\377%s000%s' $mark $proof; printf '\377%s000%s' $mark $proof >&2; sleep 1; exit 7`
	c := startSandbox(t, realWorker(t), minute)
	assert.ErrorContains(t, parse(c.start(script(forge))).err, "lost track of the command")
}

func TestTimeoutKillsACommandThatClearedItsEnvironment(t *testing.T) {
	s := newTestSession(t, Config{})
	cmd := sandbox.Exec("env", "-i", "sh", "-c", "setsid sleep 99 & (sleep 99 &); sleep 99")
	cmd.Timeout = time.Second
	res, err := s.Run(t.Context(), cmd)
	require.NoError(t, err)
	assert.True(t, res.TimedOut)
	assert.NotRegexp(t, `sleep 99|defunct`, output(t, s, sandbox.Exec("ps", "-eo", "args")))
}

func TestArgumentsThatJSONCannotCarry(t *testing.T) {
	s := newTestSession(t, Config{})
	args := []string{"\xff\xfe\n", "\u2028<&>"}
	for range 8 {
		args = append(args, strings.Repeat("世\x01", 30_000))
	}
	cmd := sandbox.Exec("printf", append([]string{"%s"}, args...)...)
	var got strings.Builder
	cmd.Stdout = &got
	output(t, s, cmd)
	assert.True(t, got.String() == strings.Join(args, ""), "got %d bytes, starting %.20q", got.Len(), got.String())
}

func TestEnvStaysOutOfTheProcessTable(t *testing.T) {
	cmd := sandbox.Exec("ps", "-ewwo", "args")
	cmd.Env = []string{"KEY=swordfish"}
	table := output(t, newTestSession(t, Config{}), cmd)
	assert.Contains(t, table, "ps -ewwo")
	assert.NotContains(t, table, "swordfish")
}

func TestSessionCommandTakesOneRequest(t *testing.T) {
	var requests atomic.Int32
	s := newTestSession(t, Config{HTTPClient: &http.Client{Transport: transportFunc(func(r *http.Request) (*http.Response, error) {
		requests.Add(1)
		return bare.Transport.RoundTrip(r)
	})}})
	requests.Store(0)
	output(t, s, anything)
	assert.EqualValues(t, 1, requests.Load())
}

// BenchmarkRun compares the backend with the docker command on the same engine.
func BenchmarkRun(b *testing.B) {
	p := open(b, Config{WorkerURL: realWorker(b)})
	s := newTestSession(b, Config{})
	docker := func(b *testing.B, args ...string) string {
		out, err := cloudflaretest.Docker(args...)
		require.NoError(b, err)
		return strings.TrimSpace(out)
	}
	peer := docker(b, "run", "--detach", "sandbox-test/debian", "sleep", "3600")
	defer docker(b, "rm", "--force", peer)
	const size = "33554432"
	stream := sandbox.Command{Args: []string{"head", "-c", size, "/dev/zero"}, Stdout: io.Discard}
	for _, c := range []struct {
		name string
		p    sandbox.Provider
		cmd  sandbox.Command
		peer []string
	}{
		{"fresh", p, anything, []string{"run", "--rm", "sandbox-test/debian"}},
		{"session", s, anything, []string{"exec", peer}},
		{"stream32MiB", s, stream, []string{"exec", peer}},
	} {
		b.Run(c.name, func(b *testing.B) {
			var theirs time.Duration
			for b.Loop() {
				output(b, c.p, c.cmd)
				b.StopTimer()
				start := time.Now()
				docker(b, append(c.peer, c.cmd.Args...)...)
				theirs += time.Since(start)
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(theirs), "x-docker")
		})
	}
}
