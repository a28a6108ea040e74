//go:build linux && (amd64 || arm64)

package engine

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/plan"
)

// An idRange is user and group ids that no account has.
type idRange struct{ first, count int }

// The first is above the ranges that container managers hand out. The second,
// systemd's for dynamic users, is for a container that has only 65,536 ids.
var spareRanges = []idRange{{0x7000_0000, 1 << 24}, {61184, 4336}}

// An identity is what the host may do about the user that commands run as.
type identity struct {
	caps uint64
	// spare is empty unless the host is root and can become, kill and clean up
	// after another user. Without it, commands have the host's user.
	spare idRange
}

func hostIdentity() identity {
	var data [2]unix.CapUserData
	if os.Geteuid() != 0 || unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0]) != nil {
		return identity{}
	}
	id := identity{caps: uint64(data[1].Effective)<<32 | uint64(data[0].Effective)}
	for _, needed := range []int{unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_KILL, unix.CAP_CHOWN, unix.CAP_FOWNER, unix.CAP_DAC_OVERRIDE} {
		if !id.can(needed) {
			return id
		}
	}
	for _, r := range spareRanges {
		if mapped("uid_map", r) && mapped("gid_map", r) {
			id.spare = r
			break
		}
	}
	return id
}

func (id identity) can(capability int) bool { return id.caps&(1<<capability) != 0 }
func (id identity) switches() bool          { return id.spare.count > 0 }

func mapped(file string, r idRange) bool {
	text, err := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= r.first && r.first+r.count <= first+count {
			return true
		}
	}
	return os.IsNotExist(err) // a kernel without user namespaces has every id
}

var idsInUse sync.Map

// claim returns an id that no other sandbox of this process has, if one is free.
func (id identity) claim() (uid int, release func()) {
	for range 100 {
		uid = id.spare.first + rand.IntN(id.spare.count)
		if _, taken := idsInUse.LoadOrStore(uid, nil); !taken {
			return uid, func() { idsInUse.Delete(uid) }
		}
	}
	return uid, func() {}
}

// reachable reports whether a user with no files of its own can get to path and
// has the access there, in the bits of a mode.
func reachable(path string, access os.FileMode) bool {
	for ; ; path, access = filepath.Dir(path), 0o1 {
		info, err := os.Stat(path)
		if err == nil && info.IsDir() && access != 0 {
			access |= 0o1
		}
		if err != nil || info.Mode()&access != access {
			return false
		}
		if path == "/" {
			return true
		}
	}
}

// lendable reports whether a loan, or its mode, lets the borrower write to path.
func lendable(path string) bool {
	var st unix.Stat_t
	return unix.Stat(path, &st) == nil && (st.Uid == 0 || st.Uid == fstree.Borrower || st.Mode&0o2 != 0)
}

const noCapability = -1

// dropPrivilege adds the steps that make a process the user uid, unless that is
// -1, and leave it no capability but keep, and no way to gain one.
func dropPrivilege(p *plan.Plan, mayBound bool, uid, keep int) {
	p.Step("drop privileges")
	if mayBound {
		for capability := range unix.CAP_LAST_CAP + 1 {
			if capability != keep {
				p.Try(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability)
			}
		}
	}
	var caps [2]unix.CapUserData
	if keep != noCapability {
		const noSetuidFixup = 1 << 2 // so that access(2) counts the capability too
		p.Try(unix.SYS_PRCTL, unix.PR_SET_SECUREBITS, noSetuidFixup)
		p.Call(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1)
		caps[0] = unix.CapUserData{Effective: 1 << keep, Permitted: 1 << keep, Inheritable: 1 << keep}
	}
	if uid >= 0 {
		become(p, uid)
	}
	p.Call(unix.SYS_CAPSET, plan.Struct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), plan.Struct(p, caps))
	if keep != noCapability {
		p.Call(unix.SYS_PRCTL, unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, keep)
	}
	p.Call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
}

func become(p *plan.Plan, id int) {
	p.Call(unix.SYS_SETGROUPS, 0, 0)
	p.Call(unix.SYS_SETRESGID, id, id, id)
	p.Call(unix.SYS_SETRESUID, id, id, id)
}
