package confine_test

import (
	"flag"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/limits"
	"github.com/sandbox/sandbox/internal/local/listing"
	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/seccomp"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

// golden compares testdata/name with sections, which are pairs of a title and a text.
func golden(t *testing.T, name string, sections ...string) {
	var text strings.Builder
	for i := 0; i < len(sections); i += 2 {
		text.WriteString("== " + sections[i] + "\n\n" + sections[i+1] + "\n")
	}
	path := "testdata/" + name + ".txt"
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), text.String(), "if the change is meant, run go test ./internal/local/confine -update")
}

func rlimit(key string, resource int, value uint64) limits.Rlimit {
	return limits.Rlimit{Key: key, Resource: resource, Soft: value, Hard: value}
}

func launcher(firstPipe int) *confine.Launcher {
	return &confine.Launcher{FirstPipe: firstPipe, Rlimits: []limits.Rlimit{
		rlimit("file_size", unix.RLIMIT_FSIZE, 10<<20), rlimit("open_files", unix.RLIMIT_NOFILE, 200),
		rlimit("core_size", unix.RLIMIT_CORE, 0), rlimit("cpu", unix.RLIMIT_CPU, 61),
	}}
}

func launch(l *confine.Launcher, waiting *plan.Plan, dir string) string {
	return listing.Plan(l.Launch(waiting, confine.Command{
		Paths: []string{"/usr/local/bin/make", "/usr/bin/make"}, Args: []string{"make", "test"}, Env: []string{"PATH=/usr/local/bin:/usr/bin"},
		Dir: dir, HasStdin: true, Rlimits: []limits.Rlimit{rlimit("processes", unix.RLIMIT_NPROC, 66)},
	}))
}

func filter(policy seccomp.Policy) confine.Filter {
	return confine.Filter{Code: policy.Filter(), Listener: policy.Broker, WaitKillable: true}
}

// splitFilter returns a template's part of the filter, a sandbox's, and both as text.
func splitFilter(policy seccomp.Policy) (inherited, own confine.Filter, text string) {
	own = filter(policy)
	inherited.Code, own.Code = policy.Split()
	return inherited, own, "-- The template's part\n" + listing.Filter(inherited.Code) + "\n-- The sandbox's part\n" + listing.Filter(own.Code)
}

var folder, device = unix.Stat_t{Mode: unix.S_IFDIR}, unix.Stat_t{Mode: unix.S_IFCHR}

func systemRoot() *confine.Root {
	return &confine.Root{Links: map[string]string{"/bin": "usr/bin"}, Binds: []confine.Bind{
		{Source: "/dev/null", Target: "/dev/null", Stat: device, System: true},
		{Source: "/usr", Target: "/usr", Stat: folder, System: true},
	}}
}

func TestNamespaces(t *testing.T) {
	start, l := confine.TemplateStart(false), launcher(1)
	inherited, own, filters := splitFilter(seccomp.Policy{Broker: true, CountMemory: true, LargestFile: 10 << 20})
	described := confine.Namespaces{Root: systemRoot(), Disk: 1 << 30, LandlockABI: confine.ABIScopes, SystemV: true, Filter: own}
	sandbox := described.Plan(l)
	golden(t, "namespaces",
		"The supervisor forks the template", listing.Plan(start),
		"The host writes its id maps, and the template builds the root (with two of the system's paths)", listing.Plan(confine.Template(start, described.Root, inherited)),
		"The template forks a sandbox for one command", listing.Plan(sandbox),
		"The launcher becomes the command", launch(l, sandbox, confine.WorkspaceDir),
		"The seccomp filter", filters)
}

func TestNamespacesWithAHostWorkspace(t *testing.T) {
	root, start := systemRoot(), confine.TemplateStart(false)
	root.SwitchUser = true
	root.Binds = append(root.Binds,
		confine.Bind{Source: "/srv/project", Target: "/workspace", Stat: folder, Writable: true, Configured: true, File: 1},
		confine.Bind{Source: "/srv/data", Target: "/workspace/data", Stat: folder, Configured: true, Deferred: true})
	inherited, own, filters := splitFilter(seccomp.Policy{Broker: true, CountMemory: true, NoSetID: true, LargestFile: 10 << 20})
	described := confine.Namespaces{Root: root, Network: true, Disk: 1 << 30, Filter: own}
	covers := confine.Covers([]confine.Cover{
		{Target: "/workspace/.env", Kind: confine.CoverHidden},
		{Target: "/workspace/.git/hooks", Kind: confine.CoverReadOnly, IsDir: true},
		{Target: "/workspace/data", Kind: confine.CoverBind, IsDir: true, Bind: 3},
	}, []confine.Pins{{Mount: "/workspace", Entries: []confine.Cover{{Target: "/.git", IsDir: true}}}})
	golden(t, "namespaces-workspace",
		"A root host's template, with an id-mapped workspace as fd1", listing.Plan(confine.Template(start, root, inherited)),
		"A session that has the host's network, on a kernel without Landlock", listing.Plan(described.Plan(nil)),
		"The template forks a process that adds hide=.env, protect=.git/hooks and a mount", listing.Plan(covers),
		"The session forks a reaper and a launcher for each command", listing.Plan(confine.SessionCommand(launcher(1))),
		"The seccomp filter", filters)
}

