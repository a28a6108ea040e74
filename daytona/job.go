package daytona

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/daytonaapi"
	"github.com/sandbox/sandbox/internal/httpx"
	"github.com/sandbox/sandbox/internal/shell"
)

//go:embed job.sh
var jobSource string

// jobScript goes with every call, so it sheds its comments and indentation.
var jobScript = sync.OnceValue(func() string {
	return regexp.MustCompile(`(?m)^\s*(#.*\n)*`).ReplaceAllString(jobSource, "")
})

const (
	tempDir    = "/tmp"
	maxCommand = 128 << 10 // a longer script is uploaded

	firstHold = 100 * time.Millisecond // the call that starts a job waits this long for its end
	hold      = 20 * time.Second       // any other, well within a proxy's patience
	killLimit = 20 * time.Second
	fullReply = 32 // pieces
)

var (
	errNotKilled = fmt.Errorf("%w: daytona: the command may still be running, as killing it failed", driver.ErrUnavailable)
	errSurvived  = errors.New("some processes did not die, perhaps because they run under sudo")
)

// A job is one command in a sandbox. Daytona's execute call merges the streams,
// mangles bytes, has no stdin and may be replayed, so it only carries the calls
// of job.sh, which runs the command apart from them.
type job struct {
	session *session
	id      string
	req     *driver.Request
	// isCommand is false for a file method, whose streams nobody is watching.
	isCommand bool

	launch  *shell.Launch
	relay   *shell.Relay
	streams [2]stream
	sent    bool // the command may have started
}

// A stream is this side's view of stdout or stderr.
type stream struct {
	to     *shell.Trailed
	limit  int64 // in bytes, or zero
	cursor int64 // bytes received if there is a limit, else pieces
}

func (s *stream) whole() bool { return s.to.Ended() || s.limit > 0 && s.cursor >= s.limit }

func newJob(s *session, req *driver.Request, isCommand bool) *job {
	j := &job{session: s, id: httpx.NewID(), req: req, isCommand: isCommand, launch: shell.NewLaunch(".", req)}
	j.relay = shell.NewRelay(j.launch, func() {})
	j.streams = [2]stream{{to: j.relay.Stdout, limit: farLimit(req.StdoutLimit)}, {to: j.relay.Stderr, limit: farLimit(req.StderrLimit)}}
	return j
}

// farLimit leaves room for the header, and for a trailer that the cap cuts.
func farLimit(limit int64) int64 {
	if limit == 0 {
		return 0
	}
	return min(limit, 1<<40) + 2*shell.HeaderSize
}

func (j *job) run(ctx context.Context) (driver.Outcome, error) {
	defer j.relay.Flush()
	running, fail := context.WithCancelCause(ctx)
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer fail(nil)

	in := readInput(running, j.req.Stdin)
	r, err := j.start(running, in)
	if err == nil {
		feeding.Go(func() {
			if err := j.feed(running, in); err != nil {
				fail(err)
			}
		})
		r, err = j.follow(running, r)
	}
	if err != nil {
		err = cmp.Or(context.Cause(running), err)
		fail(nil)
		return driver.Outcome{}, j.abort(ctx, err)
	}
	j.session.spend(j.id)
	if r.state == stateLate {
		return driver.Outcome{Reason: driver.Timeout}, nil
	}
	return driver.Outcome{ExitCode: r.exitCode()}, j.launch.Err()
}

// abort ends a job that failed with err, and returns the error to report.
func (j *job) abort(ctx context.Context, err error) error {
	var killErr error
	if j.sent && !errors.Is(err, errGone) {
		killErr = j.kill(ctx)
	}
	// Without its folder, a job that lives on would lose its watchdog.
	if killErr == nil {
		j.session.spend(j.id)
	}
	switch {
	case ctx.Err() != nil && killErr != nil:
		err = fmt.Errorf("%w: %v", errNotKilled, killErr) //nolint:errorlint // must not pass for the end of ctx
	case ctx.Err() != nil:
		err = ctx.Err()
	case j.launch.Started():
		err = lostTrack(err)
	}
	return err
}

// start starts the command with what there is of its input.
func (j *job) start(ctx context.Context, in *input) (report, error) {
	put, err := j.nextInput(ctx, in)
	if err != nil {
		return report{}, err
	}
	// The clock starts with the reply, so the hold is time on top of the timeout.
	wait, watch := firstHold, ""
	if t := j.req.Timeout; t > 0 {
		wait = min(wait, t/10)
		watch = fmt.Sprintf("%s[ -z \"$_mine\" ] || _watch %d\n", j.killFunction(), int64(t/time.Second+j.session.backend.timing.overtime/time.Second)+1)
	} else if !j.isCommand {
		wait = hold
		if !in.over {
			wait = 0
		}
	}
	return j.call(ctx, true, j.relay.Script()+
		"_mine=\nif _prepare "+shell.Quote(j.session.takeSpent()...)+"; then\n"+put+"_claim && _mine=1 && _spawn\nfi\n"+
		j.reportCall(fullReply, wait)+watch)
}

