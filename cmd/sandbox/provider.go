package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cloudflare"
	"github.com/sandbox/sandbox/daytona"
	"github.com/sandbox/sandbox/docker"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/local"
	"github.com/sandbox/sandbox/lua"
)

const providerVariable = "SANDBOX_PROVIDER"

// settings are the keys of a provider's Config, as config.Decode takes them.
type settings = map[string]any

// A choice is a provider and its settings, of which a later layer wins.
type choice struct {
	name   string
	origin string // the flag or variable that named it, if any did
	layers []settings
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
	name, keys, err := config.ParseSpec(spec)
	if err != nil {
		return choice{}, fmt.Errorf("%w (from %s)", err, origin)
	}
	return choice{name, origin, []settings{keys}}, nil
}

// open is like sandbox.Open, which has neither layers nor a way to set Progress.
// It does not wait past ctx for a Docker daemon that is silent.
func (c choice) open(ctx context.Context, progress func(message string)) (*sandbox.Backend, error) {
	switch c.name {
	case "local":
		return openWith(c, local.New, local.Config{})
	case "lua":
		return openWith(c, lua.New, lua.Config{})
	case "docker":
		return await(ctx, func() (*sandbox.Backend, error) { return openWith(c, docker.New, docker.Config{Progress: progress}) })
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
