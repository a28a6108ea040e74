package daytona_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/daytona"
)

func Example() {
	p, err := daytona.New(daytona.Config{Image: "python:3.13-slim"}) // the key is in DAYTONA_API_KEY
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()

	res, err := p.Run(context.Background(), sandbox.Exec("python3", "-c", "print(6 * 7)"))
	fmt.Println(res.Stdout, err)
}

func Example_session() {
	ctx := context.Background()
	p, err := sandbox.Open("daytona?snapshot=my-snapshot&lifetime=2h")
	if err != nil {
		log.Print(err)
		return
	}
	defer p.Close()

	s, err := sandbox.NewSession(ctx, p)
	if err != nil {
		log.Print(err)
		return
	}
	defer s.Close()
	if err := s.WriteFile(ctx, "words", []byte("b\na\n"), 0o644); err != nil {
		log.Print(err)
		return
	}
	res, err := s.Run(ctx, sandbox.Exec("sort", "words"))
	fmt.Println(res.Stdout, err)
}

func ExampleConfig_String() {
	fmt.Println(daytona.Config{APIKey: "dtn_secret", Image: "ruby:3.4", Memory: 2 << 30, Timeout: time.Minute})
	// Output: daytona.Config{"api_key":"[redacted]","image":"ruby:3.4","memory":"2GiB","timeout":"1m0s"}
}
