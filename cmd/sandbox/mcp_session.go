package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"sync/atomic"

	"github.com/sandbox/sandbox"
)

var errReplaced = errors.New("the sandbox was lost and has been replaced: its processes and temporary files are gone. " +
	"This call was not carried out; make again what you need, then repeat it")

// A lazySession starts at the first tool call, since clients start their servers
// ahead of need and a remote sandbox costs money. It is replaced if it is lost.
type lazySession struct {
	backend *sandbox.Backend
	files   fs.FS // copied in first, unless nil

	turn    chan struct{} // a lock on current that a canceled call stops waiting for
	current *workspace
}

// A workspace is a session that knows its own path.
type workspace struct {
	*sandbox.Session
	dir     string
	suspect atomic.Bool // a call has found it unavailable
}

func newLazySession() *lazySession { return &lazySession{turn: make(chan struct{}, 1)} }

func (l *lazySession) get(ctx context.Context) (*workspace, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	old := l.current
	if old != nil && old.alive(ctx) {
		return old, nil
	}
	// The old one is given up only once a new one works: in an outage, both fail.
	w, err := l.start(ctx)
	if err != nil {
		return nil, fmt.Errorf("start the sandbox: %w", err)
	}
	l.current = w
	if old != nil {
		_ = old.Close()
		return nil, errReplaced
	}
	return w, nil
}

func (l *lazySession) start(ctx context.Context) (*workspace, error) {
	s, err := sandbox.NewSession(ctx, l.backend)
	if err != nil {
		return nil, err
	}
	if l.files != nil {
		err = s.CopyIn(ctx, ".", l.files)
	}
	var res sandbox.Result
	if err == nil {
		res, err = s.Run(ctx, sandbox.Shell("pwd"))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return &workspace{Session: s, dir: strings.TrimSuffix(res.Stdout, "\n")}, nil
}

func (w *workspace) alive(ctx context.Context) bool {
	if !w.suspect.Load() {
		return true
	}
	_, err := w.Run(ctx, sandbox.Shell(":"))
	if err == nil {
		w.suspect.Store(false)
	}
	return !errors.Is(err, sandbox.ErrUnavailable)
}

// relative turns an absolute path in the workspace, such as a model has seen in
// a command's output, into the name that the file methods take.
func (w *workspace) relative(name string) string {
	if rest, ok := strings.CutPrefix(path.Clean(name)+"/", w.dir+"/"); ok && path.IsAbs(w.dir) {
		return path.Clean(rest)
	}
	return name
}
