package policy_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

func ExampleCheck() {
	err := policy.Check("make && sudo make install", policy.Standard)
	if refusal, ok := errors.AsType[*policy.Error](err); ok {
		fmt.Println(refusal.Violations[0])
	}
	// Output: 1:9: `sudo` changes users or privileges; run as the current user (privilege)
}

func ExampleGuard() {
	guarded := policy.Guard(sandbox.Default(), policy.Strict)
	_, err := guarded.Run(context.Background(), sandbox.Shell("ls > listing.txt"))
	fmt.Println(errors.Is(err, sandbox.ErrDenied))
	// Output: true
}

func ExamplePolicy() {
	p := policy.Policy{Level: policy.Strict, Allow: []policy.Rule{{Command: "go test"}}}
	fmt.Println(p.Check("go test ./... | tail"))
	// Output: <nil>
}
