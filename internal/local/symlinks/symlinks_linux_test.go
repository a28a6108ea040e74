package symlinks

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTargetsAreThoseInOtherFolders(t *testing.T) {
	dir := t.TempDir()
	var want []string
	for i := range 600 { // more than one read returns
		want = append(want, fmt.Sprintf("/opt/%03d/bin/tool", i))
		require.NoError(t, os.Symlink(want[i], fmt.Sprint(dir, "/", i)))
	}
	require.NoError(t, os.Symlink("neighbor", dir+"/alias"))
	require.NoError(t, os.Symlink("/opt/man/tool.1.gz", dir+"/tool.1.gz"))
	require.NoError(t, os.WriteFile(dir+"/file", nil, 0o644))
	assert.Equal(t, want, Targets(dir))
	assert.Empty(t, Targets(dir+"/missing"))
}

func TestWhatIsReadAheadServesOnce(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("/a/tool", dir+"/a"))
	ReadAhead(dir)
	assert.Equal(t, []string{"/a/tool"}, Targets(dir))
	require.NoError(t, os.Symlink("/b/tool", dir+"/b"))
	assert.Equal(t, []string{"/a/tool", "/b/tool"}, Targets(dir))
}
