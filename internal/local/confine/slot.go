//go:build linux && (amd64 || arm64)

package confine

import (
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/plan"
)

// SocketTable is the one of NetworkTables that begins with the count of sockets.
const SocketTable = "sockstat"

// NetworkTables are the files of /proc/net that show what a command can change in
// a network namespace.
var NetworkTables = []string{SocketTable, "dev", "snmp", "netstat", "snmp6", "rt6_stats", "ip6_flowlabel"}

// Slot returns the plan of a child of the template that does the part of a sandbox's
// set-up which can serve again, and then forks one sandbox at a time. It hands the host
// the tables of its network namespace, and the listeners.
func Slot(root *Root, listeners []netip.AddrPort, ipv6 bool) *plan.Plan {
	p := plan.New(reusableNamespaces | unix.CLONE_NEWNET)
	Namespaces{Root: root, Listeners: listeners}.setUpReusable(p)
	p.Step("let the host see whether a sandbox has used the network")
	for _, table := range NetworkTables {
		if ipv6 || !strings.Contains(table, "6") {
			p.Hand(table, p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, "/proc/self/net/"+table, unix.O_RDONLY|unix.O_CLOEXEC))
		}
	}
	// The slot keeps the capabilities that it has. A sandbox drops them after its mounts.
	p.Step(stepPrivileges)
	dropBounds(p, NoCapability)
	p.Step(stepServe)
	p.Ready()
	p.Serve(plan.InTurn)
	return p
}
