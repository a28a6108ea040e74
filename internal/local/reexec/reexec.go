// Package reexec executes the running program again, in a role of package supervisor.
//
// A program may use it while its other packages are still being initialized. So it
// imports little more than os, which Go initializes early.
package reexec

// Self is a path that executes the running program on Linux, even after its file was
// replaced or removed.
const Self = "/proc/self/exe"
