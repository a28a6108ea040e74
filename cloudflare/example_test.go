package cloudflare_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cloudflare"
)

// The address and the token come from CLOUDFLARE_SANDBOX_WORKER_URL and
// CLOUDFLARE_SANDBOX_AUTH_TOKEN.
func Example() {
	p, err := cloudflare.New(cloudflare.Config{Instance: "standard-1"})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	res, err := p.Run(context.Background(), sandbox.Shell("uname -s"))
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Print(res.Stdout)
}

func ExampleConfig_String() {
	fmt.Println(cloudflare.Config{WorkerURL: "https://sandbox.example.workers.dev", AuthToken: "swordfish"})
	// Output: cloudflare.Config{"auth_token":"[redacted]","worker_url":"https://sandbox.example.workers.dev"}
}
