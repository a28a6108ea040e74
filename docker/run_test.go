package docker_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/docker"
)

func TestManyRunsAreRightAndLeaveNoContainer(t *testing.T) {
	t.Parallel()
	image := derive(t, "true")
	p := open(t, docker.Config{Image: image})
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 10 {
				res, err := p.Run(t.Context(), sandbox.Shell("echo hi; exit 7"))
				if !assert.NoError(t, err) || !assert.Equal(t, []any{"hi\n", 7}, []any{res.Stdout, res.ExitCode}) {
					return
				}
			}
		})
	}
	callers.Wait()
	assert.Empty(t, containers(t, image))
}

func TestEntrypointIsNotUsed(t *testing.T) {
	image := derive(t, "true", `ENTRYPOINT ["echo", "entry"]`, `CMD ["cmd"]`, "WORKDIR /etc", "ENV FROM=image")
	bothWays(t, docker.Config{Image: image}, func(t *testing.T, p sandbox.Provider) {
		assert.Equal(t, "/workspace image 0", sh(t, p, "echo $PWD $FROM $#"))
	})
}

func TestImageWithNoShell(t *testing.T) {
	t.Parallel()
	image := derive(t, "rm /usr/bin/sh", `ENTRYPOINT ["echo", "entry"]`, `CMD ["cmd"]`, "USER nobody")
	p := open(t, docker.Config{Image: image, Memory: 64 << 20})
	assert.Equal(t, "/workspace\n", run(t, p, sandbox.Exec("pwd", "-P")).Stdout)
	assert.NoError(t, run(t, p, sandbox.Exec("touch", "f", "/tmp/f", "/home/sandbox/f")).Err())
	assert.Equal(t, "in", run(t, p, sandbox.Command{Args: []string{"cat"}, Stdin: strings.NewReader("in")}).Stdout)
	assert.NoError(t, run(t, p, sandbox.Exec("cat")).Err())
	env := run(t, p, sandbox.Command{Args: []string{"env"}, Env: []string{"HOME=a b"}}).Stdout
	assert.Contains(t, env, "HOME=a b\n")
	assert.NotContains(t, env, "HOME=/")
	for name, code := range map[string]int{"sh": 127, "/etc/passwd": 126} {
		res := run(t, p, sandbox.Exec(name))
		assert.Equal(t, code, res.ExitCode)
		assert.Contains(t, res.Stderr, name)
	}
	assert.True(t, run(t, p, sandbox.Command{Args: []string{"sleep", "60"}, Timeout: time.Second}).TimedOut)
	// A busy daemon loses up to a quarter of its reports. The hint must not need one.
	var greedy sandbox.Result
	for try := 0; try < 15 && greedy.Reason != sandbox.ReasonMemory; try++ {
		greedy = run(t, p, sandbox.Exec("dd", "if=/dev/zero", "of=/dev/null", "bs=512M", "count=1"))
		assert.Equal(t, 137, greedy.ExitCode)
		assert.Contains(t, greedy.Hint, "(memory=64MiB); raise memory")
	}
	assert.Equal(t, sandbox.ReasonMemory, greedy.Reason)
	unexplained := run(t, p, sandbox.Exec("awk", "BEGIN { exit 137 }"))
	assert.Equal(t, sandbox.ReasonExit, unexplained.Reason)
	assert.Contains(t, unexplained.Hint, "probably")

	_, sessionErr := sandbox.NewSession(t.Context(), p)
	_, filesErr := p.Run(t.Context(), sandbox.Command{Args: []string{"true"}, Files: fstest.MapFS{"f": {}}})
	_, dirErr := p.Run(t.Context(), sandbox.Command{Args: []string{"true"}, Dir: "sub"})
	assert.Empty(t, containers(t, image))
	_, warmErr := open(t, docker.Config{Image: image, Warm: 1}).Run(t.Context(), sandbox.Exec("true"))
	for feature, err := range map[string]error{"session": sessionErr, "Files": filesErr, "Dir": dirErr, "Warm": warmErr} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, feature+" needs a shell")
	}
}

func TestKeepLeavesUsedContainersStopped(t *testing.T) {
	t.Parallel()
	image := derive(t, "true")
	p := open(t, docker.Config{Image: image, Keep: true, WritableRoot: true, Warm: 1})
	sh(t, p, "touch /evidence")
	require.NoError(t, p.Close())
	require.NoError(t, open(t, docker.Config{}).Close())
	kept := containers(t, image)
	require.Len(t, kept, 1)
	assert.Equal(t, kept, containers(t, image, "status=exited"))
	assert.Contains(t, cli(t, "diff", kept[0]), "A /evidence")
	cli(t, "rm", kept[0])
}

