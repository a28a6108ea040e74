//go:build !(linux && (amd64 || arm64))

package headstart

// Discard does nothing, as only Linux has a head start.
func Discard() {}
