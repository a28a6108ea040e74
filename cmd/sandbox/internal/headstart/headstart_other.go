//go:build !(linux && (amd64 || arm64))

package headstart

// Discard does nothing, as there is no head start here.
func Discard() {}
