package shell

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/driver"
)

const maxPath = 4095

// Walk implements [driver.Session]. With BusyBox's tar, opening a file's second
// hard link takes another Exec.
func (f Files) Walk(ctx context.Context, dir string, visit func(driver.File) error) error {
	s := f.open(ctx, "do_walk", dir)
	defer s.Close()
	var visitErr error
	err := readArchive(s, func(name string) (io.ReadCloser, error) { return f.Read(ctx, path.Join(dir, name)) },
		func(file driver.File) error {
			visitErr = visit(file)
			return visitErr
		})
	if visitErr != nil {
		return visitErr
	}
	return s.failure(err)
}

// readArchive visits the entries of a tar archive. It gets the content of hard
// links from open.
func readArchive(r io.Reader, open func(name string) (io.ReadCloser, error), visit func(driver.File) error) error {
	archive := tar.NewReader(r)
	for count := 0; ; count++ {
		h, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF) && count > 0: // there is always the directory itself
			return nil
		case err != nil:
			return fmt.Errorf("%w: %v", errMalformed, err) //nolint:errorlint // may be io.EOF
		case count > 2*driver.MaxFiles:
			return fmt.Errorf("%w tree: more than %d entries", driver.ErrInvalid, driver.MaxFiles)
		}
		name := strings.TrimSuffix(strings.TrimPrefix(h.Name, "./"), "/")
		if count == 0 && (name == "" || name == ".") {
			continue
		}
		if !isBelow(name) || len(h.Linkname) > maxPath {
			return fmt.Errorf("%w: it names the file %.100q", errMalformed, name)
		}
		file := driver.File{Name: name, Mode: fs.FileMode(h.Mode).Perm(), ModTime: h.ModTime}
		switch h.Typeflag {
		case tar.TypeDir:
			file.Mode |= fs.ModeDir
		case tar.TypeSymlink:
			file.Mode, file.Link = file.Mode|fs.ModeSymlink, h.Linkname
		case tar.TypeReg:
			file.Size, file.Open = h.Size, func() (io.ReadCloser, error) { return io.NopCloser(archive), nil }
		case tar.TypeLink:
			file.Size, file.Open = -1, func() (io.ReadCloser, error) { return open(name) }
		default:
			continue
		}
		if err := visit(file); err != nil {
			return err
		}
	}
}

// isBelow is like [fs.ValidPath], but takes any bytes and not the root.
func isBelow(name string) bool {
	return len(name) <= maxPath && !strings.Contains(name, "\x00") &&
		!slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return part == "" || part == "." || part == ".." })
}
