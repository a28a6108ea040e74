//go:build linux

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox/internal/testenv"
)

func TestVerdicts(t *testing.T) {
	testenv.Program(t, "examples", "cc")
	j, err := newJudge()
	require.NoError(t, err)
	defer j.close()
	for name, want := range map[string]string{
		"correct.c":  "accepted",
		"crash.c":    "runtime error on case 1",
		"greedy.c":   "memory limit exceeded on case 3",
		"overflow.c": "wrong answer on case 3",
		"slow.c":     "time limit exceeded on case 3",
		"typo.c":     "compile error",
	} {
		source, err := submissions.ReadFile("submissions/" + name)
		require.NoError(t, err)
		verdict, err := j.grade(t.Context(), source)
		require.NoError(t, err)
		assert.Equal(t, want, verdict, name)
	}
}
