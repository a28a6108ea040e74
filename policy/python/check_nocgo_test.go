//go:build !cgo

package python_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandbox/sandbox/policy"
	_ "github.com/sandbox/sandbox/policy/python"
)

func TestRefusesWithoutCgo(t *testing.T) {
	assert.ErrorContains(t, policy.Policy{}.CheckSource("python", "1"), "without cgo")
	assert.ErrorContains(t, policy.Check("python3 -c 1", policy.Standard), "without cgo")
}
