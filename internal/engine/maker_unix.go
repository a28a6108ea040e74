//go:build unix

package engine

func newMaker(s *settings, level string) (maker, error) { return newPortable(s, level) }
