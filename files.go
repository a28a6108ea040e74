package sandbox

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
)

const maxReadFile = 64 << 20

// WriteFile creates or replaces a file, making missing parents, and sets its
// permissions to perm.
func (s *Session) WriteFile(ctx context.Context, name string, data []byte, perm fs.FileMode) error {
	return s.write(ctx, name, perm, int64(len(data)), func(context.Context) io.Reader { return bytes.NewReader(data) })
}

// WriteFrom is like WriteFile, but streams the content from r in constant
// memory. After an error the file may be incomplete.
func (s *Session) WriteFrom(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	if r == nil {
		return fileError("write", name, config.Invalid("reader", "it is nil"))
	}
	return s.write(ctx, name, perm, -1, func(ctx context.Context) io.Reader { return interruptible(ctx, r) })
}

func (s *Session) write(ctx context.Context, name string, perm fs.FileMode, size int64, content func(context.Context) io.Reader) error {
	return s.onFile(ctx, "write", name, func(ctx context.Context, name string) error {
		if name == "." {
			return config.Invalid("name", "it is the workspace itself")
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(content(ctx)), nil }
		return s.driver.Write(ctx, []driver.File{{Name: name, Mode: perm.Perm(), Size: size, Open: open}})
	})
}

// interruptible returns a reader whose Read gives up on r when ctx ends.
func interruptible(ctx context.Context, r io.Reader) io.Reader {
	buf := make([]byte, 256<<10)
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		var n int
		chunk, done := buf[:min(len(p), len(buf))], make(chan error, 1)
		go func() {
			var err error
			n, err = guarded(r.Read, chunk)
			done <- err
		}()
		select {
		case err := <-done:
			return copy(p, chunk[:n]), err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	})
}

// ReadFile returns the content of a regular file of up to 64 MiB. Use
// [Session.Open] for a larger one.
func (s *Session) ReadFile(ctx context.Context, name string) ([]byte, error) {
	r, err := s.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, maxReadFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxReadFile {
		return nil, fileError("read", name, config.Invalid("size", "over %s; stream it with Open", config.FormatSize(maxReadFile)))
	}
	return data, nil
}

// Open streams a regular file. The caller must close the reader, which fails
// once ctx ends or the session is closed.
func (s *Session) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	clean, err := cleanName(name)
	if err != nil {
		return nil, fileError("open", name, err)
	}
	ctx, leave, err := s.gate.enter(ctx)
	if err != nil {
		return nil, fileError("open", name, err)
	}
	r, err := s.driver.Read(ctx, clean)
	if err != nil {
		defer leave()
		return nil, fileError("open", name, explain(ctx, err))
	}
	f := &openFile{ctx: ctx, name: name, r: r, close: sync.OnceValue(func() error {
		defer leave()
		return r.Close()
	})}
	context.AfterFunc(ctx, func() { _ = f.close() })
	return f, nil
}

type openFile struct {
	ctx   context.Context
	name  string
	r     io.Reader
	close func() error
}

func (f *openFile) Read(p []byte) (n int, err error) {
	if err = f.ctx.Err(); err == nil {
		n, err = f.r.Read(p)
	}
	if err == nil || errors.Is(err, io.EOF) && f.ctx.Err() == nil {
		return n, err
	}
	if f.ctx.Err() != nil {
		err = whyEnded(f.ctx)
	}
	return n, fileError("read", f.name, err)
}

func (f *openFile) Close() error { return f.close() }

// ReadDir lists a directory of up to 100,000 entries, sorted by name. The
// workspace itself is ".".
func (s *Session) ReadDir(ctx context.Context, name string) (entries []fs.DirEntry, err error) {
	err = s.onFile(ctx, "list", name, func(ctx context.Context, name string) error {
		files, err := s.driver.List(ctx, name)
		if err != nil {
			return err
		}
		if len(files) > driver.MaxFiles {
			return errTooManyFiles
		}
		slices.SortFunc(files, func(a, b driver.File) int { return strings.Compare(a.Name, b.Name) })
		for _, f := range files {
			entries = append(entries, fs.FileInfoToDirEntry(fileInfo{f}))
		}
		return nil
	})
	return entries, err
}

type fileInfo struct{ file driver.File }

func (i fileInfo) Name() string       { return i.file.Name }
func (i fileInfo) Size() int64        { return i.file.Size }
func (i fileInfo) Mode() fs.FileMode  { return i.file.Mode }
func (i fileInfo) ModTime() time.Time { return i.file.ModTime }
func (i fileInfo) IsDir() bool        { return i.file.Mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }

// Remove removes a file, a link, or a directory with all that it holds.
func (s *Session) Remove(ctx context.Context, name string) error {
	return s.onFile(ctx, "remove", name, func(ctx context.Context, name string) error {
		if name == "." {
			return config.Invalid("name", "it is the workspace itself")
		}
		return s.driver.Remove(ctx, name)
	})
}

// onFile runs one file operation on a checked name.
func (s *Session) onFile(ctx context.Context, op, name string, call func(ctx context.Context, name string) error) error {
	clean, err := cleanName(name)
	if err == nil {
		err = s.gate.do(ctx, func(ctx context.Context) error { return call(ctx, clean) })
	}
	return fileError(op, name, err)
}

func fileError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := err.(*fs.PathError); ok && inner.Path == path.Clean(name) { //nolint:errorlint // only an outermost one repeats the name
		err = inner.Err
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// cleanName returns name in the form that drivers take.
func cleanName(name string) (string, error) {
	clean := path.Clean(name)
	switch {
	case name == "":
		return "", config.Invalid("name", `it is empty; the workspace is "."`)
	case len(name) > maxPath:
		return "", config.Invalid("name", "longer than %d bytes", maxPath)
	case strings.ContainsRune(name, 0):
		return "", config.Invalid("name", "holds a NUL byte")
	case !fs.ValidPath(clean):
		return "", config.Invalid("name", "it must be UTF-8, relative to the workspace and inside it")
	}
	return clean, nil
}
