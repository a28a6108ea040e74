package lua

import (
	"testing"

	"github.com/sandbox/sandbox/policy/internal/doctest"
)

func TestDocsListTheTables(t *testing.T) {
	const page = "../../../docs/policy.md"
	doctest.Bans(t, page, "Lua", banned)
	doctest.Row(t, page, "Lua: Strict also refuses", impure)
	doctest.Row(t, page, "Lua: except for", pure)
}
