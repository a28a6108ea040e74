// Judge grades C programs that should print the sum of 1 to n. It compiles each
// once, runs every test case in a fresh sandbox, and takes the verdict from the
// Result's Reason and Usage. It needs a C compiler, cc.
//
//	go run ./examples/judge [solution.c ...]
package main

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"
	"testing/fstest"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/local"
)

const (
	timeLimit   = time.Second // of CPU, so that a busy machine fails nobody
	memoryLimit = 32 << 20
)

var cases = []struct{ input, want string }{
	{"1", "1"},
	{"100", "5050"},
	{"16000000", "128000008000000"},
}

//go:embed submissions
var submissions embed.FS

func main() {
	names, read := os.Args[1:], os.ReadFile
	if len(names) == 0 {
		names, _ = fs.Glob(submissions, "submissions/*.c")
		read = submissions.ReadFile
	}
	if err := gradeAll(context.Background(), names, read); err != nil {
		log.Fatal(err)
	}
}

func gradeAll(ctx context.Context, names []string, read func(string) ([]byte, error)) error {
	j, err := newJudge()
	if err != nil {
		return err
	}
	defer j.close()
	for _, name := range names {
		source, err := read(name)
		if err != nil {
			return err
		}
		verdict, err := j.grade(ctx, source)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err) // the judge's fault, so no verdict
		}
		fmt.Printf("%s: %s\n", name, verdict)
	}
	return nil
}

type judge struct{ compiler, runner *sandbox.Backend }

func newJudge() (*judge, error) {
	// A compiler is given untrusted input too, but needs more room.
	compiler, err := local.New(local.Config{Memory: 512 << 20})
	if err != nil {
		return nil, err
	}
	// The sandbox's limits are above the problem's, and Usage judges in between:
	// a program that is refused memory just crashes, which would hide the cause.
	runner, err := local.New(local.Config{CPU: 2 * timeLimit, Memory: 4 * memoryLimit, MaxOutput: 1 << 10})
	if err != nil {
		compiler.Close()
		return nil, err
	}
	return &judge{compiler, runner}, nil
}

func (j *judge) close() {
	j.compiler.Close()
	j.runner.Close()
}

func (j *judge) grade(ctx context.Context, source []byte) (string, error) {
	session, err := sandbox.NewSession(ctx, j.compiler)
	if err != nil {
		return "", err
	}
	defer session.Close()
	compile := sandbox.Exec("cc", "-O2", "-o", "solution", "solution.c")
	compile.Files = fstest.MapFS{"solution.c": {Data: source}}
	switch res, err := session.Run(ctx, compile); {
	case err != nil:
		return "", err
	case res.ExitCode == 127:
		return "", res.Err() // there is no compiler
	case !res.Success():
		return "compile error", nil
	}
	binary, err := session.ReadFile(ctx, "solution")
	if err != nil {
		return "", err
	}

	for i, c := range cases {
		res, err := j.runner.Run(ctx, sandbox.Command{
			Args:  []string{"./solution"},
			Files: fstest.MapFS{"solution": {Data: binary, Mode: 0o755}},
			Stdin: strings.NewReader(c.input + "\n"),
		})
		if err != nil {
			return "", err
		}
		if fault := faultOf(res, c.want); fault != "" {
			return fmt.Sprintf("%s on case %d", fault, i+1), nil
		}
	}
	return "accepted", nil
}

func faultOf(res sandbox.Result, want string) string {
	switch {
	case res.Reason == sandbox.ReasonMemory, res.Usage.PeakMemory > memoryLimit:
		return "memory limit exceeded"
	case res.Reason == sandbox.ReasonCPU, res.Reason == sandbox.ReasonTimeout, res.Usage.CPU > timeLimit:
		return "time limit exceeded"
	case res.Reason == sandbox.ReasonFileSize, res.StdoutTruncated:
		return "output limit exceeded"
	case !res.Success():
		return "runtime error"
	case strings.TrimSpace(res.Stdout) != want:
		return "wrong answer"
	}
	return ""
}
