package sandbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
)

const module = "github.com/sandbox/sandbox"

type echoConfig struct {
	Text string
	Keep int64 `json:"keep_bytes" config:"size"`
}

func openEcho(cfg echoConfig) (*sandbox.Backend, error) {
	return sandbox.NewBackend(printer(cfg.Text), driver.Options{MaxOutput: cfg.Keep}), nil
}

func init() { sandbox.Register("Echo", openEcho) }

func TestOpen(t *testing.T) {
	p, err := sandbox.Open("ECHO?Text=hello&keep_bytes=4b")
	require.NoError(t, err)
	res, err := p.Run(t.Context(), anything)
	require.NoError(t, err)
	assert.Equal(t, "hell", res.Stdout)

	for spec, want := range map[string]string{
		"dokcer":         `unknown provider "dokcer"; the providers are echo, local`,
		"docker":         `import _ "` + module + `/docker"`,
		"local?memroy=1": `unknown key "memroy"; the keys are address_space,`,
	} {
		_, err := sandbox.Open(spec)
		require.ErrorIs(t, err, sandbox.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.Panics(t, func() { sandbox.Register("echo", openEcho) })
}

func TestSetDefaultIsRaceFree(t *testing.T) {
	defer sandbox.SetDefault(nil)
	p := sandbox.NewBackend(printer(""), driver.Options{})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			sandbox.SetDefault(p)
			assert.Same(t, p, sandbox.Default())
		})
	}
	callers.Wait()
}

func TestDefaultRecoversFromAPassingFault(t *testing.T) {
	if os.Getenv("SANDBOX_PROVIDER") != "late" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "SANDBOX_PROVIDER=late")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	fault := sandbox.ErrUnavailable
	sandbox.Register("late", func(cfg echoConfig) (*sandbox.Backend, error) {
		if fault != nil {
			return nil, fault
		}
		return openEcho(cfg)
	})
	p := sandbox.Default()
	_, err := sandbox.NewSession(t.Context(), p)
	require.ErrorIs(t, err, fault)
	fault = nil
	_, err = p.Run(t.Context(), anything)
	require.NoError(t, err)
	assert.Same(t, sandbox.Default(), sandbox.Default())
}

func goCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func TestImportsRunOneWay(t *testing.T) {
	foreign := func(pkg string) []string {
		return strings.Fields(goCommand(t, ".", "list", "-deps", "-f", `{{if or (not .Standard) .CgoFiles}}{{.ImportPath}}{{end}}`, pkg))
	}
	for _, dep := range foreign(".") {
		assert.Regexp(t, `^(golang.org/x/sys/\w+|`+module+`(/driver|/internal/(config|engine|fstree|hostview|plan|proctree|seccomp|supervisor|workspace))?)$`, dep)
	}
	assert.Equal(t, []string{module + "/driver"}, foreign("./driver"))
}

// TestProgramInAnotherModule follows the README's steps for a local clone.
func TestProgramInAnotherModule(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the local backend needs Unix")
	}
	here, err := os.Getwd()
	require.NoError(t, err)
	dir := t.TempDir()
	sums, err := os.ReadFile("go.sum")
	require.NoError(t, err)
	for name, text := range map[string]string{
		"go.sum": string(sums),
		"go.mod": "module aaa\n\ngo 1.26.0\n\nrequire " + module + " v0.0.0\n\nreplace " + module + " => " + here + "\n",
		// Its import path sorts before all of ours.
		"early/early.go": `package early; import "os"; func init() { os.Mkdir("` + dir + `/init-"+os.Args[0][len(os.Args[0])-3:], 0o700) }`,
		"main.go": `package main
			import (_ "aaa/early"; "context"; "fmt"; "` + module + `")
			func main() {
				res, err := sandbox.Default().Run(context.Background(), sandbox.Shell("echo hello | head -5"))
				fmt.Printf("%q %d %v", res.Stdout, res.ExitCode, err)
			}`,
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	t.Setenv("GOWORK", "off")
	goCommand(t, dir, "build", "-mod=mod", "-o", "app")
	for spec, want := range map[string]string{
		"":                   `"hello\n" 0 <nil>`,
		"LOCAL?max_output=2": `"he" 0 <nil>`,
		"nowhere":            `"" -1 sandbox: invalid spec: unknown provider "nowhere"; the providers are local (from $SANDBOX_PROVIDER)`,
	} {
		t.Setenv("SANDBOX_PROVIDER", spec)
		out, err := exec.Command(dir + "/app").Output()
		require.NoError(t, err)
		assert.Equal(t, want, string(out))
	}
	if runtime.GOOS != "linux" {
		return
	}
	inits, err := filepath.Glob(dir + "/init-*")
	require.NoError(t, err)
	assert.Equal(t, []string{dir + "/init-app"}, inits, "the program's init must not run in the supervisor")
}
