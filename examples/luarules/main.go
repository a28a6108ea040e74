// Luarules lets a shop's customers write their own discount rules in Lua. A rule
// gets the order and one Go function, and returns a percentage. One that is
// broken or never ends costs its author a discount, and the shop nothing.
//
//	go run ./examples/luarules
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/lua"
)

type order struct {
	Customer string   `json:"customer"`
	Total    float64  `json:"total"`
	Items    []string `json:"items"`
}

var rules = []struct{ name, source string }{
	{"loyalty", `if past_orders(order.customer) >= 10 then return 5 end return 0`},
	{"bulk", `return math.min(#order.items * 2.5, 20)`},
	{"generous", `return 150`},
	{"endless", `while true do end`},
	{"nosy", `return io.open("orders.db")`},
}

// pastOrders runs in this process, where it could ask a database.
func pastOrders(_ context.Context, customer string) (int, error) {
	return map[string]int{"c-17": 12}[customer], nil
}

// discount runs a rule. What it returns is untrusted input like any other.
func discount(ctx context.Context, p sandbox.Provider, rule string, o order) (float64, error) {
	values, res, err := lua.Eval(ctx, p, lua.Script(rule), map[string]any{"order": o})
	if err != nil {
		return 0, err
	}
	if !res.Success() {
		return 0, res.Err()
	}
	percent := -1.0
	if len(values) == 1 {
		switch n := values[0].(type) {
		case int64:
			percent = float64(n)
		case float64:
			percent = n
		}
	}
	if percent >= 0 && percent <= 100 { // which NaN is not
		return percent, nil
	}
	return 0, fmt.Errorf("want one number from 0 to 100, got %v", values)
}

func main() {
	p, err := lua.New(lua.Config{
		Globals:      map[string]any{"past_orders": pastOrders},
		Instructions: 1_000_000,
		Memory:       16 << 20,
		Timeout:      10 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	o := order{Customer: "c-17", Total: 80, Items: []string{"tea", "pot", "cup"}}
	for _, rule := range rules {
		if percent, err := discount(context.Background(), p, rule.source, o); err != nil {
			fmt.Printf("%s: no discount: %v\n", rule.name, err)
		} else {
			fmt.Printf("%s: %v%% off, pay %.2f\n", rule.name, percent, o.Total*(1-percent/100))
		}
	}
}
