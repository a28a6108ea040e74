package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/shell"
)

// standBy is a session's first process. It keeps a child waiting for a script,
// because the daemon cannot kill an exec, nor start one that would when a command
// has used up the processes. It exits at the end of stdin.
const standBy = `while :; do
	(IFS= read -r _line || exit 100; eval "$_line") 4>&-
	[ $? != 100 ] || exit 0
done`

type session struct {
	shell.Session
	box     *box
	killing sync.Mutex
}

func (e *engine) NewSession(ctx context.Context) (driver.Session, error) {
	b, err := e.take(ctx)
	if errors.Is(err, errBare) {
		err = e.needsShell("a session")
	}
	if err != nil {
		return nil, err
	}
	if _, err := b.link.conn.Conn.Write([]byte(oneLine(standBy))); err != nil {
		return nil, b.finish(ctx, b.lost())
	}
	s := &session{box: b}
	s.Files, s.Kill = b.files(), s.kill
	return s, nil
}

func (s *session) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	before := s.box.ooms.Load()
	outcome, err := s.Session.Run(ctx, req)
	if err != nil || outcome.ExitCode != killed { // another command may be the one that ran out
		return outcome, err
	}
	return s.box.outcome(outcome.ExitCode, before), nil
}

func (s *session) Close() error { return s.box.discard() }

// kill has standBy run a script that ends a command. If that fails, it ends the
// whole session, so that the command is dead either way.
func (s *session) kill(ctx context.Context, script string) error {
	s.killing.Lock()
	defer s.killing.Unlock()
	// The script cannot fork until the processes that it killed have been reaped.
	for range 3 {
		token := rand.Text()
		answer := newReply(token)
		s.box.stdout.point(answer)
		s.box.link.send(oneLine(`trap 'printf "\n%s\n" `+token+`$?' EXIT`+"\n"+script), nil)
		select {
		case code := <-answer.line:
			if code == "0" {
				return nil
			}
			time.Sleep(100 * time.Millisecond)
			continue
		case <-s.box.link.done:
		case <-ctx.Done():
		}
		break
	}
	return s.Close()
}

func (b *box) files() shell.Files { return shell.Files{Workspace: workspace, Exec: b.exec} }

// exec is a [shell.Exec].
func (b *box) exec(ctx context.Context, p shell.Process) (int, error) {
	receipt := newReceipt(p.Stdout, p.Stderr)
	starting, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	created, err := b.e.api.ExecCreate(starting, b.name, client.ExecCreateOptions{
		Cmd: append([]string{sh, "-c", aroundExec(p, receipt), "sh"}, p.Args...), Env: p.Env,
		AttachStdin: true, AttachStdout: true, AttachStderr: true,
	})
	var attached client.ExecAttachResult
	if err == nil {
		attached, err = b.e.api.ExecAttach(starting, created.ID, client.ExecAttachOptions{})
	}
	if err != nil {
		return 0, cmp.Or(ctx.Err(), b.e.failure("start a process in the container", err))
	}
	l := newLink(attached.HijackedResponse, receipt.Stdout, receipt.Stderr)
	l.send("", p.Stdin)
	select {
	case <-receipt.done:
	case <-l.done:
	case <-ctx.Done():
	}
	l.close()
	receipt.Flush()
	if !receipt.arrived() {
		return 0, cmp.Or(ctx.Err(), b.lost())
	}
	return receipt.Code(), nil
}

// aroundExec returns a script that runs its arguments, gives the receipt, and
// stays until that has left the daemon. It waits for the host to hang up, or if
// stdin is taken, pushes the receipt through the daemon's buffers.
func aroundExec(p shell.Process, receipt *receipt) string {
	stdin, stay := "</dev/null", "read -r _line"
	if p.Stdin != nil {
		stdin, stay = "", ""
		if len(p.Env) > 0 { // a command; a write has next to no output
			stay = "head -c 4194304 /dev/zero; exec head -c 4194304 /dev/zero >&4"
		}
	}
	return `trap : HUP INT QUIT TERM
exec 4>&2 2>/dev/null
(exec "$@" 2>&4 4>&- ` + stdin + `)
_code=$?
` + receipt.script() + stay
}
