//go:build !unix

package workspace

import "os"

func removeAll(root *os.Root, name string) error { return root.RemoveAll(name) }
