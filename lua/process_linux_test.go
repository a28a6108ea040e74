package lua_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/lua"
)

func procFile(pid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(data)
}

func status(pid int, field string) string {
	_, rest, _ := strings.Cut(procFile(pid, "status"), "\n"+field+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// workers returns the Lua workers that descend from this test.
func workers() (pids []int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		ancestor := pid
		for ancestor > 1 && ancestor != os.Getpid() {
			ancestor, _ = strconv.Atoi(status(ancestor, "PPid"))
		}
		if ancestor == os.Getpid() && strings.HasPrefix(procFile(pid, "cmdline"), "sandbox-lua-worker\x00") {
			pids = append(pids, pid)
		}
	}
	return pids
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 30*time.Second, 5*time.Millisecond)
}

func onlyWorker(t *testing.T) (pid int) {
	t.Helper()
	eventually(t, func() bool {
		pids := workers()
		if len(pids) == 1 {
			pid = pids[0]
		}
		return len(pids) == 1
	})
	return pid
}

func TestWorkersAreReusedUnlessSpoiled(t *testing.T) {
	p := open(t, lua.Config{})
	for source, reused := range map[string]bool{
		`print(1)`:       true,
		`error("x")`:     true,
		`not Lua at all`: true,
		`for _ = 1, 100 do pcall(coroutine.wrap(error)) end`:                                    true,
		`local co = coroutine.create(coroutine.yield) coroutine.resume(co) coroutine.close(co)`: true,
		`coroutine.close(coroutine.create(print))`:                                              true,
		`coroutine.wrap(coroutine.yield)()`:                                                     false,
		`coroutine.create(print)`:                                                               false,
		`keep = ("x"):rep(50 << 20)`:                                                            false,
	} {
		before := onlyWorker(t)
		run(t, p, source)
		stillWorks(t, p)
		assert.Equal(t, reused, onlyWorker(t) == before, source)
	}
	require.NoError(t, p.Close())
	assert.Empty(t, workers())
}

func TestWorkerKilledMidRun(t *testing.T) {
	p := open(t, lua.Config{Instructions: sandbox.Unlimited})
	var pid, calls int
	kill := func() {
		calls++
		assert.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	ended := make(chan struct{})
	for _, cmd := range []sandbox.Command{
		onOutput(`print("begun") while true do end`, kill),
		lua.Script(`print("begun") kill_and_wait()`),
	} {
		pid, calls = onlyWorker(t), 0
		values, res, err := lua.Eval(t.Context(), p, cmd, map[string]any{
			"kill_and_wait": func(ctx context.Context) { kill(); <-ctx.Done(); close(ended) },
		})
		require.NoError(t, err)
		assert.Nil(t, values)
		assert.Equal(t, 128+9, res.ExitCode)
		assert.Equal(t, sandbox.ReasonSignal, res.Reason)
		assert.Equal(t, "begun\n", res.Stdout)
		assert.Contains(t, res.Stderr, "the worker crashed")
		stillWorks(t, p)
	}
	<-ended
	assert.Equal(t, 1, calls, "a script that has begun is not run again")
}

func TestWorkerKilledWhileIdle(t *testing.T) {
	p := open(t, lua.Config{})
	for range 5 {
		require.NoError(t, syscall.Kill(onlyWorker(t), syscall.SIGKILL))
		assert.Equal(t, "once\n", output(t, p, `print("once")`))
	}
}

func TestWorkerThatStopsReading(t *testing.T) {
	p := open(t, lua.Config{})
	pid := onlyWorker(t)
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	timesOut(t, p, strings.Repeat(" ", 1<<20))
	assert.NotContains(t, workers(), pid)
}

func TestWorkersAreConfined(t *testing.T) {
	t.Setenv("LUA_TEST_SECRET", "hunter2")
	for _, level := range []string{"namespaces", "landlock", "process"} {
		t.Run(level, func(t *testing.T) {
			p := open(t, lua.Config{Isolation: level, Memory: 8 << 20})
			pid := onlyWorker(t)
			assert.NotContains(t, procFile(pid, "environ"), "hunter2")
			assert.Regexp(t, `Max open files +200 `, procFile(pid, "limits"))
			if level != "process" {
				assert.Equal(t, "2", status(pid, "Seccomp"))
			}
			fails(t, p, `return ("x"):rep(9 << 20)`, sandbox.ReasonMemory, outOfMemory)
		})
	}
}
