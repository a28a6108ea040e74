//go:build linux && (amd64 || arm64)

package linux

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/internal/local/broker"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/level"
	"github.com/sandbox/sandbox/internal/local/limits"
	"github.com/sandbox/sandbox/internal/local/seccomp"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

// watchesMemory reports whether it is the watchdog that holds a memory limit.
func (b *base) watchesMemory() bool { return b.Limits.Memory != unlimited && b.cgroups == nil }

// seccompPolicy returns the part of the policy that both confined levels have.
func (b *base) seccompPolicy() seccomp.Policy {
	p := seccomp.Policy{
		Broker: b.canBroker, CountMemory: b.watchesMemory(),
		NoSetID: len(b.Writable()) > 0 && !b.SetID, FakeRoot: b.Image != nil && b.Image.UID == 0,
	}
	if b.Limits.FileSize != unlimited {
		p.LargestFile = uint32(min(b.Limits.FileSize, math.MaxUint32))
	}
	return p
}

// usePolicy makes p the policy of every sandbox.
func (b *base) usePolicy(p seccomp.Policy) {
	b.policy = p
	b.filter = confine.Filter{Listener: p.Broker, WaitKillable: kernelAtLeast(5, 19)}
	if b.name == level.Namespaces {
		b.templateFilter.Code, b.filter.Code = p.Split()
	} else {
		b.filter.Code = p.Filter()
	}
}

// startBroker answers the calls that the sandbox's filter passes to the host.
func (s *sandbox) startBroker(files spawn.Handed) error {
	listener := files.Take(confine.FileListener)
	if listener < 0 {
		return nil
	}
	policy, user := s.base.policy, broker.User{ID: s.uid, As: s.asUser()}
	if s.uid < 0 {
		user.ID = os.Geteuid()
	}
	handlers := broker.Handlers{}
	broker.LargeMemfds{User: user}.Handle(handlers)
	modes := broker.Modes{User: user, NoSetID: policy.NoSetID}
	if policy.OnlyOwnModes {
		modes.Within = s.written
	}
	modes.Handle(handlers)
	if policy.CountMemory {
		memfds := &broker.Memfds{User: user, Max: int(min(s.base.Limits.OpenFiles, 4096)), Creator: s.processOf}
		memfds.Handle(handlers)
		s.objects = append(s.objects, memfds.Objects)
		s.onClose(memfds.Close)
	}
	if policy.SharesHost {
		broker.Processes{Proc: s.proc, Top: s.top}.Handle(handlers)
		segments := &broker.Segments{User: user, Limit: s.base.Limits.Memory, Creator: s.processOf}
		segments.Handle(handlers)
		s.objects = append(s.objects, segments.Objects)
		s.onClose(segments.Close)
	}
	if policy.Gateway {
		sockets := &broker.Sockets{Serve: func(c net.Conn) { s.gateway.ServeProxy(c) }}
		sockets.Handle(handlers)
		s.onClose(sockets.Close)
	}
	b, err := broker.Serve(listener, handlers)
	if err != nil {
		return fault.Unavailable("listen to the seccomp filter: %w", err)
	}
	s.onClose(b.Close)
	return nil
}

// processOf returns the process of a thread that the host numbers, as the sandbox's
// /proc numbers it, or 0.
func (s *sandbox) processOf(thread int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	key := "\nTgid:"
	if s.base.name == level.Namespaces {
		key = "\nNStgid:" // which has the innermost id last
	}
	_, rest, _ := strings.Cut(string(status), key)
	ids, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(ids[strings.LastIndexByte(ids, '\t')+1:])
	return pid
}

// watchSystemV counts the objects in the tables that the sandbox has opened, each
// of which shows the IPC namespace of whoever opened it.
func (s *sandbox) watchSystemV(files spawn.Handed) {
	for _, kind := range confine.SystemVTables {
		fd := files.Take(kind)
		if fd < 0 {
			continue
		}
		s.onClose(descriptor(fd).Close)
		s.objects = append(s.objects, func() ([]limits.Object, error) {
			table, err := io.ReadAll(io.NewSectionReader(descriptor(fd), 0, math.MaxInt64))
			return limits.ParseSystemV(kind, string(table)), err
		})
	}
}

// allObjects returns the memory of the sandbox that belongs to no process.
func (s *sandbox) allObjects() (all []limits.Object, err error) {
	for _, list := range s.objects {
		objects, listErr := list()
		all, err = slices.Concat(all, objects), errors.Join(err, listErr)
	}
	return all, err
}
