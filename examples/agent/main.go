// Agent is the shell tool of a coding agent: a session keeps the files between
// calls, and a guard refuses some commands with a reason that the model can act
// on. A fixed list of commands stands in for the model.
//
//	go run ./examples/agent
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

var rules = policy.Policy{
	Level: policy.Standard,
	Deny:  []policy.Rule{{Command: "git push", Reason: "a person publishes the work"}},
}

// shellTool runs one of the model's commands and returns the text to send back.
// An error is for the agent's owner: the model cannot mend it.
func shellTool(ctx context.Context, session *sandbox.Session, command string) (string, error) {
	cmd := sandbox.Shell(command)
	cmd.Timeout = 20 * time.Second
	res, err := session.Run(ctx, cmd)
	if refusal, ok := errors.AsType[*policy.Error](err); ok {
		reply := "Refused, and nothing was run:\n"
		for _, v := range refusal.Violations {
			reply += "- " + v.Message + "\n"
		}
		return reply, nil
	}
	if errors.Is(err, sandbox.ErrInvalid) { // such as a command that is too long
		return err.Error() + "\n", nil
	}
	if err != nil {
		return "", err
	}
	reply := res.Stdout + res.Stderr
	if res.Truncated {
		reply += "\n[output was cut]\n"
	}
	if !res.Success() {
		reply += fmt.Sprintf("[exit code %d, reason: %s]\n", res.ExitCode, res.Reason)
	}
	return reply, nil
}

func run(ctx context.Context) error {
	// The guard's sessions are guarded too.
	session, err := sandbox.NewSession(ctx, rules.Guard(sandbox.Default()))
	if err != nil {
		return err
	}
	defer session.Close()
	if err := session.WriteFile(ctx, "fruit.txt", []byte("pear\napple\npear\n"), 0o644); err != nil {
		return err
	}

	for _, command := range []string{
		"sort -u fruit.txt > unique.txt; cat unique.txt",
		"grep plum unique.txt",
		"rm unique.txt && git push",
	} {
		reply, err := shellTool(ctx, session, command)
		if err != nil {
			return err
		}
		fmt.Printf("$ %s\n%s", command, reply)
	}

	work, err := session.ReadFile(ctx, "unique.txt")
	if err != nil {
		return err
	}
	fmt.Printf("The agent's work: %q\n", work)
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
