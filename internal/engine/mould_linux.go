//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/plan"
)

// A mould is a process that lives in the root file system that all of a
// provider's sandboxes share, and forks them. Building that root once leaves each
// sandbox only its private mounts to make. It is the PID 1 above theirs, so they
// end with it.
type mould struct {
	super   *super
	link    *link
	binds   []bind
	late    layout
	checked time.Time
	holds   atomic.Int64
}

func (d *mould) hold() *mould {
	d.holds.Add(1)
	return d
}

func (d *mould) release() {
	if d.holds.Add(-1) == 0 {
		d.link.close()
	}
}

// stale reports whether the mould has ended, or shows a file that the host has
// since replaced. The system's are looked at once a second.
func (d *mould) stale() bool {
	if !d.link.quiet() || !d.super.alive() {
		return true
	}
	all := time.Since(d.checked) > time.Second
	if all {
		d.checked = time.Now()
	}
	for _, b := range d.binds {
		var now unix.Stat_t
		if (all || b.configured) && (unix.Lstat(b.source, &now) != nil || now.Dev != b.stat.Dev || now.Ino != b.stat.Ino) {
			return true
		}
	}
	return false
}

func (m *namespaces) newMould(ctx context.Context) (_ *mould, err error) {
	sup, err := m.supervisor()
	if err != nil {
		return nil, err
	}
	d := &mould{super: sup, checked: time.Now()}
	if d.binds, err = m.binds(); err != nil {
		return nil, err
	}
	var trees []*os.File
	if m.uid >= 0 {
		trees = m.mapTrees(ctx, sup, d.binds)
		defer closeFiles(trees)
	}
	p := plan.New(unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID)
	p.Call(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1) // or the host could not write its maps
	p.Ready(-1)
	p.Await()
	if d.link, err = sup.link.spawn(p, trees...); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			d.link.close()
		}
	}()
	hello, err := d.link.ready(ctx)
	if err != nil {
		return nil, err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	if m.uid >= 0 {
		uid, gid = m.uid, m.uid
	}
	if err := writeMaps(hello.sender, m.uid < 0, fmt.Sprintln(insideID, uid, 1), fmt.Sprintln(insideID, gid, 1)); err != nil {
		return nil, err
	}

	p = p.Next()
	detach(p)
	d.late = m.buildRoot(p, d.binds)
	p.Step("leave the host's keyring")
	p.Try(unix.SYS_KEYCTL, unix.KEYCTL_JOIN_SESSION_KEYRING, 0)
	p.Ready(-1)
	p.Serve()
	if err := d.link.resume(p); err != nil {
		return nil, unavailable("build the sandbox's root: %w", err)
	}
	if _, err := d.link.ready(ctx); err != nil {
		if failed, ok := errors.AsType[*stepError](err); ok && strings.HasPrefix(failed.step, configuredStep) {
			return nil, config.Invalid("Mounts or Workspace", "%w; %s", failed, mountAdvice)
		}
		return nil, err
	}
	return d.hold(), nil
}

const mountAdvice = "the sandbox's user needs that access, and a target inside a read-only folder must exist"

// writeMaps gives the new user namespace of the process pid its ids.
func writeMaps(pid int, denyGroups bool, users, groups string) error {
	files := [][2]string{{"uid_map", users}, {"gid_map", groups}}
	if denyGroups {
		files = append([][2]string{{"setgroups", "deny"}}, files...)
	}
	for _, f := range files {
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/%s", pid, f[0]), []byte(f[1]), 0); err != nil {
			errno, _ := errors.AsType[unix.Errno](err)
			if errno == unix.ENOENT || errno == unix.ESRCH {
				return unavailable("map the sandbox's user: %w", errGone)
			}
			return unavailable("%w", &stepError{"map the sandbox's user", errno})
		}
	}
	return nil
}
