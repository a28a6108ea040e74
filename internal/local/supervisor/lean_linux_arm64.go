package supervisor

import "github.com/sandbox/sandbox/internal/local/plan"

// makeForksLean does nothing here, as no system call says where the thread-local
// storage is, which a fork must keep.
func makeForksLean(*plan.Machine) {}

// withoutSecrets cannot keep memory out of a fork either, so it does not call fork.
func withoutSecrets(*plan.Machine, func()) bool { return false }
