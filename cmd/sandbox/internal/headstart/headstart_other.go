//go:build !linux

package headstart

// Discard does nothing, as only Linux has a head start.
func Discard() {}
