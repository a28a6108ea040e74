package sandbox_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/driver"
)

// These tests give the front a scripted driver, to inject what a real backend
// does only by chance.

type scripted func(context.Context, *driver.Request) (driver.Outcome, error)

func (f scripted) Run(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
	return f(ctx, req)
}
func (scripted) Close() error { return nil }

func sleeper(startUp, running time.Duration) scripted {
	return func(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
		time.Sleep(startUp)
		req.Started()
		select {
		case <-time.After(running):
			return driver.Outcome{}, nil
		case <-ctx.Done():
			return driver.Outcome{}, ctx.Err()
		}
	}
}

func printer(text string) scripted {
	return func(_ context.Context, req *driver.Request) (driver.Outcome, error) {
		req.Started()
		for _, b := range []byte(text) {
			_, _ = req.Stdout.Write([]byte{b})
		}
		return driver.Outcome{}, nil
	}
}

var anything = sandbox.Exec("x")

func TestStartUpIsNotChargedToTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		res, err := sandbox.NewBackend(sleeper(time.Hour, 29*time.Second), driver.Options{}).Run(t.Context(), anything)
		require.NoError(t, errors.Join(err, res.Err()))
		assert.Equal(t, 29*time.Second, res.Usage.Wall)

		res, err = sandbox.NewBackend(sleeper(time.Hour, time.Hour), driver.Options{}).Run(t.Context(), anything)
		require.NoError(t, err)
		assert.True(t, res.TimedOut)
		assert.Equal(t, 30*time.Second, res.Usage.Wall)
	})
}

func TestUnconfirmedKillIsAnErrorNotATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		res, err := sandbox.NewBackend(scripted(func(ctx context.Context, req *driver.Request) (driver.Outcome, error) {
			req.Started()
			<-ctx.Done()
			return driver.Outcome{}, driver.ErrUnavailable
		}), driver.Options{}).Run(t.Context(), anything)
		require.ErrorIs(t, err, sandbox.ErrUnavailable)
		assert.False(t, res.TimedOut || res.Success())
	})
}

func TestMaxConcurrentQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := sandbox.NewBackend(sleeper(0, 20*time.Second), driver.Options{MaxConcurrent: 2})
		start := time.Now()
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				res, err := p.Run(t.Context(), anything)
				assert.NoError(t, errors.Join(err, res.Err()), "waiting is not charged to the timeout")
			})
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := p.Run(ctx, anything)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
		callers.Wait()
		assert.Equal(t, time.Minute, time.Since(start))

		for range 6 {
			callers.Go(func() {
				_, err := p.Run(t.Context(), anything)
				assert.ErrorIs(t, err, sandbox.ErrClosed)
			})
		}
		synctest.Wait()
		require.NoError(t, p.Close())
		callers.Wait()
	})
}

func TestCancelCauseIsKept(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.ErrNoProgress)
	_, err := sandbox.NewBackend(printer(""), driver.Options{}).Run(ctx, anything)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, io.ErrNoProgress)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestBrokenWriterIsNeverASuccess(t *testing.T) {
	for want, write := range map[string]func(chan struct{}) (int, error){
		"panic: boom":   func(chan struct{}) (int, error) { panic("boom") },
		"short write":   func(chan struct{}) (int, error) { return 0, nil },
		"closed pipe":   func(chan struct{}) (int, error) { return 0, io.ErrClosedPipe },
		"still blocked": func(release chan struct{}) (int, error) { <-release; return 1, nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			release := make(chan struct{})
			defer close(release)
			var calls atomic.Int32
			cmd := anything
			cmd.Stdout = writerFunc(func([]byte) (int, error) { calls.Add(1); return write(release) })
			res, err := sandbox.NewBackend(printer("abc"), driver.Options{}).Run(t.Context(), cmd)
			require.ErrorContains(t, err, want)
			assert.ErrorContains(t, err, "Stdout")
			assert.Equal(t, []any{-1, "abc", int32(1)}, []any{res.ExitCode, res.Stdout, calls.Load()})
		})
	}
}

func TestTruncationKeepsTheLongestValidPrefix(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		text, limit := "", 1+random.IntN(20)
		for range random.IntN(10) {
			text += string([]rune("aé世😀")[random.IntN(4)])
		}
		want := text[:min(limit, len(text))]
		for !utf8.ValidString(want) {
			want = want[:len(want)-1]
		}
		res, err := sandbox.NewBackend(printer(text), driver.Options{MaxOutput: int64(limit)}).Run(t.Context(), anything)
		require.NoError(t, err)
		require.Equal(t, want, res.Stdout)
		require.Equal(t, len(text) > limit, res.Truncated)
	}
}

