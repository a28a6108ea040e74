//go:build unix

package fstree

import (
	"errors"
	"syscall"
)

// Borrower is the user and group that a root host lends a folder to, where it
// cannot map the folder's owner to the sandbox's user with a mount.
const Borrower = 65533

// shared is the mode bits of a folder such as /tmp.
const shared = syscall.S_ISVTX | 0o002

// A Loan is one user's hold on a lent file or folder. Loans may overlap, also
// between processes: each holds a shared lock, and the last to end returns it.
type Loan struct{ fd int }

// Lend gives root's entries at and below path to the Borrower. It passes over
// those for which that would reach further: special files, set-id files and
// files with other names, and a shared folder such as /tmp.
func Lend(path string) (*Loan, error) {
	loan, err := Hold(path)
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(loan.fd, syscall.LOCK_SH)
	}
	var top Stat
	if err == nil {
		err = fstat(loan.fd, &top)
	}
	if err == nil && top.Uid == 0 && top.Mode&shared != shared {
		err = loan.chown(func(st *Stat) (int, int) {
			kind := st.Mode & syscall.S_IFMT
			plain := kind == syscall.S_IFREG && st.Nlink == 1 && st.Mode&(syscall.S_ISUID|syscall.S_ISGID) == 0
			if st.Uid == 0 && (plain || kind == syscall.S_IFDIR || kind == syscall.S_IFLNK) {
				return Borrower, -1
			}
			return -1, -1
		})
	}
	if err != nil {
		return nil, errors.Join(err, loan.Return())
	}
	return loan, nil
}

// Hold returns a Loan that has lent nothing, to Return what a dead host lent.
func Hold(path string) (*Loan, error) {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Loan{fd}, nil
}

// Return ends the loan. If it was the last, what the Borrower owns goes to the
// folder's owner.
func (l *Loan) Return() error {
	defer syscall.Close(l.fd)
	// Unlocking first means that of two loans that end at once, one is the last.
	_ = syscall.Flock(l.fd, syscall.LOCK_UN)
	if syscall.Flock(l.fd, syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return nil //nolint:nilerr // another loan is still running
	}
	var top Stat
	if err := fstat(l.fd, &top); err != nil {
		return err
	}
	owner, group := int(top.Uid), int(top.Gid)
	if owner == Borrower {
		owner = 0
	}
	return l.chown(func(st *Stat) (uid, gid int) {
		uid, gid = -1, -1
		if st.Uid == Borrower {
			uid = owner
		}
		if st.Gid == Borrower {
			gid = group
		}
		return uid, gid
	})
}

// chown gives each entry the ids that pick returns, where -1 keeps one. The top
// goes last, so that its owner shows whether the rest is done.
func (l *Loan) chown(pick func(*Stat) (uid, gid int)) error {
	var top Stat
	if err := fstat(l.fd, &top); err != nil {
		return err
	}
	if top.Mode&syscall.S_IFMT == syscall.S_IFDIR {
		err := Walk(l.fd, ".", Visitor{Enter: func(dir int, name string, st *Stat) error {
			if uid, gid := pick(st); name != "." && (uid >= 0 || gid >= 0) {
				if err := lchownAt(dir, name, uid, gid); !errors.Is(err, syscall.ENOENT) {
					return err
				}
			}
			return nil
		}})
		if err != nil {
			return err
		}
	}
	if uid, gid := pick(&top); uid >= 0 || gid >= 0 {
		return syscall.Fchown(l.fd, uid, gid)
	}
	return nil
}
