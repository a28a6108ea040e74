//go:build linux && (amd64 || arm64)

package local_test

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
)

// tree returns the mode and the content or target of each entry below dir.
func tree(t testing.TB, dir string) map[string]string {
	t.Helper()
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			content = read(t, path)
		}
		entries[path[len(dir):]] = info.Mode().String() + " " + content
		return nil
	}))
	return entries
}

func checkout(t testing.TB) string {
	t.Helper()
	dir := publicDir(t)
	for _, name := range []string{".git/hooks/pre-push", ".git/config", "scripts/hook", "real/rc", "a/b/deep.txt", ".env", "keys/a.pem", "secrets/token"} {
		write(t, dir+"/"+name, "kept "+name, 0o644)
	}
	require.NoError(t, os.Symlink("../../scripts/hook", dir+"/.git/hooks/pre-commit"))
	require.NoError(t, os.Symlink("real/rc", dir+"/.rc"))
	require.NoError(t, os.Symlink("nowhere", dir+"/dangling"))
	require.NoError(t, os.Link(dir+"/.git/config", dir+"/config-alias"))
	require.NoError(t, os.Link(dir+"/.env", dir+"/env-alias"))
	return dir
}

const guards = "protect=.git/hooks,.git/config,.rc,dangling,a/*/*.txt,.vscode/tasks.json,.envrc&hide=.env,*.pem,secrets/"

// Each attempt must work without the guards, so it is they that stop it.
func TestProtectAndHideHoldByEveryRoute(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	changes := map[string]string{
		"write":                    "echo x > .git/config",
		"create inside":            "echo x > .git/hooks/new",
		"the host's path":          `echo x > "$1/.git/hooks/new"`,
		"remove":                   "rm .git/config",
		"replace":                  "cp .rc /tmp/x && mv /tmp/x .git/config",
		"chmod":                    "chmod 777 .git/hooks",
		"a renamed parent":         "mv .git g && cp -r g .git",
		"a renamed grandparent":    `mv "$1/a" "$1/z"`,
		"a new link":               "ln -s .git/config /tmp/l && echo x > /tmp/l; echo x > $(readlink /tmp/l)",
		"a new hard link":          "ln .git/hooks/pre-push h && echo x > h",
		"an old hard link":         "echo x > config-alias",
		"a hook's target":          "echo x > scripts/hook",
		"a protected link":         "ln -sfn /tmp .rc",
		"a protected link's file":  "echo x > real/rc",
		"a dangling link's target": "echo x > nowhere",
		"a pattern":                "echo x > a/b/deep.txt",
		"a missing file":           "echo x > .envrc",
		"a missing file, by force": "rm -rf .envrc && echo x > .envrc",
		"a missing folder":         "mkdir -p .vscode && echo x > .vscode/tasks.json",
		"its parent, by force":     "mkdir /tmp/v && echo x > /tmp/v/tasks.json && rm -rf .vscode && mv /tmp/v .vscode",
		"a hidden file":            "echo x > .env",
		"through /proc":            "echo x > /proc/self/root/workspace/.git/config",
	}
	reads := map[string]string{
		"a file":          "cat .env",
		"the host's path": `cat "$1/.env"`,
		"a hard link":     "cat env-alias",
		"a pattern":       "cat keys/a.pem",
		"a folder":        "cat secrets/token",
		"after a chmod":   "chmod -R u+rwx secrets; cat secrets/token",
		"after a rename":  "mv keys k; cat k/a.pem",
		"a search":        `grep -rhs "kept secrets" /workspace /dev/.sandbox "$1"`,
	}
	dir := checkout(t)
	before := tree(t, dir)
	p := open(t, "namespaces", "workspace="+dir, guards)
	for kind, attempts := range map[string]map[string]string{"change": changes, "read": reads} {
		for name, script := range attempts {
			control := checkout(t)
			unguarded := open(t, "namespaces", "workspace="+control)
			res := try(t, unguarded, script, control)
			require.NoError(t, unguarded.Close())
			if kind == "change" {
				assert.NotEqual(t, before, tree(t, control), "the control for %s", name)
			} else {
				assert.Contains(t, res.Stdout, "kept", "the control for %s", name)
			}
			assert.NotContains(t, try(t, p, script, dir).Stdout, "kept", name)
			require.Equal(t, before, tree(t, dir), name)
		}
	}
	assert.Equal(t, "kept .git/config", sh(t, p, "cat .git/config && echo x > .git/index && mv .git/index a/b/moved && rm a/b/moved"))
	assert.Contains(t, try(t, p, "echo x > .git/config").Hint, ".git/config is protected")
	assert.Contains(t, try(t, p, "cat .env").Hint, ".env is hidden")

	s := session(t, p)
	require.Error(t, s.WriteFile(t.Context(), ".git/hooks/new", nil, 0o755))
	require.Error(t, s.WriteFile(t.Context(), ".env", nil, 0o644))
	sh(t, s, "ln -s .git way")
	for _, name := range []string{".git/config", "way/config", ".git", ".rc", ".env", ".envrc", "secrets"} {
		require.Error(t, s.Remove(t.Context(), name), name)
	}
	require.NoError(t, s.Remove(t.Context(), "way"))
	_, err := s.ReadFile(t.Context(), ".env")
	require.ErrorIs(t, err, fs.ErrPermission)
	out := t.TempDir()
	require.NoError(t, s.CopyOut(t.Context(), ".", out))
	assert.NoFileExists(t, out+"/.env")
	assert.FileExists(t, out+"/.git/config")
	require.NoError(t, s.Close())
	assert.Equal(t, before, tree(t, dir))
}

