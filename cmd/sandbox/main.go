// Sandbox runs commands that you do not trust, on any of the library's
// providers.
//
//	sandbox run -c 'ls -la | head -5'   run a command in a fresh sandbox
//	sandbox shell -w .                  work in a sandbox, on a terminal
//	sandbox doctor                      show what works on this machine
//	sandbox check script.sh             check code against a policy
//	sandbox image list                  list, pull and prune the local provider's images
//	sandbox mcp                         serve one sandbox to a model, over stdio
//
// The manual is docs/cli.md and docs/mcp.md in the repository.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandbox/sandbox/cmd/sandbox/internal/headstart"
	_ "github.com/sandbox/sandbox/cmd/sandbox/internal/lookahead" // for its initializer
)

// An exitCode ends the program without a message.
type exitCode int

const (
	exitNo         exitCode = 1   // check found violations, or doctor a provider that does not work
	exitTimeout    exitCode = 124 // as in timeout(1)
	exitFailure    exitCode = 125 // this program's own, as in timeout(1) and env(1)
	exitBrokenPipe exitCode = 141 // as after SIGPIPE
)

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// An interruption is the cause of a context that a signal ended.
type interruption syscall.Signal

func (i interruption) Error() string { return syscall.Signal(i).String() }

func main() {
	log.SetFlags(0) // the library's warning about isolation goes through it
	ctx := untilSignal()
	con := newConsole()
	err := rootCommand(con).ExecuteContext(ctx)

	var code exitCode
	var sig interruption
	switch {
	case errors.As(context.Cause(ctx), &sig):
		code = exitCode(128 + sig)
	case err == nil, errors.As(err, &code):
	case isBrokenPipe(err):
		code = exitBrokenPipe
	default:
		con.say(describe(err))
		code = exitFailure
	}
	con.progress("")
	headstart.Discard()
	os.Exit(int(code))
}

// untilSignal returns a context that ends at the first request to stop, so that
// sandboxes are removed. A second request ends the program at once.
func untilSignal() context.Context {
	// Without this, a write to a closed stdout would end the program on the spot.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(stop, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		sig, _ := (<-stop).(syscall.Signal)
		signal.Stop(stop)
		cancel(interruption(sig))
	}()
	return ctx
}

// await returns what call does, unless ctx ends first. It then leaves call
// behind, which suits only a program that is about to exit.
func await[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var value, zero T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

func rootCommand(con *console) *cobra.Command {
	root := &cobra.Command{
		Use:   "sandbox",
		Short: "Run commands that you do not trust",
		Example: `  sandbox run -c 'ls -la | head -5'
  sandbox run --timeout 5s --memory 256m -- python3 -c 'print(2 ** 64)'
  sandbox doctor`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(runCommand(con))
	if !headstart.IsRun() { // defining the others' flags takes 2% of a short run
		root.AddCommand(shellCommand(con), doctorCommand(con), checkCommand(con), imageCommand(con), mcpCommand(con))
	}
	for _, cmd := range root.Commands() {
		cmd.Flags().SortFlags = false
		cmd.DisableFlagsInUseLine = true
	}
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
