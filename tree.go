package sandbox

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/workspace"
)

var errTooManyFiles = config.Invalid("tree", "more than %d entries", driver.MaxFiles)

// CopyIn copies src into the workspace's directory dir, which it makes if need
// be, as for [Command.Files].
func (s *Session) CopyIn(ctx context.Context, dir string, src fs.FS) error {
	return s.onFile(ctx, "copy in", dir, func(ctx context.Context, dir string) error {
		if src == nil {
			return config.Invalid("source", "it is nil")
		}
		files, err := listTree(src, dir)
		if err != nil {
			return config.Invalid("source", "%w", err)
		}
		return s.driver.Write(ctx, files)
	})
}

// listTree lists src, parents first, with names that start with dir.
func listTree(src fs.FS, dir string) ([]driver.File, error) {
	var files []driver.File
	err := fs.WalkDir(src, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		f := driver.File{Mode: plainMode(info.Mode())}
		if f.Name, err = cleanName(path.Join(dir, name)); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		switch {
		case f.Name == ".":
			return nil
		case len(files) == driver.MaxFiles:
			return errTooManyFiles
		case f.Mode.IsRegular():
			f.Size = info.Size()
			f.Open = func() (io.ReadCloser, error) { return src.Open(name) }
		case f.Mode.Type() == fs.ModeSymlink:
			f.Link, err = fs.ReadLink(src, name)
		case !f.Mode.IsDir():
			return fmt.Errorf("%q is not a regular file, a directory or a link", name)
		}
		files = append(files, f)
		return err
	})
	return files, err
}

// plainMode keeps of a mode only the type and whether it is executable, because
// embedded files are read-only and those of an fstest.MapFS have no mode at all.
func plainMode(mode fs.FileMode) fs.FileMode {
	if mode.IsRegular() && mode&0o111 == 0 {
		return 0o644
	}
	return mode.Type() | 0o755
}

// CopyOut copies the tree of up to 100,000 entries at dir in the workspace to
// the host's folder dst, which it makes if need be. It replaces files, keeps
// execute bits, passes over FIFOs and sockets, and writes nothing outside dst.
// Links that point outside the tree would be traps on the host, so it copies
// all but those and then returns an [ErrDenied] that names them.
func (s *Session) CopyOut(ctx context.Context, dir, dst string) error {
	return s.onFile(ctx, "copy out", dir, func(ctx context.Context, dir string) error {
		if err := os.MkdirAll(dst, 0o755); err != nil {
			return err
		}
		host, err := workspace.Open(dst, nil)
		if err != nil {
			return err
		}
		defer host.Close()

		dirs := map[string]bool{".": true}
		var count int
		var outward []string
		err = s.driver.Walk(ctx, dir, func(f driver.File) error {
			// A remote listing comes from inside the sandbox, so it may lie.
			if !fs.ValidPath(f.Name) || f.Name == "." || !dirs[path.Dir(f.Name)] || dirs[f.Name] {
				return config.Invalid("name", "%q is not UTF-8 or has no place in the tree", f.Name)
			}
			if count++; count > driver.MaxFiles {
				return errTooManyFiles
			}
			switch f.Mode = plainMode(f.Mode); {
			case f.Mode.IsDir():
				dirs[f.Name] = true
				return host.ReplaceLinkWithDir(f.Name)
			case f.Mode.Type() == fs.ModeSymlink && !pointsInward(f):
				outward = append(outward, f.Name)
				return nil
			}
			return host.Write(ctx, []driver.File{f})
		})
		if err == nil && len(outward) > 0 {
			err = fmt.Errorf("%w: left out %d links that point outside the tree, such as %q", ErrDenied, len(outward), outward[0])
		}
		return err
	})
}

// pointsInward reports whether a link stays in its tree, whatever other such
// links it passes through. Only a leading ".." can be judged from the text.
func pointsInward(link driver.File) bool {
	rest := strings.TrimPrefix(link.Link, "./")
	for strings.HasPrefix(rest+"/", "../") {
		rest = strings.TrimPrefix(rest[2:], "/")
	}
	return !path.IsAbs(link.Link) && !strings.ContainsAny(link.Link, `\:`) &&
		!strings.Contains("/"+rest+"/", "/../") && fs.ValidPath(path.Join(path.Dir(link.Name), link.Link))
}
