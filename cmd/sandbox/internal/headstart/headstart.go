// Package headstart lets `sandbox run` begin to open the local provider before the
// program's other packages are initialized, which takes milliseconds on one core.
// It also faults in the heap that their initializers will use. None of this depends on a setting.
//
// Go initializes next, of the packages whose imports are done, the one whose path sorts
// first. This one imports little more than os, so it comes before every package that
// could read a file or copy a secret. The fork that it makes relies on that, and a test
// guards it.
package headstart
