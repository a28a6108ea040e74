//go:build linked

package main

import _ "github.com/sandbox/sandbox"
