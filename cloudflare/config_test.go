package cloudflare

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/BurntSushi/toml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/sandbox/sandbox"
)

func clearEnv(t *testing.T) {
	for _, name := range []string{"WORKER_URL", "AUTH_TOKEN", "TOKEN"} {
		t.Setenv("CLOUDFLARE_SANDBOX_"+name, "")
	}
}

func TestNewRefusesBadSettings(t *testing.T) {
	clearEnv(t)
	const url = "https://worker.example"
	for want, cfg := range map[string]Config{
		"CLOUDFLARE_SANDBOX_WORKER_URL": {AuthToken: testToken},
		"CLOUDFLARE_SANDBOX_AUTH_TOKEN": {WorkerURL: url, AuthToken: " \n"},
		"use https":                     {WorkerURL: "http://worker.example", AuthToken: testToken},
		"not a URL":                     {WorkerURL: testToken, AuthToken: testToken},
		"printable ASCII":               {WorkerURL: url, AuthToken: testToken + "\r\nX: y"},
		"standard-4":                    {WorkerURL: url, AuthToken: testToken, Instance: "huge"},
		"from 1s":                       {WorkerURL: url, AuthToken: testToken, IdleTimeout: time.Millisecond},
		"to 6h":                         {WorkerURL: url, AuthToken: testToken, IdleTimeout: sandbox.Unlimited},
		"negative":                      {WorkerURL: url, AuthToken: testToken, StartTimeout: -time.Second},
	} {
		_, err := New(cfg)
		require.ErrorIs(t, err, sandbox.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), testToken)
	}
	t.Setenv("CLOUDFLARE_SANDBOX_WORKER_URL", "worker.example")
	_, err := New(Config{AuthToken: testToken})
	assert.ErrorContains(t, err, "invalid CLOUDFLARE_SANDBOX_WORKER_URL: not a URL")
}

func TestTokenComesFromTheFirstSourceThatIsSet(t *testing.T) {
	clearEnv(t)
	token := func(cfg Config) string {
		token, err := cfg.authToken()
		require.NoError(t, err)
		return token
	}
	t.Setenv("CLOUDFLARE_SANDBOX_TOKEN", "third\n")
	assert.Equal(t, "third", token(Config{}))
	t.Setenv("CLOUDFLARE_SANDBOX_AUTH_TOKEN", "second")
	assert.Equal(t, "second", token(Config{}))
	assert.Equal(t, "first", token(Config{AuthToken: "first"}))
}

func TestConfigDecodes(t *testing.T) {
	want := Config{WorkerURL: "https://w.example", IdleTimeout: 90 * time.Second, MaxOutput: 1 << 20}
	for text, unmarshal := range map[string]func([]byte, any) error{
		`{"worker_url": "https://w.example", "idle_timeout": 90, "max_output": "1m"}`: json.Unmarshal,
		"worker_url: https://w.example\nidle_timeout: 1m30s\nmax_output: 1MiB":        yaml.Unmarshal,
		"worker_url = 'https://w.example'\nidle_timeout = '90s'\nmax_output = '1 MB'": toml.Unmarshal,
	} {
		var got Config
		require.NoError(t, unmarshal([]byte(text), &got))
		assert.Equal(t, want, got)
	}
}

func TestPrintedConfigHidesTheToken(t *testing.T) {
	cfg := Config{WorkerURL: "https://w.example", AuthToken: testToken}
	asJSON, err := json.Marshal(cfg)
	require.NoError(t, err)
	for _, text := range []string{string(asJSON), fmt.Sprint(cfg), fmt.Sprintf("%+v", &cfg), fmt.Sprintf("%#v", cfg)} {
		assert.Contains(t, text, "w.example")
		assert.NotContains(t, text, testToken)
	}
}
