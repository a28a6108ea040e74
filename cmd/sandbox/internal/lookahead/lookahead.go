// Package lookahead lets `sandbox run` look at the host's files on another core while the
// program's other packages are initialized. It is imported only for that effect.
//
// It is not a part of package headstart, which its imports would delay.
package lookahead
