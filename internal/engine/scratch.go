//go:build unix

package engine

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/fstree"
)

const scratchPrefix = "go-sandbox-"

// A scratch is one sandbox's temporary folder on the host, for the levels that
// have no mounts of their own.
type scratch struct {
	dir                  string
	workspace, home, tmp string
	lock                 *os.File // held for as long as the folder is in use
}

// newScratchPrefix returns how the paths of one supervisor's folders begin.
func newScratchPrefix() (string, error) {
	tmp, err := filepath.Abs(os.TempDir())
	if err == nil {
		tmp, err = filepath.EvalSymlinks(tmp)
	}
	if err != nil {
		return "", unavailable("find the temporary folder (set TMPDIR): %w", err)
	}
	return filepath.Join(tmp, newPrefix()), nil
}

func newPrefix() string { return scratchPrefix + strings.ToLower(rand.Text()[:10]) + "-" }

// newScratch makes the folders for the user uid, or for this one if that is -1.
func newScratch(prefix, workspace string, uid int) (*scratch, error) {
	dir, err := os.MkdirTemp(filepath.Split(prefix))
	if err != nil {
		return nil, unavailable("make a temporary folder: %w", err)
	}
	s := &scratch{dir: dir, workspace: cmp.Or(workspace, dir+"/workspace"), home: dir + "/home", tmp: dir + "/tmp"}
	if s.lock, err = os.Open(dir); err == nil {
		_ = unix.Flock(int(s.lock.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	}
	subs := []string{s.home, s.tmp}
	if workspace == "" {
		subs = append(subs, s.workspace)
	}
	for _, sub := range subs {
		if err == nil {
			err = os.Mkdir(sub, 0o700)
		}
		if err == nil && uid >= 0 {
			err = os.Chown(sub, uid, uid)
		}
	}
	if err == nil && uid >= 0 {
		err = os.Chmod(dir, 0o711)
	}
	if err != nil {
		return nil, errors.Join(unavailable("make a temporary folder: %w", err), s.remove())
	}
	return s, nil
}

func (s *scratch) env() []string { return []string{"HOME=" + s.home, "TMPDIR=" + s.tmp} }

func (s *scratch) remove() error {
	// Closing first frees a descriptor for the walk.
	closeFiles([]*os.File{s.lock})
	return fstree.Remove(unix.AT_FDCWD, s.dir)
}

// sweepScratch removes this user's folders whose host and supervisor both died.
// A new one is spared, as it may not be locked yet.
func sweepScratch(prefix string) {
	tmp := filepath.Dir(prefix)
	for _, name := range fstree.List(tmp) {
		if !strings.HasPrefix(name, scratchPrefix) {
			continue
		}
		dir := filepath.Join(tmp, name)
		f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
		if err != nil {
			continue
		}
		if info, err := f.Stat(); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() &&
			time.Since(info.ModTime()) > time.Minute && unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			_ = fstree.Remove(unix.AT_FDCWD, dir)
		}
		_ = f.Close()
	}
}
