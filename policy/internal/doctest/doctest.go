// Package doctest keeps the lists in docs/policy.md equal to the tables.
package doctest

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// Row checks that the page's table row with this label lists the keys of table.
// With POLICY_DOCS=update it rewrites the row.
func Row[V any](t *testing.T, page, label string, table map[string]V) {
	t.Helper()
	data, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	want := "| " + label + " | `" + strings.Join(slices.Sorted(maps.Keys(table)), " ") + "` |"
	row := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(label) + ` \|[^\r\n]*`)
	switch got := row.Find(data); {
	case string(got) == want:
	case got != nil && os.Getenv("POLICY_DOCS") == "update":
		if err := os.WriteFile(page, row.ReplaceAllLiteral(data, []byte(want)), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf("%s needs this row; POLICY_DOCS=update go test -p 1 ./policy/... rewrites it:\n%s", page, want)
	}
}

// Bans checks one row for each rule in a table.
func Bans(t *testing.T, page, language string, table map[string]rule.Ban) {
	t.Helper()
	byRule := map[string]map[string]bool{}
	for name, ban := range table {
		if byRule[ban.Rule] == nil {
			byRule[ban.Rule] = map[string]bool{}
		}
		byRule[ban.Rule][name] = true
	}
	for id, names := range byRule {
		Row(t, page, language+": "+id, names)
	}
}
