package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cmd/sandbox/internal/headstart"
	"github.com/sandbox/sandbox/lua"
)

type runner struct {
	*sandboxFlags
	con         *console
	script, dir string
	json, tty   bool
	isShell     bool
}

func runCommand(con *console) *cobra.Command {
	r := &runner{con: con}
	cmd := &cobra.Command{
		Use:   "run [flags] (-- PROGRAM [ARG...] | -c SCRIPT)",
		Short: "Run a command in a fresh sandbox",
		Long: `Run a command in a fresh sandbox, with an empty workspace and no network.

Input, output and the exit code pass through. The exit code is 124 after a
timeout, 125 if the command could not be run, and 130 after Ctrl-C.`,
		Example: `  sandbox run -c 'ls -la | head -5'
  sandbox run -t 5s -m 256m -- python3 - < script.py
  sandbox run --copy . --limits build -- make test
  sandbox run -p docker --image ruby:3.4-alpine -- ruby -e 'puts 2'
  sandbox run -p lua -c 'print(1 + 1)'`,
		RunE: func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args) },
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after the program's name are the program's
	flags.StringVarP(&r.script, "command", "c", "", "`script` to run with sh -c, or Lua source for the lua provider")
	r.sandboxFlags = addSandboxFlags(cmd)
	flags.StringVar(&r.dir, "dir", "", "working `folder`, in the sandbox")
	flags.BoolVar(&r.tty, "tty", false, "give the command a terminal, and no timeout unless one is set")
	flags.BoolVar(&r.json, "json", false, "print the result as JSON, in place of the output")
	return cmd
}

// startShell prefers bash, for its line editing.
const startShell = "if command -v bash >/dev/null; then exec bash; fi; exec sh"

func shellCommand(con *console) *cobra.Command {
	r := &runner{con: con, isShell: true}
	cmd := &cobra.Command{
		Use:   "shell [flags]",
		Short: "Work in a fresh sandbox, with an interactive shell",
		Long: `Start bash, or else sh, in a fresh sandbox, on a terminal of its own. It has no
timeout unless one is set. On the local provider the limits are those for builds.`,
		Example: `  sandbox shell
  sandbox shell -w . --protect .git --hide .env --allow-host mirror.example.com`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r.tty = isTerminal(os.Stdin)
			return r.run(cmd.Context(), []string{"sh", "-c", startShell})
		},
	}
	r.sandboxFlags = addSandboxFlags(cmd)
	return cmd
}

func (r *runner) run(ctx context.Context, args []string) error {
	// A larger heap lets a short run end before the first garbage collection.
	debug.SetGCPercent(400)
	res, err := r.execute(ctx, args)
	if r.json {
		if err := r.con.printJSON(newReport(res, err)); err != nil {
			return err
		}
	}
	// The line about a timeout, below, already has the value and the flag.
	if res.Hint != "" && !res.TimedOut {
		r.con.say("hint: " + printable(res.Hint))
	}
	if err != nil {
		return err
	}
	if what, flag := limitReached(res); what != "" {
		r.con.say(fmt.Sprintf("%s; %s changes the limit", what, flag))
	}
	if hint := r.hint(args, res); hint != "" && r.con.onTerminal {
		r.con.say(hint)
	}
	if res.TimedOut {
		return exitTimeout
	}
	return exitCode(res.ExitCode)
}

func (r *runner) execute(ctx context.Context, args []string) (sandbox.Result, error) {
	notRun := sandbox.Result{ExitCode: -1, Reason: sandbox.ReasonError}
	c, err := r.choice()
	if err != nil {
		return notRun, err
	}
	cmd, err := r.command(c.name, args)
	if err != nil {
		return notRun, err
	}
	rules, err := r.policy.rules()
	if err != nil {
		return notRun, err
	}
	if r.isShell && c.name == "local" {
		c = c.withDefault("limits", "build")
	}
	if (r.tty || r.isShell) && c.common().Timeout == 0 {
		cmd.Timeout = sandbox.Unlimited
	}
	ports, err := listen(r.con, r.publish)
	if err != nil {
		return notRun, err
	}
	defer ports.close()
	c.oneRun = true
	b, err := c.open(ctx, r.con.progress)
	headstart.Discard()
	if err != nil {
		if ctx.Err() != nil {
			notRun.Reason = sandbox.ReasonCanceled
		}
		return notRun, err
	}
	defer release(r.con, b)

	p := rules.Guard(b)
	if len(ports) > 0 { // only a session can be dialed
		s, err := sandbox.NewSession(ctx, p)
		if err == nil {
			err = ports.forwardTo(ctx, s)
		}
		if err != nil {
			return notRun, fmt.Errorf("--publish: %w", err)
		}
		p = s
	}
	if r.tty {
		cmd.Timeout = cmp.Or(cmd.Timeout, b.Timeout())
		return interact(ctx, p, cmd)
	}
	return p.Run(ctx, cmd)
}