func TestOversizedOrOddInputRunsNothing(t *testing.T) {
	many := fstest.MapFS{}
	for i := range driver.MaxFiles + 1 {
		many[strings.Repeat("f", i%2+1)+time.Duration(i).String()] = &fstest.MapFile{}
	}
	p := sandbox.NewBackend(scripted(func(context.Context, *driver.Request) (driver.Outcome, error) {
		t.Error("it ran")
		return driver.Outcome{}, nil
	}), driver.Options{})
	for want, cmd := range map[string]sandbox.Command{
		"Args: Args and Env together": sandbox.Exec("x", make([]string, 200_000)...),
		"Env: entry 0 holds a NUL":    {Args: anything.Args, Env: []string{"A=\x00"}},
		"Env: entry 1 is not":         {Args: anything.Args, Env: []string{"A=1", "a.b=1"}},
		"Dir: holds a NUL":            {Args: anything.Args, Dir: "\x00"},
		"more than 100000":            {Args: anything.Args, Files: many},
		"not a regular file":          {Args: anything.Args, Files: fstest.MapFS{"p": {Mode: fs.ModeNamedPipe}}},
		"Files: stat":                 {Args: anything.Args, Files: os.DirFS("/no/such/folder")},
	} {
		_, err := p.Run(t.Context(), cmd)
		require.ErrorIs(t, err, sandbox.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

// lying is a session whose sandbox makes up its files.
type lying struct {
	driver.Session
	tree []driver.File
}

func (l lying) Run(context.Context, *driver.Request) (driver.Outcome, error) { panic("unused") }
func (l lying) Close() error                                                 { return nil }
func (l lying) NewSession(context.Context) (driver.Session, error)           { return l, nil }

func (l lying) Read(context.Context, string) (io.ReadCloser, error) {
	return io.NopCloser(rand.NewChaCha8([32]byte{})), nil
}

func (l lying) Walk(_ context.Context, _ string, visit func(driver.File) error) error {
	for _, f := range l.tree {
		f.Open = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("x")), nil }
		if err := visit(f); err != nil {
			return err
		}
	}
	return nil
}

func TestSandboxsAnswersAreNotTrusted(t *testing.T) {
	for _, tree := range [][]driver.File{
		{{Name: "../out"}},
		{{Name: "/out"}},
		{{Name: "a", Mode: fs.ModeSymlink, Link: "."}, {Name: "a/b", Mode: fs.ModeSymlink, Link: ".."}},
		{{Name: "a", Mode: fs.ModeDir}, {Name: "a", Mode: fs.ModeSymlink, Link: "."}, {Name: "a/b", Mode: fs.ModeSymlink, Link: ".."}},
	} {
		s, err := sandbox.NewSession(t.Context(), sandbox.NewBackend(lying{tree: tree}, driver.Options{}))
		require.NoError(t, err)
		dir := t.TempDir()
		require.ErrorIs(t, s.CopyOut(t.Context(), ".", dir+"/dst"), sandbox.ErrInvalid)
		assert.NoFileExists(t, dir+"/out")
		assert.NoFileExists(t, dir+"/dst/b")
	}
	s, err := sandbox.NewSession(t.Context(), sandbox.NewBackend(lying{}, driver.Options{}))
	require.NoError(t, err)
	_, err = s.ReadFile(t.Context(), "endless")
	require.ErrorContains(t, err, "over 64MiB; stream it with Open")

	r, err := s.Open(t.Context(), "left open")
	require.NoError(t, err)
	require.NoError(t, s.Close())
	_, err = r.Read(make([]byte, 1))
	require.ErrorIs(t, err, sandbox.ErrClosed)
}

func TestProviderWithoutSessionsSaysSo(t *testing.T) {
	for _, p := range []sandbox.Provider{sandbox.NewBackend(printer(""), driver.Options{}), sandbox.ProviderFunc(nil)} {
		_, err := sandbox.NewSession(t.Context(), p)
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestResult(t *testing.T) {
	res := sandbox.Result{ExitCode: 137, Reason: sandbox.ReasonMemory, Stderr: strings.Repeat("世", 1000) + "the end\n"}
	exit, ok := errors.AsType[*sandbox.ExitError](res.Err())
	require.True(t, ok)
	assert.Regexp(t, `^sandbox: exit code 137 \(memory\): \.\.\.世+the end$`, exit.Error())
	assert.Less(t, len(exit.Stderr), 1100)

	text, err := json.Marshal(res)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"reason":"memory"`)
	var again sandbox.Result
	require.NoError(t, json.Unmarshal(text, &again))
	assert.Equal(t, res, again)
}
