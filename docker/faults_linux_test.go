package docker_test

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/docker"
)

// role is set in a copy of the test binary that runs one test.
const role = "SANDBOX_TEST_ROLE"

func again(t *testing.T, value string, wrapper ...string) *exec.Cmd {
	args := slices.Concat(wrapper, []string{os.Args[0], "-test.run=^" + t.Name() + "$"})
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), role+"="+value)
	return cmd
}

// begin starts a command that prints a line, and waits for that line.
func begin(t *testing.T, p sandbox.Provider, cmd sandbox.Command) (end func() (sandbox.Result, error)) {
	r, w := io.Pipe()
	cmd.Stdout = w
	end = sync.OnceValues(func() (sandbox.Result, error) {
		defer w.Close()
		return p.Run(t.Context(), cmd)
	})
	go func() { _, _ = end() }()
	_, err := bufio.NewReader(r).ReadString('\n')
	require.NoError(t, err)
	return end
}

func longCommand() sandbox.Command {
	return sandbox.Command{Args: []string{"sh", "-c", "echo started; sleep 600"}, Timeout: sandbox.Unlimited}
}

func TestHostKilled(t *testing.T) {
	if image := os.Getenv(role); image != "" {
		open(t, docker.Config{Image: image, Warm: 1})
		p := open(t, docker.Config{Image: image})
		begin(t, newSession(t, p), longCommand())
		begin(t, p, longCommand())
		fed := longCommand()
		fed.Stdin = strings.NewReader("")
		begin(t, p, fed) // only the next provider can end this one
		awaitRunning(t, image, 4)
		fed.Timeout = 3 * time.Second
		begin(t, p, fed)
		require.NoError(t, unix.Kill(os.Getpid(), unix.SIGKILL))
		time.Sleep(patience)
	}
	dead, live := derive(t, "true"), derive(t, "true")
	s := newSession(t, open(t, docker.Config{Image: live}))
	foreign := cli(t, "run", "-d", "--label", "sandbox.owner=another-machine 4194304 1", live, "sleep", "600")
	defer cli(t, "rm", "-f", foreign)

	out, err := again(t, dead).CombinedOutput()
	require.ErrorContains(t, err, "killed", "%s", out)
	awaitRunning(t, dead, 1)

	next := open(t, docker.Config{})
	assert.Equal(t, "next", sh(t, next, "echo next"))
	require.NoError(t, next.Close())
	assert.Empty(t, containers(t, dead))
	assert.Len(t, containers(t, live, "status=running"), 2)
	assert.Equal(t, "untouched", sh(t, s, "echo untouched"))
}

func TestDaemonKilled(t *testing.T) {
	t.Parallel()
	needEngine(t)
	if os.Getenv(role) == "" {
		out, err := again(t, "with an engine of its own", "../scripts/with-docker").CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	image := derive(t, "true")
	p := open(t, docker.Config{Image: image, Warm: 1})
	bare := open(t, docker.Config{Image: derive(t, "rm /usr/bin/sh")})
	s := newSession(t, p)
	ends := []func() (sandbox.Result, error){
		begin(t, p, longCommand()),
		begin(t, s, longCommand()),
		begin(t, bare, sandbox.Exec("ash", "-c", "echo started; sleep 600")),
	}
	awaitRunning(t, image, 3)

	require.NoError(t, unix.Kill(daemonPID(t), unix.SIGKILL))
	for _, end := range ends {
		res, err := end()
		assert.ErrorIs(t, err, sandbox.ErrUnavailable)
		assert.ErrorContains(t, err, "daemon")
		assert.Equal(t, []any{-1, "started\n"}, []any{res.ExitCode, res.Stdout})
	}

	for start := time.Now(); p.Ping(t.Context()) != nil; time.Sleep(tick) {
		require.Less(t, time.Since(start), 3*patience, "the daemon did not come back")
	}
	assert.Equal(t, "next", sh(t, p, "echo next"))
	_, err := s.Run(t.Context(), sandbox.Exec("true"))
	assert.ErrorIs(t, err, sandbox.ErrUnavailable)
	require.NoError(t, p.Close())
	require.NoError(t, bare.Close())
	assert.Empty(t, cli(t, "ps", "-a", "--format", "{{.Names}}, {{.Status}}, {{.Image}}, {{.Command}}, {{.CreatedAt}}"))
}

// daemonPID asks the kernel who listens at the private engine's socket.
func daemonPID(t *testing.T) int {
	conn, err := net.Dial("unix", os.Getenv("SANDBOX_TEST_DOCKER")+"/docker.sock")
	require.NoError(t, err)
	defer conn.Close()
	file, err := conn.(*net.UnixConn).File()
	require.NoError(t, err)
	defer file.Close()
	peer, err := unix.GetsockoptUcred(int(file.Fd()), unix.SOL_SOCKET, unix.SO_PEERCRED)
	require.NoError(t, err)
	require.Greater(t, int(peer.Pid), 1)
	return int(peer.Pid)
}

func TestContainerKilledFromOutside(t *testing.T) {
	image := derive(t, "true")
	bothWays(t, docker.Config{Image: image}, func(t *testing.T, p sandbox.Provider) {
		end := begin(t, p, longCommand())
		cli(t, "kill", awaitRunning(t, image, 1)[0])
		res, err := end()
		assert.ErrorIs(t, err, sandbox.ErrUnavailable)
		assert.Equal(t, -1, res.ExitCode)
	})
}

func TestNoPermission(t *testing.T) {
	if os.Getenv(role) == "" && os.Geteuid() == 0 {
		out, err := again(t, "as nobody").CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	socket := t.TempDir() + "/s"
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, os.Chmod(socket, 0))
	if os.Geteuid() == 0 {
		require.NoError(t, syscall.Seteuid(65534))
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
	}
	_, err = docker.New(docker.Config{Host: socket})
	assert.ErrorIs(t, err, sandbox.ErrDenied)
	assert.ErrorContains(t, err, "socket's group")
}
