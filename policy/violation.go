package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy/internal/rule"
)

// A Violation is one reason to refuse code.
type Violation struct {
	// Rule is a stable id, such as "destructive". docs/policy.md lists them.
	Rule string `json:"rule"`
	// Line and Column start at 1, and Column counts bytes.
	Line   int `json:"line"`
	Column int `json:"column"`
	// Message says what is refused and what to do instead.
	Message string `json:"message"`
}

// String returns "line:column: message (rule)".
func (v Violation) String() string {
	return fmt.Sprintf("%d:%d: %s (%s)", v.Line, v.Column, v.Message, v.Rule)
}

// An Error is a refusal. It wraps [sandbox.ErrDenied].
type Error struct {
	// Violations are in the order of the code, and each is listed once.
	Violations []Violation
}

// Error lists the violations.
func (e *Error) Error() string {
	lines := make([]string, len(e.Violations))
	for i, v := range e.Violations {
		lines[i] = v.String()
	}
	return sandbox.ErrDenied.Error() + " by policy: " + strings.Join(lines, "\n")
}

// Unwrap returns [sandbox.ErrDenied].
func (e *Error) Unwrap() error { return sandbox.ErrDenied }

func refusal(findings []rule.Finding) error {
	if len(findings) == 0 {
		return nil
	}
	list := make([]Violation, len(findings))
	for i, f := range findings {
		list[i] = Violation(f)
	}
	slices.SortFunc(list, func(a, b Violation) int {
		return cmp.Or(a.Line-b.Line, a.Column-b.Column, strings.Compare(a.Rule, b.Rule), strings.Compare(a.Message, b.Message))
	})
	return &Error{slices.Compact(list)}
}
