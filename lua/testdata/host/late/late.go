// Package late is kept out of workers by what it imports.
package late

import (
	"os"

	_ "github.com/sandbox/sandbox/lua"
)

func init() {
	if os.Getenv("HOST_SETTING") == "" {
		panic("late was initialized in a worker")
	}
}
