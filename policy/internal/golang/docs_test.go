package golang

import (
	"testing"

	"github.com/sandbox/sandbox/policy/internal/doctest"
)

func TestDocsListTheTables(t *testing.T) {
	const page = "../../../docs/policy.md"
	doctest.Bans(t, page, "Go", banned)
	doctest.Row(t, page, "Go: Strict allows", pure)
}