func TestPatternForAWholeFolderStopsNewEntries(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir := checkout(t)
	before := tree(t, dir)
	for setting, script := range map[string]string{
		"protect=.git/hooks/*":    "touch .git/hooks/new",
		"protect=.git/hooks/**/*": "touch .git/hooks/new",
		"protect=.vscode/*":       "mkdir -p .vscode && touch .vscode/tasks.json",
		"protect=*/hooks/*":       "touch .git/hooks/new",
		"protect=./*":             "touch new",
		"protect=*":               "touch new",
		"hide=secrets/*":          "touch secrets/new",
		"hide=./*":                "touch new",
	} {
		p := open(t, "namespaces", "workspace="+dir, setting)
		assert.False(t, try(t, p, script).Success(), setting)
		require.NoError(t, p.Close())
		assert.Equal(t, before, tree(t, dir), setting)
	}
	sh(t, open(t, "namespaces", "workspace="+dir, "protect=a/*/*,.git/*/*"), "touch a/new && echo x > .git/config")
}

func TestNameAfterAWildcardIsGuardedInEachFolder(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir := checkout(t)
	require.NoError(t, os.Mkdir(dir+"/a/closed", 0o555))
	before := tree(t, dir)
	for setting, script := range map[string]string{
		"protect=a/*/.envrc":       "echo x > a/b/.envrc",
		"protect=a/c*/.envrc":      "trap 'chmod u-w a/closed' EXIT; chmod u+w a/closed && echo x > a/closed/.envrc",
		"protect=a/*/.git/hooks/*": "mkdir -p a/b/.git/hooks && touch a/b/.git/hooks/new",
		"hide=*/.env":              "rm -rf keys/.env; echo x > keys/.env",
	} {
		p := open(t, "namespaces", "workspace="+dir, setting)
		assert.False(t, try(t, p, script).Success(), setting)
		sh(t, p, "touch a/b/other config-alias && rm a/b/other")
		require.NoError(t, p.Close())
		assert.Equal(t, before, tree(t, dir), setting)
	}

	for i := range 2001 {
		require.NoError(t, os.Mkdir(dir+"/keys/"+strconv.Itoa(i), 0o755))
	}
	_, err := sandbox.Open("local?isolation=namespaces&protect=keys/*/.envrc&workspace=" + dir)
	require.ErrorContains(t, err, "more than 2000 paths")
	sh(t, open(t, "namespaces", "workspace="+dir, "protect=keys/*/*.key"), "true")
}

func TestReadOnlyMountInTheWorkspaceProtects(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	for _, target := range []string{"", ":/workspace/.git/hooks", ":/elsewhere"} {
		dir := checkout(t)
		before := tree(t, dir)
		p := open(t, "namespaces", "workspace="+dir, "mounts="+dir+"/.git/hooks"+target+":ro")
		try(t, p, `echo x > .git/hooks/new; echo x > "$1/.git/hooks/new"; mv .git g && cp -r g .git`, dir)
		assert.Equal(t, before, tree(t, dir), target)
	}
	dir := checkout(t)
	p := open(t, "namespaces", "workspace="+dir, "mounts="+dir+"/a,"+dir+"/a/b:rw")
	assert.False(t, try(t, p, "touch a/new").Success())
	sh(t, p, `touch a/b/new "$1/a/b/other"`, dir)
}

