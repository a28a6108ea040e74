// Package early is initialized in workers too, and uses the standard streams there.
package early

import (
	"fmt"
	"io"
	"os"
)

// Demanding is set by the linker.
var Demanding string

func init() {
	if os.Args[0] != "sandbox-lua-worker" {
		return
	}
	fmt.Println("banner")
	_, _ = io.ReadAll(os.Stdin)
	if Demanding != "" {
		panic("HOST_SETTING is not set")
	}
}
