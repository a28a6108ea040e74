//go:build linux && (amd64 || arm64)

package engine

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/hostview"
	"github.com/sandbox/sandbox/internal/plan"
)

// A bind shows a host path in the sandbox.
type bind struct {
	source, target string
	staged         string // where the mould keeps it, if not at the target
	stat           unix.Stat_t
	writable       bool
	system         bool // it is for every user to read
	configured     bool // it is the Workspace or one of the Mounts
	file           int  // the plan's file that holds a mount of it, or 0
}

// A layout is binds, outermost first, and links to make in a root.
type layout struct {
	binds []bind
	links map[string]string
}

const (
	hostname       = "sandbox"
	configuredStep = "use the host's "
	cloneTree      = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH
	// stage is where the mould keeps the binds whose targets each sandbox mounts
	// anew. The sandbox's /dev/shm then covers it.
	stage = "/dev/shm"
)

var privateDirs = []string{workspaceDir, homeDir, "/tmp", "/dev/shm", "/dev/pts"}

func isPrivate(path string) bool {
	return slices.ContainsFunc(privateDirs, func(dir string) bool { return hostview.Within(path, dir) })
}

// binds lists what to show, as it is now.
func (m *namespaces) binds() ([]bind, error) {
	var binds []bind
	for _, path := range slices.Concat(m.view.System, devices) {
		binds = append(binds, bind{source: path, target: path, system: true})
	}
	for _, path := range m.view.Tools {
		binds = append(binds, bind{source: path, target: path})
	}
	binds = slices.DeleteFunc(binds, func(b bind) bool { return m.covered(b.target) })
	if m.Workspace != "" {
		binds = append(binds, bind{source: m.Workspace, target: workspaceDir, writable: true, configured: true})
	}
	for _, mount := range m.Mounts {
		binds = append(binds, bind{source: mount.Source, target: mount.Target, writable: mount.Writable, configured: true})
	}
	var present []bind
	for _, b := range binds {
		f, err := openResolved(b.source)
		if err == nil {
			err = unix.Fstat(int(f.Fd()), &b.stat)
			_ = f.Close()
		}
		if err == nil {
			present = append(present, b)
		} else if b.configured {
			return nil, config.Invalid("Mounts or Workspace", "%w", err)
		}
	}
	slices.SortStableFunc(present, func(a, b bind) int { return strings.Compare(a.target, b.target) })
	return present, nil
}

// covered reports whether the config has put something else at a host path.
func (m *namespaces) covered(path string) bool {
	return m.mounted(path) || m.Workspace != "" && hostview.Within(path, workspaceDir)
}

func (b *bind) place() string { return cmp.Or(b.staged, b.target) }

func (b *bind) kind() uint32 { return b.stat.Mode & unix.S_IFMT }

