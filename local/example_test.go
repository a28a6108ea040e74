//go:build unix

package local_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/local"
)

func ExampleNew() {
	p, err := local.New(local.Config{Timeout: 500 * time.Millisecond, MaxConcurrent: 8})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	res, err := p.Run(context.Background(), sandbox.Shell("sleep 60"))
	fmt.Println(res.Reason, res.ExitCode, err)
	// Output: timeout -1 <nil>
}
