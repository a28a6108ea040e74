package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/lazy"
)

const (
	maxJobs = 16

	defaultWait = time.Second            // for a job's first new output
	maxWait     = 5 * time.Minute        // for the argument wait
	pause       = 200 * time.Millisecond // the silence that ends a burst of output
	stopGrace   = 3 * time.Second
	inputWait   = 10 * time.Second
)

// jobs are a session's background commands. One is forgotten once the model has
// been told how it ended.
type jobs struct {
	mu       sync.Mutex
	byNumber map[int]*job
	starting int
}

type job struct {
	*sandbox.Process
	number   int
	terminal bool

	mu      sync.Mutex
	unread  *excerpt
	arrived chan struct{} // has a value if there was output since it was emptied
}

func (j *job) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	select {
	case j.arrived <- struct{}{}:
	default:
	}
	return j.unread.Write(p)
}

type startJobArgs struct {
	Command  string `json:"command" jsonschema:"the shell command"`
	Terminal bool   `json:"terminal,omitempty" jsonschema:"give it a terminal, for a REPL or a prompt"`
}

func (t *tools) startJob(ctx context.Context, w *workspace, args startJobArgs) (*mcp.CallToolResult, error) {
	if err := checkCommandText(args.Command); err != nil {
		return nil, err
	}
	limit := maxJobs
	if t.keys.MaxConcurrent > 0 {
		limit = min(limit, t.keys.MaxConcurrent-1) // or no other command would get a turn
	}
	if err := w.jobs.reserve(limit); err != nil {
		return nil, err
	}
	j := &job{terminal: args.Terminal, unread: t.newExcerpt(), arrived: make(chan struct{}, 1)}
	cmd := sandbox.Exec(w.program, "-c", args.Command)
	cmd.Stdout, cmd.Stderr, cmd.MergeStderr = j, j, t.abilities.MergeStderr
	if args.Terminal {
		// A model reads text, so programs are asked not to draw.
		cmd.Terminal, cmd.Env = &sandbox.Terminal{Rows: 50, Cols: 200}, []string{"TERM=dumb"}
	}
	// The job outlives this call, unless the call is canceled before it answers.
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	var err error
	if j.Process, err = sandbox.Start(life, w.shell, cmd); err != nil {
		w.jobs.add(nil)
		return nil, err
	}
	j.number = int(t.lastJob.Add(1))
	w.jobs.add(j)
	return w.jobs.report(ctx, j, defaultWait)
}

type readJobArgs struct {
	Job  int     `json:"job" jsonschema:"the job's number"`
	Wait float64 `json:"wait,omitempty" jsonschema:"the most seconds to wait for new output; the default is 1"`
}

func (t *tools) readJob(ctx context.Context, w *workspace, args readJobArgs) (*mcp.CallToolResult, error) {
	if args.Wait < 0 || args.Wait > maxWait.Seconds() {
		return nil, fmt.Errorf("wait must be from 0 to %g seconds", maxWait.Seconds())
	}
	j, err := w.jobs.find(args.Job)
	if err != nil {
		return nil, err
	}
	return w.jobs.report(ctx, j, cmp.Or(time.Duration(args.Wait*float64(time.Second)), defaultWait))
}

type writeJobArgs struct {
	Job   int    `json:"job" jsonschema:"the job's number"`
	Input string `json:"input,omitempty" jsonschema:"exact text, so end a line with a newline; on a terminal, U+0003 is Ctrl-C"`
	EOF   bool   `json:"eof,omitempty" jsonschema:"end the job's input afterwards"`
}

func (t *tools) writeJob(ctx context.Context, w *workspace, args writeJobArgs) (*mcp.CallToolResult, error) {
	j, err := w.jobs.find(args.Job)
	if err != nil {
		return nil, err
	}
	sending, cancel := context.WithTimeoutCause(ctx, inputWait, fmt.Errorf("job %d is not reading its input; the rest waits until it does", j.number))
	defer cancel()
	_, err = await(sending, func() (n int, err error) {
		if args.Input != "" {
			n, err = io.WriteString(j.Stdin(), args.Input)
		}
		if err == nil && args.EOF {
			err = j.Stdin().Close()
		}
		return n, err
	})
	if err != nil && !j.ended(pause) {
		return nil, err
	}
	return w.jobs.report(ctx, j, defaultWait)
}

