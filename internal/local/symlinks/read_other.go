//go:build !linux

package symlinks

// each finds nothing, as only Linux has levels that hide the host's files.
func each(string, func(target []byte)) {}
