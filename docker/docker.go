// Package docker runs each command in a hardened container of its own, and each
// session in one container. It is the provider behind the spec "docker".
//
// The zero [Config] has no network, a read-only root, no capabilities and no way
// to gain privileges, with limits on memory, CPU and processes. Commands start
// in /workspace; that, HOME and /tmp are in memory and capped. Containers share
// the daemon's kernel unless Runtime names one that does not.
//
// An image with no /bin/sh runs plain argv commands. Sessions, Warm and a
// Command's Files and Dir need /bin/sh and the tools of BusyBox or coreutils.
package docker

import (
	"log/slog"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
)

// Config is the Docker backend's settings. A field left at zero has the default
// that its comment gives, and [sandbox.Unlimited] lifts a limit. The json tags
// are the keys for [sandbox.Open], JSON, YAML and TOML.
type Config struct {
	// Image is what commands run in: alpine:3. Its ENTRYPOINT, CMD and
	// HEALTHCHECK are not used.
	Image string `json:"image"`
	// Pull is "missing", the default, "never", or "always", which pulls once for
	// each provider. A pull uses the credentials of docker login.
	Pull string `json:"pull"`
	// Host is the daemon's address, such as unix:///run/docker.sock. Empty finds
	// it as the docker CLI does.
	Host string `json:"host"`
	// Runtime names one of the daemon's runtimes, such as runsc for gVisor.
	// Empty takes the daemon's default.
	Runtime string `json:"runtime"`
	// Warm is how many single-use containers to keep started ahead.
	Warm int `json:"warm"`
	// Keep leaves containers stopped instead of removing them. What was in the
	// workspace, HOME and /tmp is lost all the same.
	Keep bool `json:"keep"`

	// User is a name or uid[:gid]. Empty takes the image's, which is often root.
	User string `json:"user"`
	// Network connects containers to the daemon's default bridge.
	Network bool `json:"network"`
	// NetworkName is another Docker network to use instead. It needs Network.
	NetworkName string `json:"network_name"`
	// Mounts are paths of the daemon's machine that commands may use. One at
	// /workspace takes the place of the temporary workspace.
	Mounts []sandbox.Mount `json:"mounts"`
	// WritableRoot lets commands change the container's copy of the image, with
	// no cap on its size.
	WritableRoot bool `json:"writable_root"`
	// Capabilities are those to keep, such as CHOWN. All others are dropped.
	Capabilities []string `json:"capabilities"`
	// NewPrivileges lets set-user-ID programs and file capabilities take effect.
	NewPrivileges bool `json:"new_privileges"`

	// Timeout is for commands that name none: 30 seconds.
	Timeout time.Duration `json:"timeout"`
	// MaxOutput is the bytes kept of each stream: 100 KiB.
	MaxOutput int64 `json:"max_output" config:"size"`
	// MaxConcurrent caps the commands running at once, those of sessions too;
	// the rest wait their turn. Zero means no cap.
	MaxConcurrent int `json:"max_concurrent"`

	// Memory is the bytes that a container may use, the files in its workspace,
	// HOME and /tmp included: 512 MiB.
	Memory int64 `json:"memory" config:"size"`
	// Swap is the bytes that it may swap out on top of that. Zero means none.
	Swap int64 `json:"swap" config:"size"`
	// CPUs is how many cores' worth of time it may use at once: 1.
	CPUs float64 `json:"cpus"`
	// Processes caps its processes and threads: 100.
	Processes int64 `json:"processes"`
	// Disk caps each of the workspace, HOME and /tmp: half of Memory, or 256 MiB
	// if that is unlimited.
	Disk int64 `json:"disk" config:"size"`

	// Progress is told how a pull is going, one line and one call at a time.
	Progress func(message string) `json:"-" yaml:"-" toml:"-"`
	// Logger gets a record for each run, without arguments, environment or
	// output, and warnings about work in the background. Nil logs nothing.
	Logger *slog.Logger `json:"-" yaml:"-" toml:"-"`
}

func init() { sandbox.Register("docker", New) }

// New returns a Docker provider, after checking that the daemon answers and can
// enforce the settings. It does not wait for the image, which is pulled at the
// first use, or in the background with Warm.
func New(cfg Config) (*sandbox.Backend, error) {
	e, err := newEngine(cfg)
	if err != nil {
		return nil, err
	}
	return sandbox.NewBackend(e, driver.Options{
		Isolation: "docker", Timeout: cfg.Timeout, MaxOutput: cfg.MaxOutput, MaxConcurrent: cfg.MaxConcurrent, Logger: cfg.Logger,
	}), nil
}

// UnmarshalJSON reads sizes and durations as people write them, such as "256m"
// and "30s", and refuses unknown keys.
func (c *Config) UnmarshalJSON(data []byte) error { return config.JSON(c, data) }

// UnmarshalYAML is like UnmarshalJSON, for the YAML packages.
func (c *Config) UnmarshalYAML(unmarshal func(any) error) error { return config.YAML(c, unmarshal) }

// UnmarshalTOML is like UnmarshalJSON, for github.com/BurntSushi/toml.
func (c *Config) UnmarshalTOML(table any) error { return config.Decode(c, table) }

// MarshalJSON writes the fields that are set, as UnmarshalJSON reads them.
func (c Config) MarshalJSON() ([]byte, error) { return config.MarshalJSON(c) }
