package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/sandbox/sandbox/local"
)

func mcpCommand(con *console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp [flags]",
		Short: "Serve one sandbox to a model, as an MCP server on stdin and stdout",
		Long: `Serve one sandbox to a model, as a Model Context Protocol server on stdin and
stdout. The tools are run, read_file, write_file and list_files. The flags fix
the limits, and no tool can change them.`,
		Example: `  sandbox mcp
  sandbox mcp --workspace ~/project --limits build --policy standard`,
		Args: cobra.NoArgs,
	}
	flags := addSandboxFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return serve(cmd.Context(), con, flags) }
	return cmd
}

func serve(ctx context.Context, con *console, flags *sandboxFlags) error {
	c, err := flags.choice()
	if err != nil {
		return err
	}
	if c.name == "lua" {
		return errors.New("the lua provider has no sessions or files, which mcp needs; choose another with --provider")
	}
	// The library's default would fill much of a model's context.
	c.layers = append([]settings{{"max_output": "32KiB"}}, c.layers...)

	t := &tools{maxWrite: writeLimit(c), box: newLazySession()}
	if t.env, err = flags.environment(); err != nil {
		return err
	}
	if t.rules, err = flags.policy.rules(); err != nil {
		return err
	}
	if t.box.files, err = flags.files(); err != nil {
		return err
	}
	if t.box.backend, err = c.open(ctx, con.progress); err != nil {
		return err
	}
	defer release(con, t.box.backend)
	// The server waits for the calls in progress, which this ends.
	defer context.AfterFunc(ctx, func() { _ = t.box.backend.Close() })()

	if isTerminal(os.Stdin) {
		con.say("this is an MCP server, for a client to start; it is waiting for requests on stdin")
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "sandbox", Version: version()}, &mcp.ServerOptions{
		Instructions: fmt.Sprintf("These tools share one sandbox (isolation: %s). Its limits on time, memory, files and "+
			"the network were set by the user and cannot be changed from here.", t.box.backend.Isolation()),
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	t.addTo(server)
	if err := server.Run(ctx, stdioTransport{}); err != nil {
		return fmt.Errorf("the connection to the MCP client: %w", err)
	}
	return nil
}

// writeLimit is the most that write_file takes. The local backend's file_size
// binds commands alone, so it is applied here too.
func writeLimit(c choice) int64 {
	var cfg local.Config
	if c.name == "local" && c.decode(&cfg) == nil && cfg.FileSize > 0 {
		return min(cfg.FileSize, maxWrite)
	}
	return maxWrite
}
