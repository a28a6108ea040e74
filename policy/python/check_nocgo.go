//go:build !cgo

package python

import (
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/policy/internal/rule"
)

func (language) Check(string, policy.Level) []policy.Violation {
	return []policy.Violation{{Rule: rule.Unchecked, Line: 1, Column: 1,
		Message: "Python cannot be checked, because this program was built without cgo; build it with CGO_ENABLED=1"}}
}
