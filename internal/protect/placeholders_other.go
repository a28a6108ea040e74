//go:build !unix

package protect

import (
	"errors"
	"fmt"
	"io/fs"
)

// Placeholders need a Unix host.
type Placeholders struct{}

// Hold refuses.
func (*Placeholders) Hold(string, string, bool) error {
	return fmt.Errorf("sandbox: protect and hide need a Unix host: %w", errors.ErrUnsupported)
}

// Release does nothing.
func (*Placeholders) Release() {}

func identify(fs.FileInfo) (id fileID, shared bool) { return fileID{}, false }

func isPlaceholder(fs.FileInfo) bool { return false }
