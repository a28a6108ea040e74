//go:build cgo

package python

import (
	"testing"

	"github.com/sandbox/sandbox/policy/internal/doctest"
)

func TestDocsListTheTables(t *testing.T) {
	const page = "../../docs/policy.md"
	doctest.Bans(t, page, "Python", banned)
	doctest.Row(t, page, "Python: attributes of any object", bannedAttributes)
	doctest.Row(t, page, "Python: Strict allows", pure)
	doctest.Row(t, page, "Python: builtins that Strict refuses", impure)
}
