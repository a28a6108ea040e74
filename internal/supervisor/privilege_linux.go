package supervisor

import "golang.org/x/sys/unix"

// shedPrivilege gives up this thread's capabilities, unless it is root's. Any
// user can start a binary that has file capabilities in one of the roles.
func shedPrivilege() bool {
	var none [2]unix.CapUserData
	return unix.Getuid() == 0 || unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]) == nil
}
