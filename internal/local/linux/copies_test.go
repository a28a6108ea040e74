//go:build linux && (amd64 || arm64)

package linux

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/local/confine"
)

func bindOf(t *testing.T, content string, mode os.FileMode) confine.Bind {
	b := confine.Bind{Source: t.TempDir() + "/file", Target: "/etc/file"}
	require.NoError(t, os.WriteFile(b.Source, []byte(content), 0o600))
	require.NoError(t, os.Chmod(b.Source, mode))
	require.NoError(t, unix.Stat(b.Source, &b.Stat))
	return b
}

func TestOnlySmallPublicFilesAreCopied(t *testing.T) {
	file, ok := copyOf(bindOf(t, "text", 0o664))
	assert.True(t, ok)
	assert.Equal(t, confine.File{Path: "/etc/file", Content: "text", Mode: 0o644}, file)

	edited := bindOf(t, "text", 0o644)
	require.NoError(t, os.WriteFile(edited.Source, []byte("longer text"), 0o644))
	for name, b := range map[string]confine.Bind{
		"private": bindOf(t, "text", 0o640),
		"large":   bindOf(t, strings.Repeat("x", largestCopy+1), 0o644),
		"edited":  edited,
	} {
		_, ok := copyOf(b)
		assert.False(t, ok, name)
	}
}

func TestCopyIsOutdatedByAnEdit(t *testing.T) {
	b := bindOf(t, "text", 0o644)
	assert.False(t, isOutdated(b))
	require.NoError(t, os.WriteFile(b.Source, []byte("longer text"), 0o644))
	assert.True(t, isOutdated(b))
}

func TestResolverFileIsRecognizedBehindALink(t *testing.T) {
	b, link := bindOf(t, "text", 0o644), t.TempDir()+"/resolv.conf"
	require.NoError(t, os.Symlink(b.Source, link))
	assert.True(t, anyLeadsTo([]string{link + ".missing", link}, b))
	assert.False(t, anyLeadsTo([]string{link}, bindOf(t, "text", 0o644)))
}
