package hostview

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Some packages keep indexes that they build at install time in /var/lib/NAME, and
// link to them from /usr/share/NAME or /usr/lib/NAME. TeX, Ghostscript and
// LibreOffice do. A service keeps its data in /var/lib too, but under its own user
// or closed to others, which is how the two are told apart.

// The bounds on looking at one package's folders.
const (
	linkDepth     = 3
	linkFolders   = 60
	maxStateFiles = 5000
)

// AddPackageState shows those folders. root is "/", except in tests.
func (v *View) AddPackageState(root string) {
	v.host = new(survey)
	defer func() { v.host = nil }()
	entries, _ := os.ReadDir(filepath.Join(root, "var/lib"))
	for _, entry := range entries {
		dir := filepath.Join(root, "var/lib", entry.Name())
		if info, err := entry.Info(); err != nil || !info.IsDir() || !isPublic(info, root) {
			continue
		}
		linked := linksInto(filepath.Join(root, "usr/share", entry.Name()), dir) || linksInto(filepath.Join(root, "usr/lib", entry.Name()), dir)
		if linked && allPublic(dir, root) {
			v.add(&v.System, dir)
		}
	}
}

// linksInto reports whether a link near the top of the folder from leads into dir.
func linksInto(from, dir string) bool {
	level, budget := []string{from}, linkFolders
	for range linkDepth {
		var next []string
		for _, folder := range level[:min(len(level), budget)] {
			budget--
			entries, _ := os.ReadDir(folder)
			for _, entry := range entries {
				path := filepath.Join(folder, entry.Name())
				if entry.IsDir() {
					next = append(next, path)
				} else if entry.Type() == fs.ModeSymlink {
					if target, _ := os.Readlink(path); Within(target, dir) || Within(filepath.Join(folder, target), dir) {
						return true
					}
				}
			}
		}
		level = next
	}
	return false
}

// isPublic reports whether an entry is root's, and for all to read.
func isPublic(info fs.FileInfo, root string) bool {
	owner := uint32(0)
	if root != "/" {
		owner = uint32(os.Geteuid())
	}
	plain := info.IsDir() || info.Mode().IsRegular() || info.Mode().Type() == fs.ModeSymlink
	return plain && info.Sys().(*syscall.Stat_t).Uid == owner && info.Mode()&0o4 != 0
}

var errPrivate = errors.New("not public")

func allPublic(dir, root string) bool {
	count := 0
	return filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if count++; err != nil || count > maxStateFiles || !isPublic(info, root) {
			return errPrivate
		}
		return nil
	}) == nil
}
