// Quickstart runs one shell command in a sandbox and prints what happened.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbox/sandbox"
)

func main() {
	res, err := sandbox.Default().Run(context.Background(), sandbox.Shell("echo hello > greeting; ls -la | head -5"))
	if err != nil {
		log.Fatal(err) // it could not run; a non-zero exit is not an error
	}
	fmt.Print(res.Stdout)
	fmt.Printf("exit code %d, isolation %s, in %v\n", res.ExitCode, res.Isolation, res.Usage.Wall)
}
