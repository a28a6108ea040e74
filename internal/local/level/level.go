// Package level is what the local driver asks of a level of isolation, and the
// parts that every level needs: the checked settings, a command's environment,
// and temporary folders on the host.
package level

import (
	"context"
	"log/slog"
	"net"
	"net/netip"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/egress"
	"github.com/sandbox/sandbox/internal/hostdir"
	"github.com/sandbox/sandbox/internal/local/limits"
	"github.com/sandbox/sandbox/internal/protect"
)

// The levels of isolation, strongest first.
const (
	Namespaces = "namespaces"
	Landlock   = "landlock"
	Process    = "process"
)

// A sandbox's own folders at the namespaces level.
const (
	WorkspaceDir = "/workspace"
	HomeDir      = "/sandbox"
)

// A Level makes sandboxes with one kind of isolation.
type Level interface {
	// Open returns a sandbox that no command has used.
	Open(ctx context.Context, session bool) (Sandbox, error)
	// Abilities says what the level supports and measures.
	Abilities() driver.Abilities
	// Cannot lists, for people, what the level cannot do on this host.
	Cannot() []string
	// Warm returns how many sandboxes are prepared ahead.
	Warm() int
	// Close is called after every sandbox has been closed.
	Close() error
}

// A Sandbox runs one command or, if it is a session's, any number.
type Sandbox interface {
	// Files opens the workspace. The caller closes it.
	Files() (*hostdir.Dir, error)
	// Home opens HOME. The caller closes it.
	Home() (*hostdir.Dir, error)
	// Guarded lists the paths in the workspace that are mounted over: those that
	// are protected or hidden, and the targets of mounts.
	Guarded() []string
	Run(ctx context.Context, req *driver.Request) (driver.Outcome, error)
	// Dial connects to an address on a session's loopback.
	Dial(ctx context.Context, addr netip.AddrPort) (*net.TCPConn, error)
	Close() error
}

// Settings is a checked config with its defaults filled in. Its host paths were
// resolved once, so that no command can redirect them with a link.
type Settings struct {
	Network   bool
	Mounts    []driver.Mount
	Workspace string
	// WorkspaceAlias is the workspace's path as the config has it, links and all.
	WorkspaceAlias string
	// Guards has the protect and hide keys, and the mounts that mean the same.
	Guards *protect.Rules
	Cgroup string
	// Image is the root of each sandbox, or nil for a view of the host's files.
	Image *Image
	// Egress is the allow list and the secrets, or nil.
	Egress *egress.Policy
	// Limits is what to enforce, and Given is the part that the user set.
	Limits, Given limits.Limits
	// Env is what commands get of the host's environment, and FixedEnv what the
	// config adds to that.
	Env, FixedEnv []string
	// PackageFiles shows what installed packages keep in /etc and /var/lib.
	PackageFiles bool
	// SetID lets commands set the set-user-ID and set-group-ID bits in host folders.
	SetID bool
	// Self says that every command is the host's own binary.
	Self bool
	// OneRun says that the provider is for one command, which is about to run.
	OneRun bool
	Logger *slog.Logger
}

// Writable lists the host paths that commands may change.
func (s *Settings) Writable() []string {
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
