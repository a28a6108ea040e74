//go:build unix

package lua_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/lua"
)

func Example() {
	lp, err := lua.New(lua.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer lp.Close()

	for _, source := range []string{
		`print(1 + 1)`,
		`os.exit(1)`,
		`return 1 +`,
	} {
		res, err := lp.Run(context.Background(), lua.Script(source))
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Print(res.ExitCode, " ", res.Stdout, res.Stderr)
	}
	// Output:
	// 0 2
	// 1 lua: script:1: attempt to index a nil value
	// 1 lua: script:1:11: unexpected symbol near <eof>
}

func ExampleEval() {
	lp, err := lua.New(lua.Config{Globals: map[string]any{
		"discount": func(_ context.Context, code string) (float64, error) {
			if code != "SPRING" {
				return 0, errors.New("no such code")
			}
			return 0.25, nil
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer lp.Close()

	type order struct {
		Total float64 `json:"total"`
		Code  string  `json:"code"`
	}
	rule := lua.Script(`return order.total * (1 - discount(order.code))`)
	for _, o := range []order{{80, "SPRING"}, {80, "WINTER"}} {
		values, res, err := lua.Eval(context.Background(), lp, rule, map[string]any{"order": o})
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(values, res.Err())
	}
	// Output:
	// [60] <nil>
	// [] sandbox: exit code 1 (exit): lua: script:1: discount: no such code
}

func ExampleConfig() {
	// As lua.Config{Allow: []string{"print", "pcall", "math.floor"}, Instructions: 100_000}.
	lp, err := sandbox.Open("lua?allow=print,pcall,math.floor&instructions=100000")
	if err != nil {
		log.Fatal(err)
	}
	defer lp.Close()

	res, err := lp.Run(context.Background(), lua.Script(`
		print(math.floor(2.5), math.ceil, string)
		pcall(function() while true do end end)
		print("not reached")`))
	fmt.Print(res.Stdout, res.Stderr)
	fmt.Println(res.Reason, err)
	// Output:
	// 2	nil	nil
	// lua: instruction limit exceeded
	// cpu <nil>
}
