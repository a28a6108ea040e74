//go:build race

package lua

// instrumentation is how many times more memory the race detector makes a
// worker take.
const instrumentation = 8
