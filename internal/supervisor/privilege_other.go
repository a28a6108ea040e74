//go:build unix && !linux

package supervisor

// shedPrivilege has nothing to do where files carry no capabilities.
func shedPrivilege() bool { return true }
