package driver

import "errors"

// These are the sentinels of package sandbox, which documents them. Wrap one
// in each error of its kind:
//
//	fmt.Errorf("%w: docker: no daemon at %s", driver.ErrUnavailable, host)
var (
	ErrInvalid     = errors.New("sandbox: invalid")
	ErrUnavailable = errors.New("sandbox: unavailable")
	ErrDenied      = errors.New("sandbox: denied")
	ErrClosed      = errors.New("sandbox: closed")
)
