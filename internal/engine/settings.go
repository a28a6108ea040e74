package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/hostview"
)

// The levels of isolation, strongest first.
const (
	Namespaces = "namespaces"
	Landlock   = "landlock"
	Process    = "process"
)

const unlimited = config.Unlimited

// settings is a checked Config with its defaults filled in and its host paths
// resolved, once, so that no command can redirect them with a link.
type settings struct {
	Config
	given Config   // as the user wrote it
	env   []string // what commands get of the host's environment
	self  bool     // every command is the host's own binary
}

func preset(name string) (Config, error) {
	cores := int64(runtime.NumCPU())
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "default":
		return Config{
			Timeout: 30 * time.Second, CPU: 10 * time.Second, Memory: 2 << 30,
			Processes: 50 + 8*cores, FileSize: 10 << 20, Disk: 1 << 30, OpenFiles: 200,
		}, nil
	case "build":
		return Config{
			Timeout: 10 * time.Minute, CPU: 30 * time.Minute, Memory: 8 << 30,
			Processes: 512 + 64*cores, FileSize: 2 << 30, Disk: 8 << 30, OpenFiles: 4096,
		}, nil
	}
	return Config{}, config.Invalid("Limits (limits)", "%q is neither default nor build", name)
}

func newSettings(cfg Config) (*settings, error) {
	if err := config.Validate(cfg); err != nil {
		return nil, err
	}
	s := &settings{Config: cfg, given: cfg}
	s.Isolation = strings.ToLower(strings.TrimSpace(cfg.Isolation))
	if !slices.Contains([]string{"", Namespaces, Landlock, Process}, s.Isolation) {
		return nil, config.Invalid("Isolation (isolation)", "%q is not namespaces, landlock or process", cfg.Isolation)
	}
	for _, step := range []func() error{s.fillLimits, s.resolvePaths, s.readEnv} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *settings) fillLimits() error {
	def, err := preset(s.Limits)
	if err != nil {
		return err
	}
	s.Timeout = cmp.Or(s.Timeout, def.Timeout)
	s.CPU = cmp.Or(s.CPU, min(def.CPU, cmp.Or(s.CPUHard, unlimited)))
	if s.CPUHard == 0 {
		s.CPUHard = time.Duration(scale(int64(s.CPU), 3, 0))
	}
	s.Memory = cmp.Or(s.Memory, def.Memory)
	s.AddressSpace = cmp.Or(s.AddressSpace, unlimited)
	s.Processes = cmp.Or(s.Processes, def.Processes)
	s.FileSize = cmp.Or(s.FileSize, def.FileSize)
	s.Disk = cmp.Or(s.Disk, def.Disk)
	s.OpenFiles = cmp.Or(s.OpenFiles, def.OpenFiles)

	const tooSmall = "%d bytes is too little; is its unit missing, as in 256m?"
	switch {
	case s.CPUHard < s.CPU:
		return config.Invalid("CPUHard (cpu_hard)", "%v is less than CPU, %v", s.CPUHard, s.CPU)
	case s.Memory < 1<<20:
		return config.Invalid("Memory (memory)", tooSmall, s.Memory)
	case s.AddressSpace < 1<<20:
		return config.Invalid("AddressSpace (address_space)", tooSmall, s.AddressSpace)
	case s.Disk < 64<<10:
		return config.Invalid("Disk (disk)", tooSmall, s.Disk)
	case s.OpenFiles < 8:
		return config.Invalid("OpenFiles (open_files)", "%d is too few to start a program; the least is 8", s.OpenFiles)
	case s.CPUs > 0 && s.CPUs < unlimited && s.Cgroup == "":
		return config.Invalid("CPUs (cpus)", "only a cgroup can enforce it; set Cgroup, or limit processor time with CPU")
	case s.CPUs > 0 && s.CPUs < 0.01:
		return config.Invalid("CPUs (cpus)", "%v is under the least, 0.01", s.CPUs)
	}
	return nil
}

