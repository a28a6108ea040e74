// Package early is initialized in workers too, and uses the standard streams.
package early

import (
	"fmt"
	"io"
	"os"
)

// Demanding is set by the linker.
var Demanding string

func init() {
	fmt.Println("banner")
	_, _ = io.ReadAll(os.Stdin)
	if Demanding != "" && os.Getenv("HOST_SETTING") == "" {
		panic("HOST_SETTING is not set")
	}
}
