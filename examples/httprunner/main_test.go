//go:build unix

package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sandbox/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type service struct {
	address, workspace string
	stop               func()
	wait               func() error
}

// start serves the built-in config, with a workspace through which the test and
// the commands signal to each other.
func start(t *testing.T, change func(*config)) service {
	cfg, err := loadConfig("")
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	workspace := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(workspace), 0o755))
	cfg.Provider = "local?timeout=2m&workspace=" + workspace
	change(&cfg)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- serve(ctx, cfg, listener) }()
	s := service{listener.Addr().String(), workspace, stop, sync.OnceValue(func() error { return <-done })}
	t.Cleanup(func() { _ = s.wait() })
	return s
}

type reply struct {
	status           int
	body, retryAfter string
}

func (s service) post(body string) reply {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Post("http://"+s.address+"/run", "application/json", strings.NewReader(body))
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, string(text), resp.Header.Get("Retry-After")}
}

// hold starts a request that runs until release is called.
func (s service) hold(t *testing.T) (release func() reply) {
	done := make(chan reply, 1)
	go func() {
		done <- s.post(`{"language": "sh", "code": "touch started; until [ -e go ]; do sleep 0.05; done; echo finished"}`)
	}()
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(s.workspace, "started"))
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	return func() reply {
		require.NoError(t, os.WriteFile(filepath.Join(s.workspace, "go"), nil, 0o644))
		return <-done
	}
}

func TestRun(t *testing.T) {
	s := start(t, func(cfg *config) { *cfg, _ = loadConfig("") })
	r := s.post(`{"language": "sh", "code": "tr a-z A-Z; exit 3", "stdin": "hello"}`)
	require.Equal(t, http.StatusOK, r.status, r.body)
	var res sandbox.Result
	require.NoError(t, json.Unmarshal([]byte(r.body), &res))
	assert.Equal(t, "HELLO", res.Stdout)
	assert.Equal(t, 3, res.ExitCode)

	for body, want := range map[string]string{
		`{"language": "cobol"}`:              `unknown language "cobol"`,
		`{"language": "sh", "timeout": 100}`: "unknown field",
		`echo hello`:                         "JSON",
	} {
		r := s.post(body)
		assert.Equal(t, http.StatusBadRequest, r.status)
		assert.Contains(t, r.body, want)
	}
}

func TestBackPressure(t *testing.T) {
	s := start(t, func(cfg *config) { cfg.MaxRequests = 1 })
	release := s.hold(t)
	const quick = `{"language": "sh", "code": "true"}`
	refused := s.post(quick)
	assert.Equal(t, http.StatusTooManyRequests, refused.status)
	assert.Equal(t, "1", refused.retryAfter)
	assert.Contains(t, release().body, "finished")
	assert.Equal(t, http.StatusOK, s.post(quick).status)
}

func TestShutdownFinishesRequests(t *testing.T) {
	s := start(t, func(*config) {})
	release := s.hold(t)
	s.stop()
	require.Eventually(t, func() bool { return s.post("{}").status == 0 }, time.Minute, 10*time.Millisecond, "it still accepts requests")
	assert.Contains(t, release().body, "finished")
	assert.NoError(t, s.wait())
}

func TestShutdownGivesUpAfterGrace(t *testing.T) {
	s := start(t, func(cfg *config) { cfg.ShutdownGrace = 50 * time.Millisecond })
	release := s.hold(t)
	s.stop()
	assert.ErrorContains(t, s.wait(), "cut off")
	assert.NotContains(t, release().body, "finished")
}

func TestConfig(t *testing.T) {
	load := func(text string) (config, error) {
		name := filepath.Join(t.TempDir(), "config.yaml")
		require.NoError(t, os.WriteFile(name, []byte(text), 0o644))
		return loadConfig(name)
	}
	want, err := loadConfig("")
	require.NoError(t, err)
	got, err := load("\ufeff" + strings.ReplaceAll(string(builtIn), "\n", "\r\n"))
	require.NoError(t, err)
	assert.Equal(t, want, got, "as saved on Windows")

	_, err = load(string(builtIn) + "max_request: 3\n")
	assert.ErrorContains(t, err, "max_request not found")
	_, err = load("")
	assert.ErrorContains(t, err, "it needs listen, provider")

	assert.ErrorContains(t, start(t, func(cfg *config) { cfg.Provider = "local?memroy=1g" }).wait(), `unknown key "memroy"`)
}
