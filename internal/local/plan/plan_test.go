//go:build linux && (amd64 || arm64)

package plan

import (
	"encoding/binary"
	"os"
	"os/exec"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func example() []byte {
	p := New(unix.CLONE_NEWUSER)
	p.Call(unix.SYS_CLOSE, p.Get(unix.SYS_OPENAT, unix.AT_FDCWD, "/"))
	p.Reap(0)
	p.Exec([]string{"/bin/true"}, []string{"true"}, nil)
	encoded, _ := p.Encode()
	return encoded
}

func TestValid(t *testing.T) {
	require.True(t, Valid(example()))
	assert.False(t, Valid(example()[:len(example())-8]))
	for name, change := range map[string][2]uint64{
		"too many instructions":    {headCount, 1 << 61},
		"sharing the server's VM":  {headClone, unix.CLONE_VM},
		"an unknown op":            {headWords + inCode, opEnd},
		"a result past the slots":  {headWords + inResult, slotCount},
		"a pointer past the data":  {headWords + inArgs + 1, 1 << 20},
		"an argument past a slots": {headWords + inWords + inArgs, slotCount},
	} {
		b := example()
		binary.NativeEndian.PutUint64(b[8*change[0]:], change[1])
		assert.False(t, Valid(b), name)
	}
}

func TestClosedSlotsAreReusedAndAnOverflowIsAnError(t *testing.T) {
	p := New(0)
	for range 2 * slotCount {
		p.Close(p.Get(unix.SYS_DUP, 0))
	}
	encoded, err := p.Encode()
	require.NoError(t, err)
	assert.True(t, Valid(encoded))

	for range slotCount {
		p.Get(unix.SYS_DUP, 0)
	}
	_, err = p.Encode()
	assert.ErrorIs(t, err, ErrTooLarge)
}

// FuzzValid checks that a plan which passes has only arguments that the machine
// can load. It never runs one.
func FuzzValid(f *testing.F) {
	m, err := NewMachine()
	require.NoError(f, err)
	f.Add(example())
	f.Fuzz(func(t *testing.T, b []byte) {
		if !Valid(b) {
			return
		}
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&m.words)), MaxSize), b)
		end := uintptr(unsafe.Pointer(&m.words)) + uintptr(len(b))
		for n := range m.words[headCount] {
			in := headWords + n*inWords
			m.load(in)
			for i, arg := range m.args {
				if kind(m.words[in+inKinds]>>(2*i)&3) == pointer {
					require.True(t, m.data() <= arg && arg < end)
				}
			}
		}
	})
}

func FuzzParseReport(f *testing.F) {
	for _, r := range []Report{{Kind: Ready, PID: 2, Parent: 1}, {Kind: Ready, PID: -1}, {Kind: Exited, Status: 9}, {Kind: Failed, Index: 1 << 40, Errno: 2}} {
		f.Add(unsafe.Slice((*byte)(unsafe.Pointer(&r)), ReportSize))
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		r, err := ParseReport(packet)
		if err != nil {
			return
		}
		require.Equal(t, packet, unsafe.Slice((*byte)(unsafe.Pointer(&r)), ReportSize))
		require.Equal(t, CloneStep, New(0).StepOf(r))
		require.True(t, r.Kind != Ready || r.PID > 0 && r.Parent >= 0)
	})
}

// The linker refuses a chain of nosplit functions that is too deep, and frames
// are largest in a build for a debugger.
func TestLinksWithoutOptimization(t *testing.T) {
	if os.Getenv("SANDBOX_TEST_REQUIRE") != "all" {
		t.Skip("this build is slow, so it needs SANDBOX_TEST_REQUIRE=all")
	}
	for _, arch := range []string{"amd64", "arm64"} {
		build := exec.Command("go", "build", "-gcflags=github.com/sandbox/sandbox/...=-N -l", "-o", os.DevNull, "../../../examples/quickstart")
		build.Env = append(os.Environ(), "GOARCH="+arch, "CGO_ENABLED=0", "GOFLAGS=")
		out, err := build.CombinedOutput()
		assert.NoError(t, err, "%s: %.2000s", arch, out)
	}
}
