package main

import (
	"bytes"
	_ "embed"
	"errors"
	"io"
	"os"
	"time"

	"go.yaml.in/yaml/v3"
)

//go:embed config.yaml
var builtIn []byte

type config struct {
	Listen        string              `yaml:"listen"`
	Provider      string              `yaml:"provider"`
	MaxRequests   int                 `yaml:"max_requests"`
	ShutdownGrace time.Duration       `yaml:"shutdown_grace"`
	Languages     map[string][]string `yaml:"languages"`
}

// loadConfig reads the named file, or the built-in one if the name is empty.
func loadConfig(name string) (cfg config, err error) {
	text := builtIn
	if name != "" {
		if text, err = os.ReadFile(name); err != nil {
			return cfg, err
		}
	}
	dec := yaml.NewDecoder(bytes.NewReader(text))
	dec.KnownFields(true) // a misspelled key must not pass for a default
	if err := dec.Decode(&cfg); err != nil && !errors.Is(err, io.EOF) {
		return cfg, err
	}
	if cfg.Listen == "" || cfg.Provider == "" || cfg.MaxRequests < 1 || cfg.ShutdownGrace <= 0 || len(cfg.Languages) == 0 {
		return cfg, errors.New("it needs listen, provider, languages, and a positive max_requests and shutdown_grace")
	}
	return cfg, nil
}
