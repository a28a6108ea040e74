package engine

import (
	"log/slog"
	"time"

	"github.com/sandbox/sandbox/driver"
)

// Config has the fields of local.Config, which documents them. The root package
// opens "local" with it, as it cannot import that package.
type Config struct {
	Isolation     string         `json:"isolation"`
	Network       bool           `json:"network"`
	Mounts        []driver.Mount `json:"mounts"`
	Workspace     string         `json:"workspace"`
	PassEnv       []string       `json:"pass_env"`
	Timeout       time.Duration  `json:"timeout"`
	MaxOutput     int64          `json:"max_output" config:"size"`
	MaxConcurrent int            `json:"max_concurrent"`
	Limits        string         `json:"limits"`
	CPU           time.Duration  `json:"cpu"`
	CPUHard       time.Duration  `json:"cpu_hard"`
	Memory        int64          `json:"memory" config:"size"`
	AddressSpace  int64          `json:"address_space" config:"size"`
	Processes     int64          `json:"processes"`
	FileSize      int64          `json:"file_size" config:"size"`
	Disk          int64          `json:"disk" config:"size"`
	OpenFiles     int64          `json:"open_files"`
	CoreSize      int64          `json:"core_size" config:"size"`
	Cgroup        string         `json:"cgroup"`
	CPUs          float64        `json:"cpus"`
	Logger        *slog.Logger   `json:"-" yaml:"-" toml:"-"`
}
