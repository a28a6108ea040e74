//go:build unix

package engine

import (
	"errors"
	"slices"

	"github.com/sandbox/sandbox/internal/fstree"
	"github.com/sandbox/sandbox/internal/hostview"
)

// loans are the writable host paths that a root host has lent to one sandbox.
type loans []*fstree.Loan

func lend(paths []string) (loans, error) {
	var all loans
	for _, path := range paths {
		loan, err := fstree.Lend(path)
		if err != nil {
			return nil, errors.Join(unavailable("let the sandbox's user write to %s: %w", path, err), all.end())
		}
		all = append(all, loan)
	}
	return all, nil
}

func (all loans) end() error {
	var errs []error
	for _, loan := range all {
		errs = append(errs, loan.Return())
	}
	return errors.Join(errs...)
}

// outermost drops the paths that lie inside another. A command could turn such a
// path into a link, and so choose what is lent next.
func outermost(paths []string) []string {
	var outer []string
	for _, path := range slices.Sorted(slices.Values(paths)) {
		if !slices.ContainsFunc(outer, func(dir string) bool { return hostview.Within(path, dir) }) {
			outer = append(outer, path)
		}
	}
	return outer
}