// scale returns limit*factor + extra, or unlimited if that overflows.
func scale(limit, factor, extra int64) int64 {
	if limit > (unlimited-extra)/factor {
		return unlimited
	}
	return limit*factor + extra
}

func (s *settings) resolvePaths() (err error) {
	if s.Workspace != "" {
		if s.Workspace, err = hostPath(s.Workspace, true); err == nil {
			s.Workspace, err = filepath.EvalSymlinks(s.Workspace)
		}
		if err != nil {
			return config.Invalid("Workspace (workspace)", "%w", err)
		}
	}
	if s.Cgroup != "" {
		if s.Cgroup, err = hostPath(s.Cgroup, true); err != nil {
			return config.Invalid("Cgroup (cgroup)", "%w", err)
		}
	}
	s.Mounts = slices.Clone(s.Mounts)
	for i := range s.Mounts {
		if err := resolveMount(&s.Mounts[i], s.Mounts[:i]); err != nil {
			return config.Invalid("Mounts (mounts)", "%w", err)
		}
	}
	return nil
}

func resolveMount(m *driver.Mount, earlier []driver.Mount) (err error) {
	if m.Source, err = hostPath(m.Source, false); err != nil {
		return err
	}
	m.Target = filepath.Clean(cmp.Or(m.Target, m.Source))
	if m.Source, err = filepath.EvalSymlinks(m.Source); err != nil {
		return err
	}
	switch {
	case !filepath.IsAbs(m.Target) || strings.ContainsRune(m.Target, 0):
		return fmt.Errorf("the target %q is not an absolute path", m.Target)
	case m.Target == "/":
		return errors.New("the target cannot be /; mount the folders that commands need")
	case slices.ContainsFunc(earlier, func(e driver.Mount) bool { return e.Target == m.Target }):
		return fmt.Errorf("two mounts have the target %s", m.Target)
	}
	return nil
}

// hostPath makes a path absolute, reading ~ as a shell would, and checks that
// it exists.
func hostPath(name string, wantDir bool) (string, error) {
	if name == "" {
		return "", errors.New("the path is empty")
	}
	if name == "~" || strings.HasPrefix(name, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		name = home + name[1:]
	}
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(name)
	if err == nil && wantDir && !info.IsDir() {
		err = fmt.Errorf("%s is not a folder", name)
	}
	return name, err
}

// writable lists the host paths that commands may change.
func (s *settings) writable() []string {
	var paths []string
	if s.Workspace != "" {
		paths = append(paths, s.Workspace)
	}
	for _, m := range s.Mounts {
		if m.Writable {
			paths = append(paths, m.Source)
		}
	}
	return paths
}

// refuseMounts returns an error for a mount that level would have to pretend.
func (s *settings) refuseMounts(level string) error {
	for _, m := range s.Mounts {
		target, _ := filepath.EvalSymlinks(m.Target)
		switch {
		case level != Namespaces && target != m.Source:
			return unsupported("Mounts: %s cannot show %s at another path; drop the target, or use isolation=namespaces", level, m.Source)
		case level == Process && !m.Writable:
			return unsupported("Mounts: process cannot make %s read-only; use isolation=namespaces or landlock", m.Source)
		case level == Landlock && !m.Writable && slices.ContainsFunc(s.writable(), func(dir string) bool { return hostview.Within(m.Source, dir) }):
			return unsupported("Mounts: landlock cannot make %s read-only inside a writable folder; use isolation=namespaces", m.Source)
		}
	}
	return nil
}

// unsupportedError is a setting that a level or a platform cannot enforce.
type unsupportedError struct{ error }

func (unsupportedError) Is(target error) bool { return target == errors.ErrUnsupported }

func unsupported(format string, args ...any) error {
	return unsupportedError{fmt.Errorf("sandbox: local: "+format, args...)}
}

func unavailable(format string, args ...any) error {
	return fmt.Errorf("%w: local: %w", driver.ErrUnavailable, fmt.Errorf(format, args...))
}
