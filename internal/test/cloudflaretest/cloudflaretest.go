// Package cloudflaretest runs the Worker in workerd, Cloudflare's runtime, with
// containers from the private Docker engine of scripts/with-docker.
package cloudflaretest

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

const sidecarImage = "sandbox-test/cloudflare-sidecar"

// Require skips or fails the test unless a Worker can be started.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv("SANDBOX_TEST_DOCKER") == "" {
		testenv.Missing(t, "cloudflare", "no private Docker engine; run the tests with scripts/with-docker")
	}
	if _, err := os.Stat(filepath.Join(workerDir(), "node_modules", "miniflare")); err != nil {
		testenv.Missing(t, "cloudflare", "run npm ci in cloudflare/worker")
	}
	if !hasNode() {
		testenv.Missing(t, "cloudflare", "the PATH has no Node.js 22.19 or later")
	}
}

var hasNode = sync.OnceValue(func() bool {
	const check = `const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 1000 + b >= 22019 ? 0 : 1)`
	return exec.Command("node", "-e", check).Run() == nil
})

func packageDir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(file)
}

// workerDir is cloudflare/worker, unless scripts/check-compat names a released one.
func workerDir() string {
	return cmp.Or(os.Getenv("SANDBOX_TEST_WORKER_DIR"), filepath.Join(packageDir(), "..", "..", "..", "cloudflare", "worker"))
}

// Options choose what a Worker runs.
type Options struct {
	// Token is the Worker's secret. Empty leaves it unset.
	Token string
	// Entry is a module in cloudflare/worker. Empty means the one that is deployed.
	Entry string
	// Image is the sandboxes' image. Empty means sandbox-test/debian.
	Image string
}

// A Worker is a running workerd.
type Worker struct {
	// URL is its address on loopback.
	URL string

	dir   string
	serve *exec.Cmd
	stdin io.Closer
}

// Start bundles the Worker as a deployment would, and serves it. Call [Require]
// first.
func Start(o Options) (_ *Worker, err error) {
	if err := importSidecar(); err != nil {
		return nil, err
	}
	w := new(Worker)
	if w.dir, err = os.MkdirTemp("", "sandbox-worker-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, w.Close())
		}
	}()
	entry := cmp.Or(o.Entry, "src/index.ts")
	if _, err := output(w.node("node_modules/wrangler/bin/wrangler.js", "deploy", entry, "--dry-run", "--outdir", w.dir)); err != nil {
		return nil, err
	}
	bundle := filepath.Join(w.dir, strings.TrimSuffix(filepath.Base(entry), ".ts")+".js")
	return w, w.start(bundle, o)
}

func (w *Worker) start(bundle string, o Options) (err error) {
	serve := w.node("--experimental-strip-types", "--no-warnings", "scripts/serve.ts", bundle, filepath.Join(w.dir, "state"))
	serve.Env = append(serve.Env, "AUTH_TOKEN="+o.Token, "SIDECAR_IMAGE="+sidecarImage, "SANDBOX_IMAGE="+cmp.Or(o.Image, "sandbox-test/debian"))
	serve.Env = append(serve.Env, "WORKER_NAME="+w.name())
	if w.stdin, err = serve.StdinPipe(); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(w.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	serve.Stderr = log
	stdout, err := serve.StdoutPipe()
	if err != nil {
		return err
	}
	if err := serve.Start(); err != nil {
		return err
	}
	w.serve = serve
	defer time.AfterFunc(2*time.Minute, func() { _ = serve.Process.Kill() }).Stop()
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	if w.URL = strings.TrimSpace(line); !strings.HasPrefix(w.URL, "http://127.0.0.1:") {
		return fmt.Errorf("workerd did not start: %s%s", line, w.Log())
	}
	return nil
}

// node keeps wrangler off the network and out of the user's own settings.
func (w *Worker) node(args ...string) *exec.Cmd {
	cmd := exec.Command("node", args...)
	cmd.Dir = workerDir()
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + os.Getenv("DOCKER_HOST"), "HOME=" + w.dir, "TMPDIR=" + w.dir,
		"WRANGLER_SEND_METRICS=false", "WRANGLER_SEND_ERROR_REPORTS=false", "WRANGLER_HIDE_BANNER=true",
	}
	return cmd
}

// Log returns what workerd and the Worker have logged.
func (w *Worker) Log() string {
	log, _ := os.ReadFile(filepath.Join(w.dir, "log"))
	return string(log)
}

// name is part of the name of each of this Worker's containers.
func (w *Worker) name() string { return filepath.Base(w.dir) }

// Close removes the Worker's containers, and stops workerd.
func (w *Worker) Close() error {
	var err error
	if w.serve != nil {
		err = w.removeContainers()
		defer time.AfterFunc(2*time.Minute, func() { _ = w.serve.Process.Kill() }).Stop()
		err = errors.Join(err, w.stdin.Close(), w.serve.Wait())
	}
	return errors.Join(err, os.RemoveAll(w.dir))
}

// removeContainers removes one container at a time. workerd keeps the sidecar of every
// sandbox that it has had, and would remove hundreds at once as it stops. That can deadlock
// Docker 20.10 (moby/moby#46661), and with it every other test on the same engine.
func (w *Worker) removeContainers() error {
	ids, err := Docker("ps", "--all", "--quiet", "--filter", "name=-"+w.name()+"-")
	for id := range strings.FieldsSeq(ids) {
		_, _ = Docker("rm", "--force", id) // workerd may be removing it already
	}
	return err
}

// Docker runs the docker command on the private engine, and returns its output.
func Docker(args ...string) (string, error) { return output(exec.Command("docker", args...)) }

var importSidecar = sync.OnceValue(func() error {
	dir, err := os.MkdirTemp("", "sandbox-sidecar-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(dir, "sidecar"), "./sidecar")
	build.Dir, build.Env = packageDir(), append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
	if _, err := output(build); err != nil {
		return err
	}
	var image bytes.Buffer
	archive := tar.NewWriter(&image)
	if err := errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close()); err != nil {
		return err
	}
	load := exec.Command("docker", "import", "--change", `ENTRYPOINT ["/sidecar"]`, "-", sidecarImage)
	load.Stdin = &image
	_, err = output(load)
	return err
})

func output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return string(out), nil
}
