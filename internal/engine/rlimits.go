//go:build unix

package engine

import (
	"time"

	"golang.org/x/sys/unix"
)

type rlimit struct {
	name       string // the key in a Config
	resource   int
	soft, hard uint64
}

// rlimits returns the limits for a command's first process, but for the number
// of processes, which depends on the level.
func (s *settings) rlimits() ([]rlimit, error) {
	wanted := []struct {
		name       string
		resource   int
		soft, hard int64
		given      bool
	}{
		{"cpu", unix.RLIMIT_CPU, wholeSeconds(s.CPU), wholeSeconds(s.CPUHard), s.given.CPU != 0},
		{"file_size", unix.RLIMIT_FSIZE, s.FileSize, s.FileSize, s.given.FileSize != 0},
		{"open_files", unix.RLIMIT_NOFILE, s.OpenFiles, s.OpenFiles, s.given.OpenFiles != 0},
		{"core_size", unix.RLIMIT_CORE, s.CoreSize, s.CoreSize, s.given.CoreSize != 0},
		{"address_space", unix.RLIMIT_AS, s.AddressSpace, s.AddressSpace, s.given.AddressSpace != 0},
	}
	var limits []rlimit
	for _, w := range wanted {
		limit := capped(w.name, w.resource, w.soft, w.hard)
		if w.given && w.soft != unlimited && limit.soft < uint64(w.soft) {
			return nil, unsupported("%s: %d is over this process's own hard limit, %d; lower it, or raise that with ulimit -H", w.name, w.soft, limit.hard)
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

// capped keeps a limit within the host's own, which only privilege could raise.
func capped(name string, resource int, soft, hard int64) rlimit {
	var host unix.Rlimit
	ceiling := uint64(unix.RLIM_INFINITY)
	if unix.Getrlimit(resource, &host) == nil {
		ceiling = uint64(host.Max) //nolint:unconvert // signed on FreeBSD
	}
	within := func(n int64) uint64 {
		if n == unlimited {
			return ceiling
		}
		return min(uint64(n), ceiling)
	}
	return rlimit{name, resource, within(soft), within(hard)}
}

func wholeSeconds(d time.Duration) int64 {
	if d == unlimited {
		return unlimited
	}
	return int64((d-1)/time.Second) + 1
}
