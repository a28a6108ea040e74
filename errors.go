package sandbox

import "github.com/sandbox/sandbox/driver"

// Errors of every backend wrap one of these, for [errors.Is]. A feature that a
// backend or platform lacks is [errors.ErrUnsupported].
var (
	// ErrInvalid means that a command or a setting is wrong. Nothing ran.
	ErrInvalid = driver.ErrInvalid
	// ErrUnavailable means that the backend could not be reached, could not
	// start a sandbox, or lost one. In the last case the command may have run.
	ErrUnavailable = driver.ErrUnavailable
	// ErrDenied means that a policy refused the command, or a service the
	// credentials. Nothing ran.
	ErrDenied = driver.ErrDenied
	// ErrClosed means that the provider or the session was closed.
	ErrClosed = driver.ErrClosed
)
