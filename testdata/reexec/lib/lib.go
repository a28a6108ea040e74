// Command lib tries the providers that execute their program again. It is built as
// a plugin, a C library and a program.
package main

import (
	"fmt"

	"github.com/sandbox/sandbox"
	_ "github.com/sandbox/sandbox/lua"
)

import "C"

// Try prints what comes of opening each provider.
//
//export Try
func Try() {
	for _, spec := range []string{"local", "lua"} {
		p, err := sandbox.Open(spec)
		if err == nil {
			err = p.Close()
		}
		fmt.Printf("%s: %v\n", spec, err)
	}
}

func main() { Try() }
