//go:build unix

package engine

import (
	"errors"

	"github.com/sandbox/sandbox/internal/fstree"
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
