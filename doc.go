// Package sandbox runs commands that you do not trust.
//
//	res, err := sandbox.Default().Run(ctx, sandbox.Shell("ls -la | head -5"))
//
// Each run gets a fresh workspace, a small environment, a deadline and a cap on
// the output that is kept. An exit code is a result, not an error: err is
// non-nil only when the command could not run, was canceled or was lost track
// of. [Result.Isolation] says what confined it.
//
// The default provider is the local one, which needs no set-up. [Open] makes
// any provider from a line of text, such as "docker?image=ruby:3.4-alpine";
// each backend's package has a typed Config and a New as well. [NewSession]
// keeps one workspace across commands.
//
// A local sandbox shares the host's kernel. Read docs/security.md in the
// repository for what each level of isolation stops and what it does not.
package sandbox
