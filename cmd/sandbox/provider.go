package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cloudflare"
	"github.com/sandbox/sandbox/daytona"
	"github.com/sandbox/sandbox/docker"
	"github.com/sandbox/sandbox/internal/config"
	localdriver "github.com/sandbox/sandbox/internal/local"
	"github.com/sandbox/sandbox/kubernetes"
	"github.com/sandbox/sandbox/local"
	"github.com/sandbox/sandbox/lua"
)

const providerVariable = "SANDBOX_PROVIDER"

// settings are the keys of a provider's Config, as config.Decode takes them.
type settings = map[string]any

// A choice is a provider and its settings, of which a later layer wins.
type choice struct {
	name   string
	origin string // the flag, variable or file that named it, if any did
	layers []settings
	oneRun bool // whether the provider is closed after one command
}

// choose reads the spec given with --provider, or else the environment's.
func choose(spec string) (choice, error) {
	origin := "--provider"
	if spec == "" {
		spec, origin = strings.TrimSpace(os.Getenv(providerVariable)), "$"+providerVariable
	}
	if spec == "" {
		return choice{name: "local"}, nil
	}
	return parseChoice(spec, origin)
}

func parseChoice(spec, origin string) (choice, error) {
	name, keys, err := config.ParseSpec(spec)
	if err != nil {
		return choice{}, fmt.Errorf("%w (from %s)", err, origin)
	}
	return choice{name: name, origin: origin, layers: []settings{keys}}, nil
}

// open is like sandbox.Open, which has neither layers nor a way to set Progress.
// It does not wait past ctx for a Docker daemon that is silent.
func (c choice) open(ctx context.Context, progress func(message string)) (*sandbox.Backend, error) {
	switch c.name {
	case "local":
		return openWith(c, func(cfg local.Config) (*sandbox.Backend, error) {
			if cfg.Image == "" {
				return c.newLocal(cfg)
			}
			return await(ctx, func() (*sandbox.Backend, error) { return c.newLocal(cfg) }) // It may have to pull.
		}, local.Config{Progress: progress})
	case "lua":
		return openWith(c, lua.New, lua.Config{})
	case "docker":
		return await(ctx, func() (*sandbox.Backend, error) { return openWith(c, docker.New, docker.Config{Progress: progress}) })
	case "kubernetes":
		return openWith(c, kubernetes.New, kubernetes.Config{Progress: progress})
	case "daytona":
		return openWith(c, daytona.New, daytona.Config{Progress: progress})
	case "cloudflare":
		return openWith(c, cloudflare.New, cloudflare.Config{Progress: progress})
	}
	b, err := sandbox.Open(c.name) // for its error, which lists the providers
	if err != nil {
		return nil, fmt.Errorf("%w (from %s)", err, c.origin)
	}
	return b, nil
}

func (c choice) newLocal(cfg local.Config) (*sandbox.Backend, error) {
	if !c.oneRun {
		return local.New(cfg)
	}
	d, err := localdriver.NewForOneRun(localdriver.Config(cfg))
	if err != nil {
		return nil, err
	}
	return sandbox.NewBackend(d, d.Options()), nil
}

func openWith[C any](c choice, open func(C) (*sandbox.Backend, error), cfg C) (*sandbox.Backend, error) {
	if err := c.decode(&cfg); err != nil {
		return nil, err
	}
	return open(cfg)
}

func (c choice) decode(cfg any) error {
	for _, layer := range c.layers {
		if err := config.Decode(cfg, layer); err != nil {
			return fmt.Errorf("%w (the provider is %s, %s)", err, c.name, c.why())
		}
	}
	return nil
}

// common holds the keys that this program has to know the values of. A provider
// may lack any of them.
type common struct {
	Timeout       time.Duration    `json:"timeout"`
	MaxOutput     int64            `json:"max_output" config:"size"`
	MaxConcurrent int              `json:"max_concurrent"`
	Limits        string           `json:"limits"`
	CPU           time.Duration    `json:"cpu"`
	Memory        int64            `json:"memory" config:"size"`
	Processes     int64            `json:"processes"`
	FileSize      int64            `json:"file_size" config:"size"`
	Disk          int64            `json:"disk" config:"size"`
	Network       bool             `json:"network"`
	AllowHosts    []string         `json:"allow_hosts"`
	Secrets       []sandbox.Secret `json:"secrets"`
	Workspace     string           `json:"workspace"`
	Protect       []string         `json:"protect"`
	Hide          []string         `json:"hide"`
}

// common returns what the layers set. Opening the provider reports a bad value.
func (c choice) common() (keys common) {
	for _, layer := range c.layers {
		_ = config.Pick(&keys, layer)
	}
	return keys
}

// withDefault returns c with a value for key that every other layer overrides.
func (c choice) withDefault(key, value string) choice {
	c.layers = append([]settings{{key: value}}, c.layers...)
	return c
}

func (c choice) why() string {
	if c.origin == "" {
		return "by default"
	}
	return "from " + c.origin
}

// release closes a provider. A failure is worth a line, but not the command's
// exit code.
func release(con *console, b *sandbox.Backend) {
	if err := b.Close(); err != nil {
		con.say("clean up: " + describe(err))
	}
}
