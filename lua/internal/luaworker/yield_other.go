//go:build !linux

package luaworker

func yieldCore() {}
