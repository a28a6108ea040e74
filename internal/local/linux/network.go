//go:build linux && (amd64 || arm64)

package linux

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/egress"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/plan"
	"github.com/sandbox/sandbox/internal/local/spawn"
)

// maxListeners leaves room for the other descriptors that a sandbox hands over.
const maxListeners = plan.MaxHanded - 10

// gatewayListeners returns where a sandbox at the namespaces level listens for its
// gateway, or nil without an allow list.
func gatewayListeners(policy *egress.Policy) ([]netip.AddrPort, error) {
	if policy == nil {
		return nil, nil
	}
	listeners := policy.Listeners()
	if len(listeners) > maxListeners {
		return nil, config.Invalid("allow_hosts", "its rules need %d listeners and the limit is %d. Each rule with an address, or with a port "+
			"above 1023, takes one; a wildcard such as *.example.com:8443 serves every name on its port", len(listeners), maxListeners)
	}
	return listeners, nil
}

// gatewayFiles returns what the root needs for an allow list.
func gatewayFiles(policy *egress.Policy) []confine.File {
	if policy == nil {
		return nil
	}
	files := []confine.File{{Path: "/etc/resolv.conf", Content: "nameserver " + egress.DNSAddr().Addr().String() + "\n", Mode: 0o644}}
	for _, f := range policy.TrustFiles(confine.TrustDir) {
		files = append(files, confine.File{Path: confine.TrustDir + "/" + f.Name, Content: string(f.Data), Mode: 0o644})
	}
	return files
}

var errNoBrokerForGateway = fault.Unsupported("allow_hosts and secrets: landlock needs a seccomp listener for them, which takes " +
	"Linux 5.14 and a host that has none already, as WSL2 and some container runtimes do; use isolation=namespaces")

// openProxyGateway gives a sandbox at the landlock level its gateway, and writes the
// trust files into dir.
func (s *sandbox) openProxyGateway(dir string) error {
	// Any address would do, since every socket is connected to the gateway.
	s.openGateway(egress.Inside{TrustDir: dir, Proxy: netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 3128)})
	files := s.base.Egress.TrustFiles(dir)
	if len(files) == 0 {
		return nil
	}
	// The modes are set apart from the host's umask.
	err := errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o755))
	for _, f := range files {
		err = errors.Join(err, os.WriteFile(dir+"/"+f.Name, f.Data, 0o600), os.Chmod(dir+"/"+f.Name, 0o444))
	}
	if err != nil {
		return fault.Unavailable("write the trust files: %w", err)
	}
	return nil
}

// openGateway gives the sandbox a gateway, which ends with it.
func (s *sandbox) openGateway(inside egress.Inside) {
	s.gateway = s.base.Egress.NewGateway()
	s.gatewayEnv = s.gateway.Env(inside)
	s.onClose(func() error { s.gateway.Close(); return nil })
}

// serveListeners has the gateway serve the sockets that a sandbox at the
// namespaces level has handed over.
func (s *sandbox) serveListeners(files spawn.Handed) error {
	if len(s.base.listeners) == 0 {
		return nil
	}
	if s.slot != nil {
		names := []string{confine.FileDNS}
		for _, addr := range s.base.listeners {
			names = append(names, addr.String())
		}
		if err := s.slot.network.addListeners(files, names); err != nil {
			return err
		}
	}
	s.openGateway(egress.Inside{TrustDir: confine.TrustDir})
	dns, err := adopt(files.Take(confine.FileDNS), net.FilePacketConn)
	if err != nil {
		return err
	}
	s.gateway.ServeDNS(dns)
	for _, addr := range s.base.listeners {
		l, err := adopt(files.Take(addr.String()), net.FileListener)
		if err != nil {
			return err
		}
		s.gateway.ServeListener(l)
	}
	return nil
}

// adopt takes over a socket's descriptor.
func adopt[T any](fd int, convert func(*os.File) (T, error)) (socket T, err error) {
	if fd < 0 {
		return socket, fault.Unavailable("take over a socket: %w", spawn.ErrGone)
	}
	f := os.NewFile(uintptr(fd), "socket")
	defer f.Close()
	if socket, err = convert(f); err != nil {
		return socket, fault.Unavailable("take over a socket: %w", err)
	}
	return socket, nil
}