func TestWarmContainersAreUsedOnceAndReplaced(t *testing.T) {
	t.Parallel()
	image := derive(t, "true")
	p := open(t, docker.Config{Image: image, Warm: 2})
	cli(t, "kill", awaitRunning(t, image, 2)[0])
	for range 3 {
		var ahead []string
		eventually(t, "the pool is full", func() bool {
			ahead = containers(t, image, "status=running")
			time.Sleep(time.Second)
			return len(ahead) == 2 && assert.ObjectsAreEqual(ahead, containers(t, image))
		})
		names := cli(t, append([]string{"inspect", "--format", "{{.Name}}"}, ahead...)...)
		used := sh(t, p, "test ! -e trace && touch trace && hostname")
		assert.Contains(t, names, used)
		eventually(t, "it is removed", func() bool { return len(containers(t, image, "name="+used)) == 0 })
	}
	require.NoError(t, p.Close())
	assert.Empty(t, containers(t, image))
}

func TestNothingOfAWarmRunOutlivesItsResult(t *testing.T) {
	t.Parallel()
	needEngine(t)
	removalMayGoOn := make(chan struct{})
	defer close(removalMayGoOn)
	server := inFront(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodDelete {
			<-removalMayGoOn
		}
		return false
	})
	server.Start()
	dir := t.TempDir()
	p := openWarm(t, docker.Config{Host: hostOf(server), Workspace: dir, Warm: 1})

	sh(t, p, `env -i setsid sh -c 'while :; do [ ! -e returned ] || : >late; : >ready; done' >/dev/null 2>&1 &
		until [ -e ready ]; do :; done`)
	require.NoError(t, os.WriteFile(dir+"/returned", nil, 0o644))
	time.Sleep(200 * time.Millisecond)
	assert.NoFileExists(t, dir+"/late")
}

// A stalling writer takes nothing at first, for longer than the daemon keeps the
// output of a process that has exited.
type stalling struct {
	once sync.Once
	n    int
}

func (s *stalling) Write(p []byte) (int, error) {
	s.once.Do(func() { time.Sleep(3500 * time.Millisecond) })
	s.n += len(p)
	return len(p), nil
}

func TestStalledReaderMissesNothing(t *testing.T) {
	t.Parallel()
	p := open(t, docker.Config{})
	s := newSession(t, p)
	var all sync.WaitGroup
	// Output is at risk when it just overflows the daemon's buffers.
	for size := 1_340_000; size <= 1_580_000; size += 60_000 {
		data := make([]byte, size)
		name := strconv.Itoa(size)
		require.NoError(t, s.WriteFile(t.Context(), name, data, 0o644))
		for _, p := range []sandbox.Provider{p, s} {
			all.Go(func() {
				var w stalling
				res, err := p.Run(t.Context(), sandbox.Command{Args: []string{"cat"}, Stdin: bytes.NewReader(data), Stdout: &w})
				assert.NoError(t, errors.Join(err, res.Err()))
				assert.Equal(t, size, w.n)
			})
		}
		all.Go(func() {
			var w stalling
			if r, err := s.Open(t.Context(), name); assert.NoError(t, err) {
				_, err = io.Copy(&w, r)
				assert.NoError(t, errors.Join(err, r.Close()))
				assert.Equal(t, size, w.n)
			}
		})
	}
	all.Wait()
}

func TestStalledReaderWithNoShellGetsAllOrAnError(t *testing.T) {
	t.Parallel()
	p := open(t, docker.Config{Image: derive(t, "rm /usr/bin/sh")})
	var all sync.WaitGroup
	for size := 1_340_000; size <= 1_500_000; size += 40_000 {
		all.Go(func() {
			var w stalling
			_, err := p.Run(t.Context(), sandbox.Command{Args: []string{"head", "-c", strconv.Itoa(size), "/dev/zero"}, Stdout: &w})
			if w.n != size {
				assert.ErrorContains(t, err, "dropped")
			}
		})
	}
	all.Wait()
	var w stalling
	assert.NoError(t, run(t, p, sandbox.Command{Args: []string{"head", "-c", "100000", "/dev/zero"}, Stdout: &w}).Err())
}

func TestLargestCommandAndBytesThatAreNotText(t *testing.T) {
	bothWays(t, docker.Config{MaxOutput: 2 << 20}, func(t *testing.T, p sandbox.Provider) {
		args := []string{"printf", "%s", "\xfe\xff\x81\n"}
		for range 8 {
			args = append(args, strings.Repeat("123456789 ", 12_000))
		}
		args = append(args, "\xfe")
		res := run(t, p, sandbox.Command{Args: args})
		assert.True(t, strings.Join(args[2:], "") == res.Stdout, "%d bytes; stderr %q", len(res.Stdout), res.Stderr)
	})
}
