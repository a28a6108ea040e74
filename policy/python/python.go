// Package python adds Python to package policy. Import it for that effect:
//
//	import _ "github.com/sandbox/sandbox/policy/python"
//
// Policy.CheckSource then knows "python", and code that a command gives to
// python3, with -c or on its input, is checked. Like all of package policy, this
// is a mitigation and not a boundary.
//
// The parser is tree-sitter, which needs cgo. A program built without cgo still
// compiles, and refuses all Python code under the rule "unchecked".
package python

import "github.com/sandbox/sandbox/policy"

type language struct{}

func init() { policy.Register("python", language{}, ".py") }
