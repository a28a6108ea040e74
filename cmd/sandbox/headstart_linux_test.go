//go:build amd64

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox/internal/test/census"
)

// waiting starts a run whose command waits until the test ends, and returns the id of
// the program's only child.
func waiting(t *testing.T, cmd *exec.Cmd) (supervisor int) {
	cmd.Args = append(cmd.Args, "-c", "echo ready; read reply; true")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	started(t, cmd)
	t.Cleanup(func() {
		_ = stdin.Close()
		assert.NoError(t, cmd.Wait())
	})
	children := census.Children(cmd.Process.Pid)
	require.Len(t, children, 1)
	return children[0]
}

func procFile(t *testing.T, pid int, name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	require.NoError(t, err)
	return string(text)
}

// memoryHas searches the writable memory of one of the test's processes.
func memoryHas(t *testing.T, pid int, text string) bool {
	mem, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		t.Skip("this user may not read the memory of its processes: ", err)
	}
	defer mem.Close()
	for line := range strings.Lines(procFile(t, pid, "maps")) {
		var start, end int64
		if _, err := fmt.Sscanf(line, "%x-%x rw", &start, &end); err != nil {
			continue
		}
		content := make([]byte, min(end-start, 64<<20))
		n, _ := mem.ReadAt(content, start)
		if bytes.Contains(content[:n], []byte(text)) {
			return true
		}
	}
	return false
}

func TestForkedSupervisorHasNothingOfTheHosts(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	const variable, argument = "a-secret-in-a-variable", "a-secret-in-an-argument"
	file, err := os.Create(t.TempDir() + "/inherited")
	require.NoError(t, err)
	defer file.Close()
	cmd := withEnv(command(t, "run", "--env", "KEY="+argument), "TOKEN="+variable)
	cmd.ExtraFiles = []*os.File{file, 40: file}
	supervisor := waiting(t, cmd)
	assert.Empty(t, procFile(t, supervisor, "cmdline"), "it is a fork, and has no arguments")

	for _, secret := range []string{variable, argument} {
		require.True(t, memoryHas(t, cmd.Process.Pid, secret), "the search works")
		assert.False(t, memoryHas(t, supervisor, secret), secret)
	}
	var links []string
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", supervisor))
	require.NoError(t, err)
	for _, entry := range entries {
		link, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%s", supervisor, entry.Name()))
		link, _, _ = strings.Cut(link, ":")
		links = append(links, link)
	}
	assert.ElementsMatch(t, []string{"/dev/null", "/dev/null", "/dev/null", "socket"}, links)
	dir, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", supervisor))
	assert.Equal(t, "/", dir)
}

func TestSupervisorIsExecutedWhenItHasToCleanUp(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	for _, flags := range [][]string{{"-w", folder(t, nil), "--protect", "missing"}, {"-p", "local?isolation=process"}} {
		supervisor := waiting(t, command(t, append([]string{"run"}, flags...)...))
		assert.Equal(t, "sandbox-supervisor\x00", procFile(t, supervisor, "cmdline"), flags)
	}
}

func TestRunHasALoopback(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	got := cli(t, "run", "-c", "grep -q 127.0.0.1 /proc/net/fib_trie && echo up")
	assert.Equal(t, outcome{"up\n", "", 0}, got)
}

// A package that is initialized between os and the head start could read a secret into
// memory that the fork keeps. Look at any new one before you add it here.
func TestHeadStartComesEarly(t *testing.T) {
	t.Parallel()
	trace := finish(t, withEnv(command(t, "--version"), "GODEBUG=inittrace=1")).stderr
	between := regexp.MustCompile(`(?s)\ninit os @.*?\n(.*)init \S+/headstart @`).FindStringSubmatch(trace)
	require.NotNil(t, between, trace)
	for line := range strings.Lines(between[1]) {
		assert.Contains(t, []string{"github.com/arnodel/golua/runtime/internal/luagc"}, strings.Fields(line)[1])
	}
}

// An import that Go initializes late would leave the look no time to run in.
func TestLookAheadComesBeforeTheSlowInitializers(t *testing.T) {
	t.Parallel()
	trace := finish(t, withEnv(command(t, "--version"), "GODEBUG=inittrace=1")).stderr
	assert.Regexp(t, `(?s)/lookahead @.*\ninit regexp @`, trace)
}
