// Package headstart lets `sandbox run` begin to open the local provider before the
// program's other packages are initialized, which takes milliseconds on one core.
// It also asks for huge pages, to spare them page faults. None of this depends on a setting.
//
// Go initializes next, of the packages whose imports are done, the one whose path sorts
// first. This one imports little more than os, so it comes before every package that
// could read a file or copy a secret. The fork that it makes relies on that, and a test
// guards it.
package headstart

import "os"

// IsRun reports whether the program was started as `sandbox run`.
func IsRun() bool { return len(os.Args) > 1 && os.Args[1] == "run" }