func (j *job) killFunction() string { return "_kill() {\n" + j.launch.KillScript() + "}\n" }

func (j *job) reportCall(pieces int, wait time.Duration) string {
	return fmt.Sprintf("_report %d %d %d %d\n", j.streams[0].cursor, j.streams[1].cursor, pieces, wait.Milliseconds())
}

// follow takes r and further reports until it has the end of the command and of
// its output.
func (j *job) follow(ctx context.Context, r report) (_ report, err error) {
	for quiet := 0; ; {
		news := j.take(r)
		ended := r.exitCode() >= 0 || r.state == stateLate
		switch {
		case ended && j.streams[0].whole() && j.streams[1].whole():
			return r, nil
		case news:
			quiet = 0
		case r.state == stateRunning && j.launch.Started():
		case r.state == stateRunning && quiet < 3:
			quiet++
		case ended && quiet < 20:
			quiet++
			_ = httpx.Sleep(ctx, time.Duration(quiet)*10*time.Millisecond) // the call notices the end of ctx
		case r.state == stateSurvived:
			return r, fmt.Errorf("%w: %w", errNotKilled, errSurvived)
		case r.state == stateCut:
			return r, fmt.Errorf("%w: daytona: Stdin could not be passed on; is the sandbox out of processes or memory?", driver.ErrUnavailable)
		case ended:
			return r, fmt.Errorf("%w: daytona: some of the command's output was lost; is the sandbox's disk full?", driver.ErrUnavailable)
		default:
			return r, fmt.Errorf("%w: daytona: lost track of the command: the shell around it or its files in %s are gone", driver.ErrUnavailable, tempDir)
		}
		pieces := fullReply
		if j.isCommand || !j.launch.Started() {
			pieces = 1
		}
		if r, err = j.call(ctx, false, j.reportCall(pieces, hold)); err != nil {
			return r, err
		}
	}
}

// take passes on a report's output, and says whether there was any.
func (j *job) take(r report) (news bool) {
	for i, portion := range r.streams {
		s := &j.streams[i]
		news = news || len(portion.data) > 0 && !s.whole()
		_, _ = s.to.Write(portion.data)
		if s.limit > 0 {
			s.cursor += int64(len(portion.data))
		} else {
			s.cursor += portion.pieces
		}
	}
	return news
}

// kill makes sure that the command is dead or never starts, and collects the
// rest of its output.
func (j *job) kill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), killLimit)
	defer cancel()
	r, err := j.call(ctx, false, j.killFunction()+"_cancel\n"+j.reportCall(fullReply, time.Second))
	switch {
	case err != nil || r.state == stateUnstarted:
	case r.state == stateSurvived:
		j.take(r)
		return errSurvived
	case j.isCommand:
		_, _ = j.follow(ctx, r) // output so far is all that was promised
	}
	return err
}

// path is where job.sh has the job's file of that name.
func (j *job) path(name string) string {
	return tempDir + "/." + j.session.lease.name + "/" + j.id + "/" + name
}

// call runs text after job.sh and returns its report.
func (j *job) call(ctx context.Context, starts bool, text string) (report, error) {
	// The braces make the shell read all of the script before it runs any.
	script := fmt.Sprintf("{\n_name=%s _id=%s _cap_out=%d _cap_err=%d\n%s%s}\n",
		j.session.lease.name, j.id, j.streams[0].limit, j.streams[1].limit, jobScript(), text)
	e := daytonaapi.Execution{Command: "printf %s " + shell.Quote(script) + " | sh\n", Dir: tempDir}
	if len(e.Command) > maxCommand {
		if err := j.upload(ctx, "script", []byte(script)); err != nil {
			return report{}, err
		}
		e.Command = "sh <." + j.path("script")[len(tempDir):] + "\n"
	}
	if starts {
		j.sent = ctx.Err() == nil
	} else {
		// Not for the call that starts the job, whose process group it would kill.
		e.Timeout = int(4 * hold / time.Second)
	}
	// A command can kill a call by accident, as with "killall sh".
	for attempt := 1; ; attempt++ {
		output, err := j.session.toolbox.Execute(ctx, e, maxReport)
		if err != nil {
			return report{}, j.session.diagnose(ctx, err)
		}
		if r, ok := parseReport(output, j.id); ok {
			return r, nil
		}
		if attempt == 3 {
			return report{}, fmt.Errorf("%w: daytona: the sandbox's shell failed: %q", driver.ErrUnavailable, httpx.Excerpt(output[:min(len(output), 2048)], j.session.backend.api.Key))
		}
	}
}

func (j *job) upload(ctx context.Context, name string, data []byte) error {
	return j.session.diagnose(ctx, j.session.toolbox.Upload(ctx, j.path(name), data))
}