func TestSlot(t *testing.T) {
	inSlot := confine.Namespaces{Root: systemRoot(), Disk: 1 << 30, InSlot: true, LandlockABI: confine.ABIScopes, SystemV: true}
	inSlot.Filter = filter(seccomp.Policy{})
	golden(t, "slot",
		"The template forks a slot, here with an allow list",
		listing.Plan(confine.Slot(systemRoot(), []netip.AddrPort{netip.MustParseAddrPort("0.0.0.0:443")}, true)),
		"The slot forks a sandbox for one command", listing.Plan(inSlot.Plan(launcher(1))))
}

func TestLandlock(t *testing.T) {
	rules := confine.Landlock{
		ABI: confine.ABIUnixSockets, Readable: []string{"/usr"}, Own: []string{"/srv/project", "/tmp/go-sandbox-1/home", "/tmp/go-sandbox-1/tmp"},
		Mounts: []driver.Mount{{Source: "/srv/data"}},
	}
	policy := seccomp.Policy{SharesHost: true, NoInternet: true, NoSetID: true, CountMemory: true, Broker: true, OnlyOwnModes: true, LargestFile: 10 << 20}
	described := confine.Shared{Privileges: confine.Privileges{UID: confine.SameUser, Keep: confine.NoCapability}, Landlock: true, Filter: filter(policy)}
	l := launcher(2)
	sandbox := described.Plan(l)
	golden(t, "landlock",
		"The host makes a ruleset, which is fd1 below", listing.Ruleset(rules.Ruleset()),
		"The supervisor forks a sandbox for one command", listing.Plan(sandbox),
		"The launcher becomes the command", launch(l, sandbox, "/srv/project"),
		"The seccomp filter", listing.Filter(described.Filter.Code))

	rules.ABI = confine.ABIRefer
	policy.NoUnixSockets, policy.NoTruncate, policy.OnlyOwnSignals, policy.Gateway = true, true, true, true
	golden(t, "landlock-old-kernel",
		"The ruleset on Linux 6.1", listing.Ruleset(rules.Ruleset()),
		"The seccomp filter there, with an allow list", listing.Filter(policy.Filter()))
}

func TestProcess(t *testing.T) {
	l := launcher(1)
	sandbox := confine.Shared{Privileges: confine.Privileges{DropBounds: true, UID: 65533, Keep: unix.CAP_DAC_READ_SEARCH}}.Plan(l)
	golden(t, "process",
		"The supervisor of a root host forks a sandbox whose workspace is below a closed folder", listing.Plan(sandbox),
		"The launcher becomes the command", launch(l, sandbox, "/root/project"))
}

func TestNamespacesOnAnImage(t *testing.T) {
	on := func(image confine.Image) *confine.Root {
		files := confine.ImageBind("/images/app")
		files.Stat = folder
		return &confine.Root{Image: &image, Binds: []confine.Bind{
			files,
			{Source: "/srv/data", Target: "/data", Stat: folder, Configured: true},
			{Source: "/dev/null", Target: "/dev/null", Stat: device, System: true},
		}}
	}
	start := confine.TemplateStart(false)
	inherited, own, filters := splitFilter(seccomp.Policy{FakeRoot: true})
	writable := confine.Namespaces{Root: on(confine.Image{Writable: true}), Disk: 1 << 30, Filter: own}
	golden(t, "namespaces-image",
		"The template builds a skeleton, and enters a read-only image", listing.Plan(confine.Template(start, on(confine.Image{UID: 1000, GID: 1000}), inherited)),
		"With writable_root the template stays in the skeleton, and each sandbox makes its own overlay", listing.Plan(writable.Plan(nil)),
		"The seccomp filter for user=root", filters)
}
