// Command host is a program whose packages' init functions make themselves known.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/sandbox/sandbox/lua"
	_ "github.com/sandbox/sandbox/lua/testdata/host/early"
	_ "github.com/sandbox/sandbox/lua/testdata/host/late"
	_ "github.com/sandbox/sandbox/lua/testdata/host/online"
)

func init() {
	if os.Getenv("HOST_SETTING") == "" {
		panic("main was initialized in a worker")
	}
}

func main() {
	p, err := lua.New(lua.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer p.Close()
	res, err := p.Run(context.Background(), lua.Script("print('from Lua')"))
	fmt.Printf("%q %v\n", res.Stdout+res.Stderr, err)
}