func TestMountWithAMissingTargetLeavesNothing(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir, data := publicDir(t), publicDir(t)
	write(t, data+"/f", "data", 0o644)
	p := open(t, "namespaces", "workspace="+dir, "mounts="+data+":/workspace/in/data,"+data+"/f:/workspace/file")
	var runs sync.WaitGroup
	for range 8 {
		runs.Go(func() {
			for range 5 {
				assert.Equal(t, "datadatadata", sh(t, p, `cat in/data/f file "$1/file"`, dir))
			}
		})
	}
	runs.Wait()
	assert.Len(t, tree(t, dir), 1)
	sh(t, p, "touch in/made")
	assert.Equal(t, []string{"", "/in", "/in/made"}, slices.Sorted(maps.Keys(tree(t, dir))))
	assert.Equal(t, "drwxr-xr-x ", tree(t, dir)["/in"])
	assertOwnedByCaller(t, dir)
}

func TestKilledHostLeavesNoPlaceholder(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir := publicDir(t)
	require.NoError(t, os.Mkdir(dir+"/app", 0o755))
	before := tree(t, dir)
	host := startHost(t, "isolation=namespaces&protect=.vscode/tasks.json,ap*/.git/hooks/*&hide=.env&workspace="+dir+"&mounts="+os.DevNull+":/workspace/a/null", "echo ready; sleep 60")
	require.DirExists(t, dir+"/.env")
	require.DirExists(t, dir+"/app/.git/hooks")
	require.NoError(t, host.Process.Kill())
	assert.Eventually(t, func() bool {
		left, _ := filepath.Glob(dir + "/*")
		inside, _ := filepath.Glob(dir + "/app/*")
		return len(left) == 1 && len(inside) == 0
	}, time.Minute, 10*time.Millisecond)
	assert.Equal(t, before, tree(t, dir))
}

func TestGuardsFollowTheHostsChanges(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir := checkout(t)
	s := session(t, open(t, "namespaces", "workspace="+dir, guards))
	replace := func(name string) {
		require.NoError(t, os.Rename(write(t, dir+"/new", "replaced", 0o666), dir+"/"+name))
	}
	replace(".git/config") // as an editor or git does, which takes the mount away
	replace(".env")
	assert.Equal(t, "replaced", try(t, s, "echo x > .git/config; cat .git/config .env").Stdout)

	write(t, dir+"/later.pem", "secret", 0o644)
	assert.Eventually(t, func() bool { return try(t, s, "cat later.pem").Stdout == "" }, time.Minute, 10*time.Millisecond)

	// The second replacement comes while no command is about to start.
	wait := started(t, s, "echo; until test -e go; do sleep 0.01; done; while test -w .git/config; do sleep 0.01; done")
	replace(".git/config")
	write(t, dir+"/go", "", 0o644)
	res, err := wait()
	require.NoError(t, err)
	assert.True(t, res.Success())
}

func TestFolderThatCannotBeSearchedIsGuardedWhole(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir := checkout(t)
	require.NoError(t, os.Chmod(dir+"/keys", 0))
	defer os.Chmod(dir+"/keys", 0o755) //nolint:errcheck // the removal reports it
	assert.Empty(t, try(t, open(t, "namespaces", "workspace="+dir, "hide=*.pem"), "chmod 755 keys; cat keys/a.pem").Stdout)
}

func TestProtectAsPeopleTypeIt(t *testing.T) {
	t.Parallel()
	needLevel(t, "namespaces")
	dir := checkout(t)
	for _, entry := range []string{"./.git/hooks", ".git/hooks/", ".git//hooks", "%20.git/hooks%20", ".git/hooks/**", dir + "/.git/hooks", "/workspace/.git/hooks", ".git", "."} {
		assert.False(t, try(t, open(t, "namespaces", "workspace="+dir, "protect="+entry), "touch .git/hooks/new").Success(), entry)
	}
	for entry, want := range map[string]string{"../x": "outside", "/.env": "leave out the first /", "~/.ssh": "home folder", `.git\hooks`: "backslash", "[": "pattern", "!x": "exception"} {
		_, err := sandbox.Open("local?workspace=" + dir + "&protect=" + entry)
		require.ErrorIs(t, err, sandbox.ErrInvalid, entry)
		assert.ErrorContains(t, err, want, entry)
	}
	_, err := sandbox.Open("local?hide=.env")
	require.ErrorContains(t, err, "set Workspace")
	for _, level := range levels[1:] {
		_, err := sandbox.Open("local?workspace=" + dir + "&hide=.env&isolation=" + level)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "isolation=namespaces")
	}
}
