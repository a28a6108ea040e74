//go:build unix

package sandbox_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"testing/fstest"

	"github.com/sandbox/sandbox"
)

func Example() {
	res, err := sandbox.Default().Run(context.Background(), sandbox.Shell("echo hello | tr a-z A-Z"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(res.Stdout)
	// Output: HELLO
}

func ExampleCommand() {
	cmd := sandbox.Exec("cat", "header.txt", "-")
	cmd.Files = fstest.MapFS{"header.txt": {Data: []byte("from a file\n")}}
	cmd.Stdin = strings.NewReader("from stdin\n")

	res, err := sandbox.Default().Run(context.Background(), cmd)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(res.Stdout)
	// Output:
	// from a file
	// from stdin
}

func ExampleResult_Err() {
	res, err := sandbox.Default().Run(context.Background(), sandbox.Shell("echo no luck >&2; exit 3"))
	fmt.Println(err)
	fmt.Println(res.Err())
	// Output:
	// <nil>
	// sandbox: exit code 3 (exit): no luck
}

func ExampleOpen() {
	p, err := sandbox.Open("local?timeout=5s&max_output=8")
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	res, err := p.Run(context.Background(), sandbox.Exec("echo", "more than eight bytes"))
	fmt.Printf("%q %v %v\n", res.Stdout, res.Truncated, err)
	// Output: "more tha" true <nil>
}

func ExampleNewSession() {
	ctx := context.Background()
	s, err := sandbox.NewSession(ctx, sandbox.Default())
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	fmt.Println(s.WriteFile(ctx, "in.txt", []byte("b\na\n"), 0o644))
	res, err := s.Run(ctx, sandbox.Shell("sort in.txt > out.txt"))
	fmt.Println(res.Success(), err)
	sorted, err := s.ReadFile(ctx, "out.txt")
	fmt.Printf("%q %v\n", sorted, err)
	// Output:
	// <nil>
	// true <nil>
	// "a\nb\n" <nil>
}

func ExampleProviderFunc() {
	sandbox.SetDefault(sandbox.ProviderFunc(func(_ context.Context, cmd sandbox.Command) (sandbox.Result, error) {
		return sandbox.Result{Stdout: "pretended to run " + cmd.Args[0]}, nil
	}))
	defer sandbox.SetDefault(nil)

	res, _ := sandbox.Default().Run(context.Background(), sandbox.Exec("make"))
	fmt.Println(res.Stdout, res.Success())
	// Output: pretended to run make true
}

func ExampleWrap() {
	audited := sandbox.Wrap(sandbox.Default(), func(next sandbox.Provider) sandbox.Provider {
		return sandbox.ProviderFunc(func(ctx context.Context, cmd sandbox.Command) (sandbox.Result, error) {
			res, err := next.Run(ctx, cmd)
			fmt.Println(cmd.Args, "exited with", res.ExitCode)
			return res, err
		})
	})
	s, err := sandbox.NewSession(context.Background(), audited)
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	_, _ = s.Run(context.Background(), sandbox.Exec("false"))
	// Output: [false] exited with 1
}
