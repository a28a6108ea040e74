package hostview

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// linkedInstall makes a folder of programs with a link to another, and returns both.
func linkedInstall(t *testing.T) (onPath, linked string) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	onPath, linked = root+"/tools/bin", root+"/node/bin"
	require.NoError(t, os.MkdirAll(onPath, 0o755))
	require.NoError(t, os.MkdirAll(linked, 0o755))
	require.NoError(t, os.WriteFile(linked+"/node", nil, 0o755))
	require.NoError(t, os.Symlink(linked+"/node", onPath+"/node"))
	return onPath, linked
}

// lookAheadAndWait is LookAhead, which then has seen all that it will.
func lookAheadAndWait(searchPath string) {
	LookAhead(searchPath)
	newView(surveyedAhead.Load(), searchPath, false, nil)
}

func TestWhatIsLookedAtAheadServesOneView(t *testing.T) {
	onPath, linked := linkedInstall(t)
	lookAheadAndWait(onPath)
	require.NoError(t, os.Remove(onPath+"/node"))
	assert.Contains(t, New(onPath, false, nil).Tools, linked)
	assert.NotContains(t, New(onPath, false, nil).Tools, linked)
}

func TestLookingAheadChangesNoView(t *testing.T) {
	onPath, _ := linkedInstall(t)
	for _, searchPath := range []string{onPath, os.Getenv("PATH"), ""} {
		for _, network := range []bool{false, true} {
			want := New(searchPath, network, nil)
			LookAhead(onPath)
			assert.Equal(t, want, New(searchPath, network, nil))
		}
	}
}

func TestLinksInAWritableFolderAreNotTrustedAfterLookingAhead(t *testing.T) {
	onPath, _ := linkedInstall(t)
	lookAheadAndWait(onPath)
	assert.Equal(t, []string{onPath}, New(onPath, false, []string{filepath.Dir(onPath)}).Tools)
}
