//go:build linux && (amd64 || arm64)

package linux

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/internal/local/level"
)

// guardHint names the guard that the end of a failed command's stderr points to.
func (s *sandbox) guardHint(req *driver.Request, exitCode int, stderr []byte) string {
	if len(stderr) == 0 {
		return ""
	}
	text := string(stderr)
	return cmp.Or(s.programHint(req, exitCode, stderr), s.coverHint(text), s.base.gitHint(text), s.base.filterHint(text))
}

// A complaint is what programs print when they meet a guard, and the advice for it.
type complaint struct {
	applies func(*base) bool
	text    func() *regexp.Regexp
	hint    string
}

var missingConfig = lazy.Regexp(`(?im)[\s'"(]/(etc|var/lib)/.*(no such file|permission denied|not found)|(cannot open|no such file|permission denied).*[\s'"]/(etc|var/lib)/`)

func atLandlock(b *base) bool { return b.name == level.Landlock }

const orNamespaces = "; use isolation=namespaces, and see sandbox doctor for how to get it"

var complaints = []complaint{
	{
		func(b *base) bool { return b.Image != nil && !b.Image.Writable }, lazy.Regexp(`(?i)read-only file system|\bEROFS\b`),
		"the image is read-only (writable_root=false); set writable_root=true, and user=root to install packages",
	},
	{
		func(b *base) bool { return b.showsHost() && !b.PackageFiles }, missingConfig,
		"most of the host's /etc and /var/lib is hidden; set limits=build, which shows what installed packages ship there, or mount the path",
	},
	{
		func(b *base) bool { return b.showsHost() }, missingConfig,
		"files in the host's /etc and /var/lib are hidden unless they are as a package shipped them; add the path to Mounts (mounts=PATH)",
	},
	{
		func(b *base) bool { return b.policy.NoSetID }, lazy.Regexp(`(?i)openat2|tar: .*function not implemented`),
		"openat2 is refused while a host folder is writable (set_id=false); set set_id=true if no other user can run files from that folder",
	},
	{
		func(b *base) bool { return b.policy.NoSetID }, lazy.Regexp(`(?i)(chmod|change mode|setting permissions).*operation not permitted`),
		"files cannot get the set-user-ID or set-group-ID bit while a host folder is writable (set_id=false); if that was the cause, set set_id=true",
	},
	{
		func(b *base) bool { return b.name != level.Process }, lazy.Regexp(`(?i)ptrace.*not permitted|LeakSanitizer does not work`),
		"the sandbox refuses ptrace, which debuggers and leak checks need; no key lifts that, so use another provider",
	},
	{
		atLandlock, lazy.Regexp(`(?is)/dev/shm.*permission denied|permission denied.*/dev/shm|SemLock.*permission denied|sem_open`),
		"at isolation landlock, /dev/shm is the host's and is closed; set mounts=/dev/shm:rw to share it",
	},
	{
		atLandlock, lazy.Regexp(`(?i)(^|[\s'"‘=])/tmp/[^/\s]*['"’:]*\s.*permission denied|permission denied.*[\s'"‘]/tmp/[^/\s]*\s`),
		"at isolation landlock, /tmp is the host's and is closed; have the program use $TMPDIR" + orNamespaces,
	},
	{
		atLandlock, lazy.Regexp(`(?i)(out of|open|allocate|get a) (a )?pt(y|mx)|/dev/(ptmx|pts/|std(in|out|err)).*permission denied`),
		"at isolation landlock, a command cannot open a terminal by name or make one" + orNamespaces,
	},
	{
		func(b *base) bool { return b.policy.NoUnixSockets }, lazy.Regexp(`(?i)(AF_UNIX|unix[ -]domain|unix socket|(dial|listen) unix).*permission denied`),
		"this kernel's Landlock cannot tell a sandbox's Unix sockets from the host's, so all are refused" + orNamespaces,
	},
	{
		func(b *base) bool { return b.policy.NoInternet }, lazy.Regexp(`(?is)socket.{0,200}(permission denied|EACCES)|(listen|connect) EACCES`),
		"at isolation landlock, network=false refuses sockets on the loopback too; set network=true to open the host's network" + orNamespaces,
	},
	{
		atLandlock, lazy.Regexp(`(?i)(semget|msgget|mq_open|ftok).*function not implemented`),
		"at isolation landlock, System V semaphores and message queues are refused" + orNamespaces,
	},
	{
		func(b *base) bool { return atLandlock(b) && b.identity.Switches() },
		lazy.Regexp(`(?i)look up (effective |local )?user ID|cannot find name for user ID|getpwuid|no user exists for uid|uv_os_get_passwd`),
		"at isolation landlock, a root host's commands run as a user that is not in /etc/passwd; run the host as an ordinary user" + orNamespaces,
	},
}

// filterHint returns the advice for a complaint about a system call or a level.
func (b *base) filterHint(stderr string) string {
	for _, c := range complaints {
		if c.applies(b) && c.text().MatchString(stderr) {
			return c.hint
		}
	}
	return ""
}

// programHint says what to mount if a shell could not run a hidden program.
func (s *sandbox) programHint(req *driver.Request, exitCode int, stderr []byte) string {
	if exitCode != 126 && exitCode != 127 {
		return ""
	}
	match := shellComplaint().FindSubmatch(stderr)
	if match == nil {
		return ""
	}
	// The command chose this text. It must not be able to ask which files the host
	// has, so a path is looked up only if the caller wrote it.
	name := string(match[1])
	if strings.Contains(name, "/") && !slices.ContainsFunc(req.Args, func(arg string) bool { return strings.Contains(arg, name) }) {
		return ""
	}
	return s.base.hiddenProgramHint(name)
}

// shellComplaint matches the last line of a shell, or of env, that could not run
// a program.
var shellComplaint = lazy.Regexp(`['‘]?([^\s:'‘’]+)['’]?: (?:(?:command )?not found|No such file or directory|Permission denied)\r?\n$`)

// hiddenProgramHint says what to mount, if the host has a program of that name
// which commands cannot use.
func (b *base) hiddenProgramHint(name string) string {
	if !b.showsHost() || b.Self {
		return ""
	}
	visible := filepath.SplitList(level.LookupEnv(b.env, "PATH"))
	for _, path := range level.Candidates(name, b.Env) {
		info, err := os.Stat(path)
		if !filepath.IsAbs(path) || err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		resolved, err := filepath.EvalSymlinks(path)
		onPath := path != name
		if err != nil || b.shows(resolved) && (!onPath || slices.Contains(visible, filepath.Dir(path))) {
			continue
		}
		mounts := b.view.Install(path, onPath)
		return fmt.Sprintf("%s is on the host but hidden from the sandbox; add it to Mounts (mounts=%s)", path, strings.Join(mounts, ","))
	}
	return ""
}
