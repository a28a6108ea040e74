// Package testenv decides what a test does when the machine lacks what it needs.
package testenv

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode"
)

// Missing skips the test with the reason given, or fails it if
// $SANDBOX_TEST_REQUIRE is "all" or lists backend, which may be several names.
func Missing(t testing.TB, backend, format string, args ...any) {
	t.Helper()
	required := strings.FieldsFunc(strings.ToLower(os.Getenv("SANDBOX_TEST_REQUIRE")), func(r rune) bool { return !unicode.IsLetter(r) })
	if slices.ContainsFunc(strings.Fields("all "+backend), func(name string) bool { return slices.Contains(required, name) }) {
		t.Fatalf("required by SANDBOX_TEST_REQUIRE: "+format, args...)
	}
	t.Skipf(format, args...)
}

// Program returns the path of a program that backend's tests need, or calls
// Missing.
func Program(t testing.TB, backend, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, backend, "%s is not installed", name)
	}
	return path
}
