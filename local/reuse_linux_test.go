//go:build linux && (amd64 || arm64)

package local_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/census"
)

// Each of these leaves something in a network namespace after its process has ended.
var traces = map[string]func() error{
	"a connection": func() error { return roles["serve-self"]([]string{"tcp", "127.0.0.1:0"}) },
	"a datagram":   func() error { return roles["dial"]([]string{"udp", "127.0.0.1:9"}) },
	"a route that was not found": func() error {
		// The namespace has no route at all, so nothing is sent.
		if _, err := net.Dial("udp", "192.0.2.1:9"); err == nil {
			return unix.EISCONN
		}
		return nil
	},
	"a flow label": func() error {
		fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		const manager, anyone, create = 32, 255, 1
		request := struct { // an in6_flowlabel_req
			to                     [16]byte
			label                  uint32
			action, share          uint8
			flags, expires, linger uint16
			_                      uint32
		}{to: [16]byte{15: 1}, share: anyone, flags: create, linger: 30}
		return unix.SetsockoptString(fd, unix.IPPROTO_IPV6, manager, string(unsafe.Slice((*byte)(unsafe.Pointer(&request)), unsafe.Sizeof(request))))
	},
}

func init() {
	// network prints which namespace it is in, and leaves the named trace.
	roles["network"] = func(args []string) error {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
		if err != nil {
			return err
		}
		cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
		fmt.Print(cookie)
		if leave := traces[args[0]]; leave != nil && err == nil {
			return leave()
		}
		return err
	}
}

func TestReusedNetworkShowsNothingOfItsLastUser(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	// Whatever a command can read there, but for the figures of the whole machine.
	const view = `cd /proc/net; head -1 sockstat; cat dev snmp netstat tcp udp unix; cat snmp6 tcp6 udp6 ip6_flowlabel rt6_stats 2>&1; true`
	p := open(t, "namespaces")
	pristine := sh(t, p, view)
	for name := range traces {
		if name == "a flow label" && !exists("/proc/net/ip6_flowlabel") {
			continue
		}
		// The trace is left in a namespace that has been seen to be reused.
		seen, used := map[string]bool{}, ""
		for attempt := 0; used == ""; attempt++ {
			require.Less(t, attempt, 500, "no namespace is reused")
			id := probe(t, p, "network", map[bool]string{true: name, false: "none"}[attempt%8 == 7])
			require.NoError(t, id.Err(), id.Stdout)
			if attempt%8 == 7 && seen[id.Stdout] {
				used = id.Stdout
			}
			seen[id.Stdout] = true
		}
		for range 10 {
			assert.NotEqual(t, used, probe(t, p, "network", "none").Stdout, name)
			assert.Equal(t, pristine, sh(t, p, view), name)
		}
	}
}

// Each run does what it can to its sandbox, and fills the process limit as it ends.
func TestSlotShowsNothingOfItsLastUser(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	const view = `grep -E '^(Cap|NoNewPrivs|Seccomp|[UG]id)' /proc/self/status; cat /proc/self/uid_map /proc/self/cgroup /proc/sysvipc/*
		uname -n; nice; ls -A /tmp /dev/shm /dev/pts . ~; cat /proc/1/oom_score_adj; echo /proc/[0-9]*`
	const deeds = `touch /tmp/a /dev/shm/a a ~/a; ipcmk -M 4096; ipcmk -Q; hostname other; renice 5 -u "$(id -u)"; renice 6 1`
	const fill = `for n in $(seq 40); do sleep 60 >/dev/null 2>&1 & echo started; done`
	p := open(t, "namespaces", "processes=24")
	var first string
	for seen, reused := map[string]bool{}, 0; reused < 20; {
		require.Less(t, len(seen), 500, "no slot is reused")
		res := try(t, p, "exec 2>/dev/null; GORACE=atexit_sleep_ms=0 probe network none; echo; "+view+"; ("+deeds+") >/dev/null; "+fill)
		id, rest, _ := strings.Cut(res.Stdout, "\n")
		if first == "" {
			first = rest
			require.Equal(t, 23, strings.Count(first, "started"), first)
			require.Contains(t, first, "CapBnd:\t0000000000000000")
		}
		require.Equal(t, first, rest)
		if seen[id] {
			reused++
		}
		seen[id] = true
	}
}

// untilReuse runs commands until one is in a slot that another has had.
func untilReuse(t *testing.T, p sandbox.Provider) {
	for seen := map[string]bool{}; ; {
		require.Less(t, len(seen), 500, "no slot is reused")
		id := probe(t, p, "network", "none")
		require.NoError(t, id.Err())
		if seen[id.Stdout] {
			return
		}
		seen[id.Stdout] = true
	}
}

func TestRunningCommandsNeverShareASlot(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	p, seen := open(t, "namespaces"), map[string]bool{}
	untilReuse(t, p)
	for range 12 {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		t.Cleanup(func() { _, _ = r.Close(), w.Close() })
		cmd := sandbox.Shell("readlink /proc/self/ns/user; sleep 60")
		cmd.Stdout = w
		_, err = sandbox.Start(t.Context(), p, cmd)
		require.NoError(t, err)
		require.NoError(t, r.SetReadDeadline(time.Now().Add(time.Minute)))
		var namespace string
		_, err = fmt.Fscanln(r, &namespace)
		require.NoError(t, err)
		seen[namespace] = true
	}
	assert.Len(t, seen, 12)
}

func TestKilledSlotsAreReplaced(t *testing.T) {
	needLevel(t, "namespaces")
	p := open(t, "namespaces")
	untilReuse(t, p)
	template := census.Children(census.Children(os.Getpid())[0])[0]
	for _, pid := range census.Children(template) {
		_ = unix.Kill(pid, unix.SIGKILL)
	}
	time.Sleep(100 * time.Millisecond) // a spare that dies only once it is taken is an error
	untilReuse(t, p)
}

func TestNetworkIsNotReusedBesideASharedFolder(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	p, seen := open(t, "namespaces", "workspace="+publicDir(t)), map[string]bool{}
	for range 30 {
		seen[probe(t, p, "network", "none").Stdout] = true
	}
	assert.Len(t, seen, 30)
}
