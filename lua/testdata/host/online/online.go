// Package online is kept out of workers by what it imports.
package online

import (
	"os"

	_ "net"
)

func init() {
	if os.Getenv("HOST_SETTING") == "" {
		panic("online was initialized in a worker")
	}
}
