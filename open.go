package sandbox

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/engine"
)

var registry = struct {
	sync.RWMutex
	openers map[string]func(settings any) (*Backend, error)
}{openers: map[string]func(any) (*Backend, error){}}

// optional lists our backends that register themselves when imported.
var optional = []string{"cloudflare", "daytona", "docker", "lua"}

func init() {
	Register("local", func(cfg engine.Config) (*Backend, error) {
		e, err := engine.New(cfg)
		if err != nil {
			return nil, err
		}
		return NewBackend(e, e.Options()), nil
	})
}

// Open returns the provider that spec describes: a backend's name, then
// optionally a question mark and the keys of its Config.
//
//	local?timeout=5s&memory=256m&mounts=/data,/out:rw
//	docker?image=ruby:3.4-alpine
//
// Names and keys are read in any letter case, and values may be
// percent-encoded. A backend other than local must be imported:
//
//	import _ "github.com/sandbox/sandbox/docker"
func Open(spec string) (*Backend, error) {
	name, settings, err := config.ParseSpec(spec)
	if err != nil {
		return nil, err
	}
	registry.RLock()
	open := registry.openers[name]
	known := slices.Sorted(maps.Keys(registry.openers))
	registry.RUnlock()
	switch {
	case open != nil:
		return open(settings)
	case slices.Contains(optional, name):
		return nil, config.Invalid("spec", `the provider %s is not linked; add import _ "github.com/sandbox/sandbox/%[1]s"`, name)
	}
	return nil, config.Invalid("spec", "unknown provider %q; the providers are %s", name, strings.Join(known, ", "))
}

// Register makes a backend known to [Open], usually from its package's init.
// Open fills a C, which must be a struct, from the spec and passes it to open.
// A field's key is its json tag; the tag config:"size" lets a number be written
// as 256m. Register panics if the name is taken.
func Register[C any](name string, open func(C) (*Backend, error)) {
	name = strings.ToLower(name)
	registry.Lock()
	defer registry.Unlock()
	if registry.openers[name] != nil {
		panic("sandbox: Register called twice for " + name)
	}
	if open == nil || reflect.TypeFor[C]().Kind() != reflect.Struct {
		panic("sandbox: Register needs a function of a struct for " + name)
	}
	registry.openers[name] = func(settings any) (*Backend, error) {
		var cfg C
		if err := config.Decode(&cfg, settings); err != nil {
			return nil, err
		}
		return open(cfg)
	}
}
