//go:build !unix

package engine

func newMaker(*settings, string) (maker, error) { return nil, errNoUnix }
