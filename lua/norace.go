//go:build !race

package lua

const instrumentation = 1