func (b *bind) attributes() unix.MountAttr {
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if !b.writable {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	// A read-only mount does not keep a device from being written.
	if b.kind() != unix.S_IFCHR || !b.writable && !b.system {
		attr.Attr_set |= unix.MOUNT_ATTR_NODEV
	}
	return attr
}

func (b *bind) step(p *plan.Plan) {
	if b.configured {
		p.Step(configuredStep + b.source + " as " + b.target)
	} else {
		p.Step("mount " + b.source)
	}
}

func setAttributes(p *plan.Plan, dir any, path string, flags int, attr unix.MountAttr) {
	p.Call(unix.SYS_MOUNT_SETATTR, dir, path, flags, plan.Struct(p, attr), int(unsafe.Sizeof(attr)))
}

// buildRoot adds the steps that move the mould into a new root, and returns what
// is left for each sandbox to place.
func (m *namespaces) buildRoot(p *plan.Plan, binds []bind) (late layout) {
	p.Step("make the mounts private")
	p.Call(unix.SYS_MOUNT, "", "/", "", unix.MS_REC|unix.MS_PRIVATE, 0)
	// The sources are opened first, while the process still has the host's user.
	trees := make([]plan.Arg, len(binds))
	for i, b := range binds {
		if b.step(p); b.file > 0 {
			trees[i] = plan.File(b.file)
			continue
		}
		source := p.Get(unix.SYS_OPENAT2, unix.AT_FDCWD, b.source, plan.Struct(p, resolvedHow), unix.SizeofOpenHow)
		trees[i] = p.Get(unix.SYS_OPEN_TREE, source, "", cloneTree)
		p.Call(unix.SYS_CLOSE, source)
		setAttributes(p, trees[i], "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, b.attributes())
	}
	if m.uid >= 0 {
		p.Step("become the sandbox's user")
		become(p, insideID)
		p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1) // so that each sandbox can write its own maps
	}
	m.enterEmptyRoot(p)

	early := layout{links: map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
		"/dev/ptmx": "pts/ptmx", "/etc/mtab": "/proc/self/mounts", "/var/tmp": "/tmp",
	}}
	late.links = map[string]string{}
	for path, target := range m.view.Links {
		switch {
		case m.covered(path) || slices.Contains(privateDirs, path):
		case isPrivate(path):
			late.links[path] = target
		default:
			early.links[path] = target
		}
	}
	for _, b := range binds {
		if isPrivate(b.target) {
			late.binds = append(late.binds, b)
			b.staged = fmt.Sprintf("%s/%d", stage, len(late.binds))
		}
		early.binds = append(early.binds, b)
	}
	early.place(p, trees)
	for _, b := range early.binds {
		if b.configured && !slices.ContainsFunc(m.lent, func(dir string) bool { return hostview.Within(b.source, dir) && lendable(dir) }) {
			access := unix.R_OK
			if b.writable {
				access = unix.W_OK
			}
			b.step(p)
			p.Call(unix.SYS_FACCESSAT, unix.AT_FDCWD, b.place(), access)
		}
	}
	p.Step("make the root read-only")
	setAttributes(p, unix.AT_FDCWD, "/", 0, unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	return late
}

// enterEmptyRoot comes before any bind is placed, so that no link in a mounted
// folder can lead a later one into the host's tree.
func (m *namespaces) enterEmptyRoot(p *plan.Plan) {
	p.Step("mount the root")
	p.Call(unix.SYS_MOUNT, "root", "/dev", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755")
	p.Call(unix.SYS_CHDIR, "/dev")
	for _, dir := range append([]string{"/proc", "/dev", "/etc"}, privateDirs...) {
		p.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, dir[1:], 0o755)
	}
	// A sandbox may mount its own /proc only where another is in full view.
	p.Step("mount /proc")
	p.Call(unix.SYS_MOUNT, "proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, 0)
	p.Step("leave the host's root")
	p.Call(unix.SYS_PIVOT_ROOT, ".", ".")
	p.Call(unix.SYS_UMOUNT2, ".", unix.MNT_DETACH)
	p.Call(unix.SYS_CHDIR, "/")

	p.Step("write /etc")
	for name, text := range map[string]string{
		"passwd":        fmt.Sprintf("sandbox:x:%d:%[1]d:sandbox:%s:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n", insideID, homeDir),
		"group":         fmt.Sprintf("sandbox:x:%d:\nnogroup:x:65534:\n", insideID),
		"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	} {
		writeFile(p, "/etc/"+name, text, unix.O_CREAT)
	}
}

// place adds the steps that make the links, and attach and close the trees, which
// are mounts of the binds.
func (l layout) place(p *plan.Plan, trees []plan.Arg) {
	var mkdirAll func(dir string)
	made := map[string]bool{"/": true}
	mkdirAll = func(dir string) {
		if !made[dir] {
			made[dir] = true
			mkdirAll(filepath.Dir(dir))
			p.Try(unix.SYS_MKDIRAT, unix.AT_FDCWD, dir, 0o755)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(l.links)) {
		mkdirAll(filepath.Dir(path))
		p.Try(unix.SYS_SYMLINKAT, l.links[path], unix.AT_FDCWD, path)
	}
	for i, b := range l.binds {
		if b.step(p); b.kind() == unix.S_IFDIR {
			mkdirAll(b.place())
		} else {
			mkdirAll(filepath.Dir(b.place()))
			p.Try(unix.SYS_MKNODAT, unix.AT_FDCWD, b.place(), unix.S_IFREG|0o644, 0)
		}
		p.Call(unix.SYS_MOVE_MOUNT, trees[i], "", unix.AT_FDCWD, b.place(), unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
		p.Call(unix.SYS_CLOSE, trees[i])
		// What was made below the target is now covered.
		maps.DeleteFunc(made, func(dir string, _ bool) bool { return hostview.Within(dir, b.place()) })
	}
}

// mountPrivate adds the steps that give a sandbox its own mounts. One tmpfs holds
// all that it can write, so that one size caps them together.
func (m *namespaces) mountPrivate(p *plan.Plan, late layout) {
	p.Step("mount /proc")
	p.Call(unix.SYS_MOUNT, "proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_RDONLY, 0)
	p.Step("mount /dev/pts")
	p.Call(unix.SYS_MOUNT, "devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=600,max=32")

	p.Step("mount the private folders")
	trees := make([]plan.Arg, len(late.binds))
	for i := range trees {
		trees[i] = p.Get(unix.SYS_OPEN_TREE, unix.AT_FDCWD, fmt.Sprintf("%s/%d", stage, i+1), cloneTree)
	}
	size := "size=0,nr_inodes=0"
	if m.Disk != unlimited {
		// An empty file takes no space, but about 1 KiB of the kernel's memory.
		size = fmt.Sprintf("size=%d,nr_inodes=%d", m.Disk, m.Disk/4096+64)
	}
	p.Call(unix.SYS_MOUNT, "sandbox", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, size)
	for _, dir := range []string{workspaceDir, homeDir, "/tmp", stage} {
		own := stage + "/" + filepath.Base(dir)
		p.Call(unix.SYS_MKDIRAT, unix.AT_FDCWD, own, 0o755)
		p.Call(unix.SYS_MOUNT, own, dir, 0, unix.MS_BIND, 0)
	}
	late.place(p, trees)
}
