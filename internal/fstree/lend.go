//go:build unix

package fstree

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Borrower is the user and group that a root host lends a folder to, where it
// cannot map the folder's owner to the sandbox's user with a mount.
const Borrower = 65533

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
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(loan.fd, unix.LOCK_SH)
	}
	var top unix.Stat_t
	if err == nil {
		err = unix.Fstat(loan.fd, &top)
	}
	if err == nil && top.Uid == 0 && top.Mode&(unix.S_ISVTX|unix.S_IWOTH) != unix.S_ISVTX|unix.S_IWOTH {
		err = loan.chown(func(st *unix.Stat_t) (int, int) {
			kind := st.Mode & unix.S_IFMT
			plain := kind == unix.S_IFREG && st.Nlink == 1 && st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0
			if st.Uid == 0 && (plain || kind == unix.S_IFDIR || kind == unix.S_IFLNK) {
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
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Loan{fd}, nil
}

// Return ends the loan. If it was the last, what the Borrower owns goes to the
// folder's owner.
func (l *Loan) Return() error {
	defer unix.Close(l.fd)
	// Unlocking first means that of two loans that end at once, one is the last.
	_ = unix.Flock(l.fd, unix.LOCK_UN)
	if unix.Flock(l.fd, unix.LOCK_EX|unix.LOCK_NB) != nil {
		return nil //nolint:nilerr // another loan is still running
	}
	var top unix.Stat_t
	if err := unix.Fstat(l.fd, &top); err != nil {
		return err
	}
	owner, group := int(top.Uid), int(top.Gid)
	if owner == Borrower {
		owner = 0
	}
	return l.chown(func(st *unix.Stat_t) (uid, gid int) {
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
func (l *Loan) chown(pick func(*unix.Stat_t) (uid, gid int)) error {
	var top unix.Stat_t
	if err := unix.Fstat(l.fd, &top); err != nil {
		return err
	}
	if top.Mode&unix.S_IFMT == unix.S_IFDIR {
		err := Walk(l.fd, ".", Visitor{Enter: func(dir int, name string, st *unix.Stat_t) error {
			if uid, gid := pick(st); name != "." && (uid >= 0 || gid >= 0) {
				if err := unix.Fchownat(dir, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW); !errors.Is(err, unix.ENOENT) {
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
		return unix.Fchown(l.fd, uid, gid)
	}
	return nil
}
