//go:build linux && (amd64 || arm64)

package engine

import (
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/plan"
)

// A root host's sandboxes run as a user that owns nothing. An id-mapped mount
// shows them a folder as if that user were its owner, and stores their new files
// as the owner's.

// chooseUser picks a root host's sandbox user: a spare id if every writable
// folder can be mapped, and otherwise the one that folders are lent to.
func (m *namespaces) chooseUser() {
	m.uid, m.releaseUID = m.identity.claim()
	var writable []bind
	all, _ := m.binds()
	for _, b := range all {
		if b.writable {
			writable = append(writable, b)
		}
	}
	if len(writable) == 0 {
		return
	}
	if sup, err := startSupervisor(""); err == nil {
		closeFiles(m.mapTrees(context.Background(), sup, writable))
		_ = sup.stop()
	}
	for _, b := range writable {
		if b.file == 0 {
			m.uid, m.lent = fstree.Borrower, append(m.lent, b.source)
		}
	}
	m.lent = outermost(m.lent)
}

// mapTrees makes an id-mapped copy of each source that is not the system's, where
// the file system allows that. It notes in each bind which file is its copy.
func (m *namespaces) mapTrees(ctx context.Context, sup *super, binds []bind) (trees []*os.File) {
	if !m.identity.can(unix.CAP_SYS_ADMIN) {
		return nil
	}
	maps := map[[2]uint32]*os.File{}
	for i := range binds {
		b := &binds[i]
		if b.system || len(trees) == plan.MaxFiles-2 || m.uid == fstree.Borrower && b.stat.Uid == fstree.Borrower {
			continue
		}
		owner := [2]uint32{b.stat.Uid, b.stat.Gid}
		if _, made := maps[owner]; !made {
			maps[owner] = m.ownerMap(ctx, sup, int(owner[0]), int(owner[1]))
			defer closeFiles([]*os.File{maps[owner]})
		}
		if tree := mapTree(b, maps[owner]); tree != nil {
			trees = append(trees, tree)
			b.file = len(trees)
		}
	}
	return trees
}

func mapTree(b *bind, userns *os.File) *os.File {
	source, err := openResolved(b.source)
	if err != nil {
		return nil
	}
	defer source.Close()
	fd, err := unix.OpenTree(int(source.Fd()), "", cloneTree)
	if err != nil {
		return nil
	}
	tree := os.NewFile(uintptr(fd), b.source)
	attr := b.attributes()
	attr.Attr_set |= unix.MOUNT_ATTR_IDMAP
	attr.Userns_fd = uint64(userns.Fd())
	if userns == nil || unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr) != nil {
		_ = tree.Close()
		return nil
	}
	return tree
}

// ownerMap returns a user namespace in which the owner's ids stand for the
// sandbox's and the lower ones for themselves, or nil.
func (m *namespaces) ownerMap(ctx context.Context, sup *super, uid, gid int) *os.File {
	p := plan.New(unix.CLONE_NEWUSER)
	p.Ready(-1)
	p.Await()
	l, err := sup.link.spawn(p)
	if err != nil {
		return nil
	}
	defer l.close()
	extents := func(owner int) string {
		text := fmt.Sprintln(owner, m.uid, 1)
		if below := min(owner, m.uid); below > 0 {
			text += fmt.Sprintln(0, 0, below)
		}
		if between := m.uid - owner - 1; between > 0 {
			text += fmt.Sprintln(owner+1, owner+1, between)
		}
		return text
	}
	hello, err := l.ready(ctx)
	if err != nil || writeMaps(hello.sender, false, extents(uid), extents(gid)) != nil {
		return nil
	}
	userns, _ := os.Open(fmt.Sprintf("/proc/%d/ns/user", hello.sender))
	return userns
}