type stopJobArgs struct {
	Job int `json:"job" jsonschema:"the job's number"`
}

func (t *tools) stopJob(ctx context.Context, w *workspace, args stopJobArgs) (*mcp.CallToolResult, error) {
	j, err := w.jobs.find(args.Job)
	if err != nil {
		return nil, err
	}
	_, _ = j.Stop(stopGrace) // report gives the result
	res, err := w.jobs.report(ctx, j, 0)
	if err == nil {
		res.IsError = false // it ended as it was asked to
	}
	return res, err
}

func (j *job) ended(within time.Duration) bool {
	select {
	case <-j.Done():
		return true
	default:
	}
	select {
	case <-j.Done():
		return true
	case <-time.After(within):
		return false
	}
}

// reserve takes a place for a job, which add must then fill or give back.
func (js *jobs) reserve(limit int) error {
	js.mu.Lock()
	defer js.mu.Unlock()
	if len(js.byNumber)+js.starting >= limit {
		return fmt.Errorf("there is room for %d jobs; use stop_job on one of %v", limit, slices.Sorted(maps.Keys(js.byNumber)))
	}
	js.starting++
	return nil
}

func (js *jobs) add(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.starting--
	if js.byNumber == nil {
		js.byNumber = map[int]*job{}
	}
	if j != nil {
		js.byNumber[j.number] = j
	}
}

func (js *jobs) find(number int) (*job, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.byNumber[number]; j != nil {
		return j, nil
	}
	return nil, fmt.Errorf("there is no job %d, or it has ended; the jobs are %v", number, slices.Sorted(maps.Keys(js.byNumber)))
}

// stopAll stops and forgets every job, and returns their numbers.
func (js *jobs) stopAll() []int {
	js.mu.Lock()
	all := js.byNumber
	js.byNumber = nil
	js.mu.Unlock()
	var stopping sync.WaitGroup
	for _, j := range all {
		stopping.Go(func() { _, _ = j.Stop(stopGrace) })
	}
	stopping.Wait()
	return slices.Sorted(maps.Keys(all))
}

// report waits for a job's new output, and returns it with the job's state.
func (js *jobs) report(ctx context.Context, j *job, wait time.Duration) (*mcp.CallToolResult, error) {
	j.awaitOutput(ctx, wait)
	if ctx.Err() != nil {
		return nil, ctx.Err() // a canceled call gets no answer, so the output is kept
	}
	ended := j.ended(0) // asked first, so that no output comes after the last report
	j.mu.Lock()
	output := j.unread.render("the output")
	j.unread = &excerpt{limit: j.unread.limit}
	j.mu.Unlock()
	if j.terminal {
		output = terminalCodes().ReplaceAllString(strings.ReplaceAll(output, "\r\n", "\n"), "")
	}
	if !ended {
		return textResult(fmt.Sprintf("%s[job %d is running]", output, j.number)), nil
	}
	js.mu.Lock()
	delete(js.byNumber, j.number)
	js.mu.Unlock()
	res, err := j.Wait()
	if err != nil {
		return nil, fmt.Errorf("%s[job %d was lost: %w]", output, j.number, err)
	}
	result := textResult(fmt.Sprintf("%s[job %d has ended]\n%s%s", output, j.number, renderEnding(res), renderHint(res)))
	result.IsError = !res.Success()
	return result, nil
}

// terminalCodes matches the sequences that set colours, move the cursor or name
// the window.
var terminalCodes = lazy.Regexp(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|[=>])`)

// awaitOutput returns when a burst of output is over, the job has ended, or wait
// has passed.
func (j *job) awaitOutput(ctx context.Context, wait time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var quiet <-chan time.Time
	for {
		select {
		case <-j.arrived:
			quiet = time.After(pause)
		case <-quiet:
			return
		case <-j.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}
