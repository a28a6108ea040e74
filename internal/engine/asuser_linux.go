//go:build linux && (amd64 || arm64)

package engine

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

var asUserLock sync.Mutex

// asUser returns a function that makes a call with id as its thread's user and
// group for files. Root cannot create files on a sandbox's own file systems,
// where it has no id.
func asUser(id int) func(func() error) error {
	return func(call func() error) error {
		// Changing the user switches core dumps off for the whole process.
		asUserLock.Lock()
		defer asUserLock.Unlock()
		if dumpable, _ := unix.PrctlRetInt(unix.PR_GET_DUMPABLE, 0, 0, 0, 0); dumpable == 1 {
			defer unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) //nolint:errcheck // cannot fail for 1
		}
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		gid, _ := unix.SetfsgidRetGid(id)
		uid, _ := unix.SetfsuidRetUid(id)
		defer func() {
			_ = unix.Setfsuid(uid)
			_ = unix.Setfsgid(gid)
		}()
		return call()
	}
}
