package daytona

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/daytonaapi"
	"github.com/sandbox/sandbox/internal/httpx"
)

// A lease is a sandbox that has been asked for, and so must be deleted.
type lease struct {
	name     string
	answered chan struct{} // closed once box and err are set
	box      daytonaapi.Sandbox
	err      error
}

// start returns a sandbox that is ready, or deletes what there is of it.
func (b *backend) start(ctx context.Context, lifetime int64) (s *session, err error) {
	starting, cancel := context.WithTimeout(ctx, b.cfg.StartTimeout)
	defer cancel()
	spec := b.spec
	spec.Name, spec.TTL = "sandbox-"+httpx.NewID(), lifetime
	b.cfg.Progress("creating Daytona sandbox " + spec.Name)

	l := &lease{name: spec.Name, answered: make(chan struct{})}
	go func() {
		defer close(l.answered)
		l.box, l.err = b.api.Create(starting, b.background, spec)
	}()
	defer func() { // also if Progress panics
		if s == nil {
			_, _ = b.release(l) // Close reports a failure
		}
	}()

	toolbox, state, err := b.await(starting, l)
	switch {
	case err == nil:
		return newSession(b, l, toolbox), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case starting.Err() != nil:
		return nil, fmt.Errorf("%w: daytona: the sandbox did not start within StartTimeout (start_timeout) of %v: %s", driver.ErrUnavailable, b.cfg.StartTimeout, state)
	}
	return nil, err
}

// await waits for a sandbox to start. It also says how far that got.
func (b *backend) await(ctx context.Context, l *lease) (_ *daytonaapi.Toolbox, progress string, _ error) {
	select {
	case <-l.answered:
	case <-ctx.Done():
		select {
		case <-l.answered: // at once, if it was waiting to try again
		case <-time.After(50 * time.Millisecond):
			return nil, "Daytona has not answered", ctx.Err()
		}
	}
	if l.err != nil {
		return nil, l.err.Error(), l.err
	}
	box := l.box
	for pause, last := 100*time.Millisecond, ""; ; pause = min(pause*5/4, time.Second) {
		progress = "its state is " + cmp.Or(box.State, "unknown")
		if box.State != last {
			b.cfg.Progress("Daytona sandbox " + l.name + ": " + box.State)
			last = box.State
		}
		switch box.State {
		case "started":
			if !b.cfg.Network && box.NetworkBlockAll != nil && !*box.NetworkBlockAll {
				return nil, progress, fmt.Errorf("%w: daytona: the server did not accept the blocking of the network; set Network to run with it open", driver.ErrUnavailable)
			}
			toolbox, err := b.api.Toolbox(ctx, box)
			return toolbox, progress, err
		case "error", "build_failed", "stopped", "paused", "archived", "destroying", "destroyed":
			return nil, progress, fmt.Errorf("%w: daytona: the sandbox failed to start: %s", driver.ErrUnavailable, describe(box))
		}
		err := httpx.Sleep(ctx, pause)
		if err == nil {
			box, err = b.api.Get(ctx, box.ID)
		}
		if err != nil {
			return nil, progress, err
		}
	}
}

func describe(box daytonaapi.Sandbox) string {
	if box.ErrorReason == "" {
		return "its state is " + box.State
	}
	return "its state is " + box.State + ": " + box.ErrorReason
}

// release deletes a sandbox. If that is slow, it goes on in the background and
// release returns false and nil.
func (b *backend) release(l *lease) (deleted bool, _ error) {
	done := make(chan error, 1)
	b.deleting.Go(func() {
		err := b.delete(l)
		if err != nil {
			err = fmt.Errorf("%w: daytona: the sandbox %s is left to expire: %v", driver.ErrUnavailable, l.name, err) //nolint:errorlint // its sentinel would be about a command
			b.cfg.Logger.Warn("sandbox: delete", "error", err.Error())
			b.mu.Lock()
			defer b.mu.Unlock()
			if len(b.undeleted) < 100 {
				b.undeleted = append(b.undeleted, err)
			}
		}
		done <- err
	})
	select {
	case err := <-done:
		return err == nil, err
	case <-time.After(b.timing.deleteWait):
		return false, nil
	}
}

func (b *backend) delete(l *lease) error {
	<-l.answered
	var lateUntil time.Time // until when a missing sandbox may yet appear
	if l.err != nil {
		switch e, ok := errors.AsType[*daytonaapi.Error](l.err); {
		case ok && e.Uncertain:
			lateUntil = time.Now().Add(b.timing.lateCreate)
		case ok && e.Status == http.StatusBadRequest: // a failed start leaves a sandbox behind
		default:
			return nil
		}
	}
	// Daytona refuses to delete a sandbox that is still starting.
	ctx, cancel := context.WithTimeout(b.background, time.Hour)
	defer cancel()
	ref := cmp.Or(l.box.ID, l.name)
	return httpx.Backoff{First: b.api.Backoff.First, Max: b.api.Backoff.Max}.Do(ctx, func() error {
		err := b.api.Delete(ctx, ref)
		e, ok := errors.AsType[*daytonaapi.Error](err)
		switch {
		case !ok || ctx.Err() != nil:
			return err
		case e.Status == http.StatusNotFound && (e.Uncertain || time.Now().After(lateUntil)):
			return nil
		case e.Status == http.StatusConflict:
			if box, _ := b.api.Get(ctx, ref); box.DesiredState == "destroyed" {
				return nil
			}
		case e.Status != 0 && e.Status != http.StatusNotFound && e.Status != http.StatusTooManyRequests && !e.Uncertain:
			return err
		}
		return httpx.Again(err, e.RetryAfter)
	})
}