func (r *runner) command(provider string, args []string) (cmd sandbox.Command, err error) {
	switch hasScript := r.cmd.Flags().Changed("command"); {
	case r.tty && r.json:
		return cmd, errors.New("give --tty or --json, not both")
	case hasScript && len(args) > 0:
		return cmd, errors.New("give -c or a program, not both; a script of several words needs quotes, as in -c 'ls -la'")
	case !hasScript && len(args) == 0:
		return cmd, errors.New("nothing to run; try sandbox run -- ls -la, or sandbox run -c 'echo hello | wc'")
	case !hasScript:
		cmd.Args = args
	case provider == "lua":
		cmd = lua.Script(r.script)
	default:
		cmd = sandbox.Shell(r.script)
	}
	// A Lua script has no input, unless the input is the script.
	if provider != "lua" || slices.Equal(args, []string{"lua", "-"}) {
		cmd.Stdin = standardInput()
	}
	if !r.json {
		cmd.Stdout, cmd.Stderr = r.con.stdout, r.con.stderr
	}
	cmd.Dir = r.dir
	if cmd.Env, err = r.environment(); err != nil {
		return cmd, err
	}
	cmd.Files, err = r.files()
	return cmd, err
}

// hint explains a failure that looks like one of two common slips.
func (r *runner) hint(args []string, res sandbox.Result) string {
	if res.Success() || res.Reason != sandbox.ReasonExit {
		return ""
	}
	if res.ExitCode == 127 && len(args) == 1 && strings.Contains(args[0], " ") {
		return "that was taken for a program's name; for a line of shell, put -c before it"
	}
	for _, arg := range args {
		info, err := os.Stat(arg)
		if err == nil && info.Mode().IsRegular() && filepath.IsLocal(arg) && strings.Contains(res.Stderr, arg) && r.copy == "" && r.config == "" && !r.cmd.Flag("workspace").Changed {
			return arg + " is in your folder, which the sandbox does not see; add --copy . to give it a copy"
		}
	}
	return ""
}

// limitReached says which limit ended a command, if one did, and the flag for it.
func limitReached(res sandbox.Result) (what, flag string) {
	switch {
	case res.Reason == sandbox.ReasonTimeout:
		return fmt.Sprintf("the command timed out after %v", roughly(res.Usage.Wall)), "--timeout"
	case res.Reason == sandbox.ReasonCPU && res.Isolation == "lua":
		return "the script used up its instructions", "--set instructions=N"
	case res.Reason == sandbox.ReasonCPU:
		return "the command used up its CPU time", "--cpu"
	case res.Reason == sandbox.ReasonMemory:
		return "the command ran out of memory", "--memory"
	case res.Reason == sandbox.ReasonFileSize:
		return "the command reached the limit on file size or disk space", "--file-size or --disk"
	case res.Reason == sandbox.ReasonProcesses:
		return "the command had too many processes and threads", "--processes"
	}
	return "", ""
}

func roughly(d time.Duration) time.Duration {
	if d < time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(100 * time.Millisecond)
}

// A report is what --json prints.
type report struct {
	sandbox.Result
	// A JSON string cannot hold bytes that are not UTF-8, so a stream that has
	// them is given twice.
	StdoutBytes []byte `json:"stdout_base64,omitempty"`
	StderrBytes []byte `json:"stderr_base64,omitempty"`
	Error       string `json:"error,omitempty"`
}

func newReport(res sandbox.Result, err error) report {
	r := report{Result: res}
	if !utf8.ValidString(res.Stdout) {
		r.StdoutBytes = []byte(res.Stdout)
	}
	if !utf8.ValidString(res.Stderr) {
		r.StderrBytes = []byte(res.Stderr)
	}
	if err != nil {
		r.Error = strings.TrimSpace(describe(err))
	}
	return r
}
