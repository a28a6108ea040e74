// Package symlinks reads where the links in a folder of programs lead. Every new
// provider reads hundreds, which takes a few milliseconds.
//
// A program may use it while its other packages are still being initialized. So it
// imports little more than syscall, which Go initializes early.
package symlinks

import (
	"slices"
	"sync"
)

// ahead has, by folder, a channel that delivers what ReadAhead has read there.
var ahead sync.Map

// ReadAhead reads folders in the background, each for one later call of [Targets].
func ReadAhead(dirs ...string) {
	results := make([]chan []string, len(dirs))
	for i, dir := range dirs {
		results[i] = make(chan []string, 1)
		ahead.Store(dir, results[i])
	}
	go func() {
		for i, dir := range dirs {
			results[i] <- read(dir)
		}
	}()
}

// Targets returns where the links in dir lead, in order, if that may be a program in
// another folder.
func Targets(dir string) []string {
	if result, ok := ahead.LoadAndDelete(dir); ok {
		return <-result.(chan []string)
	}
	return read(dir)
}

func read(dir string) (targets []string) {
	each(dir, func(target []byte) {
		if slices.Contains(target, '/') {
			targets = append(targets, string(target))
		}
	})
	slices.Sort(targets)
	return targets
}
