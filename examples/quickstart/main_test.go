//go:build unix

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuickstart(t *testing.T) {
	t.Setenv("SANDBOX_PROVIDER", "")
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	require.NoError(t, err)
	defer out.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = out

	main()

	printed, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	assert.Regexp(t, `greeting\nexit code 0, isolation (namespaces|landlock|process), in \S+\n$`, string(printed))
	assert.NoFileExists(t, "greeting")
}
