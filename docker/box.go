package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/driver"
)

// A box is a container, attached to its first process.
type box struct {
	e    *engine
	name string
	link *link

	stdout, stderr outlet
	keep           bool // it was used, and Config.Keep is set
	warmed         bool // it came from the pool

	watching context.Context // ends when the box is discarded
	unwatch  context.CancelFunc
	ooms     atomic.Int64 // how often it ran out of memory
}

var errImageGone = fmt.Errorf("%w: docker: the image was removed from the daemon", driver.ErrUnavailable)

// create makes a container and attaches to it, so that no output is missed.
func (e *engine) create(ctx context.Context, img *image, spec client.ContainerCreateOptions) (*box, error) {
	b := &box{e: e, name: spec.Name}
	b.watching, b.unwatch = context.WithCancel(context.Background())
	_, err := e.api.ContainerCreate(ctx, spec)
	switch {
	case errdefs.IsNotFound(err) && strings.Contains(strings.ToLower(err.Error()), "no such image"):
		e.image.CompareAndSwap(img, nil)
		return b, errImageGone
	case errdefs.IsInvalidArgument(err):
		return b, fmt.Errorf("%w docker settings: %s", driver.ErrInvalid, err.Error())
	case err != nil:
		return b, e.failure("create a container", err)
	}
	attached, err := e.api.ContainerAttach(ctx, b.name, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return b, e.failure("attach to a container", err)
	}
	b.link = newLink(attached.HijackedResponse, &b.stdout, &b.stderr)
	defer context.AfterFunc(ctx, b.unwatch)()
	b.watchMemory()
	return b, nil
}

// prepare returns a container that setUp has made ready. The work goes on if ctx
// ends, because a container whose creation was cut short could not be removed.
func (e *engine) prepare(ctx context.Context, img *image, spec client.ContainerCreateOptions, setUp func(context.Context, *box) error) (*box, error) {
	ready, failed := make(chan *box), make(chan error, 1)
	e.background.Go(func() {
		limited, cancel := context.WithTimeout(context.Background(), startLimit)
		defer cancel()
		b, err := e.create(limited, img, spec)
		if err == nil && ctx.Err() == nil {
			err = setUp(limited, b)
		}
		if err != nil {
			_ = b.discard() // Close tries again
			failed <- err
			return
		}
		if ctx.Err() == nil {
			select {
			case ready <- b:
				return
			case <-ctx.Done():
			}
		}
		_ = b.discard()
	})
	select {
	case b := <-ready:
		return b, nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *box) start(ctx context.Context) error {
	_, err := b.e.api.ContainerStart(ctx, b.name, client.ContainerStartOptions{})
	return b.e.failure("start a container of "+b.e.cfg.Image, err)
}

func (b *box) watchMemory() {
	filters := client.Filters{}.Add("type", "container").Add("container", b.name).Add("event", "oom")
	events := b.e.api.Events(b.watching, client.EventsListOptions{Filters: filters})
	b.e.background.Go(func() {
		for {
			select {
			case <-events.Messages:
				b.ooms.Add(1)
			case <-events.Err: //nolint:errcheck // the box was discarded, or its link reports the lost daemon
				return
			}
		}
	})
}

const killed = 128 + 9

// outcome blames a failure on memory if the container has run out of it more
// than before times. The daemon's report may come a little after the kill.
func (b *box) outcome(code int, before int64) driver.Outcome {
	for start := time.Now(); code == killed && b.ooms.Load() == before && time.Since(start) < time.Second; {
		time.Sleep(5 * time.Millisecond)
	}
	if code != 0 && b.ooms.Load() > before {
		return driver.Outcome{ExitCode: code, Reason: driver.Memory}
	}
	return driver.Outcome{ExitCode: code}
}

// interrupt kills the container and passes on the output that is on its way.
func (b *box) interrupt() {
	ctx, cancel := context.WithTimeout(context.Background(), 7*time.Second)
	defer cancel()
	if _, err := b.e.api.ContainerKill(ctx, b.name, client.ContainerKillOptions{}); err == nil {
		select {
		case <-b.link.done:
		case <-ctx.Done():
		}
	}
}

// discard hangs up and ends the container. A nil error proves that it is dead.
func (b *box) discard() error {
	b.unwatch()
	if b.link != nil {
		b.link.close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	err := b.e.destroy(ctx, b.name, b.keep)
	if err != nil {
		b.e.littered.Store(true)
		b.e.cfg.Logger.Warn("sandbox: docker: a container is left", "container", b.name, "error", err)
	}
	return err
}

// destroy kills a container, and waits until it is removed or, to keep it,
// stopped.
func (e *engine) destroy(ctx context.Context, name string, keep bool) (err error) {
	until := container.WaitConditionRemoved
	if keep {
		until = container.WaitConditionNotRunning
		_, err = e.api.ContainerKill(ctx, name, client.ContainerKillOptions{})
	} else {
		_, err = e.api.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	}
	if keep && err == nil || errdefs.IsConflict(err) { // it was ending already
		_, err = e.wait(ctx, name, until)()
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return e.failure("end the container "+name, err)
}

// wait returns once the daemon is watching. The function that it returns must be
// called, and gives the exit code.
func (e *engine) wait(ctx context.Context, name string, until container.WaitCondition) func() (int, error) {
	waiting := e.api.ContainerWait(ctx, name, client.ContainerWaitOptions{Condition: until})
	return func() (int, error) {
		select {
		case err := <-waiting.Error:
			return 0, err
		case reply := <-waiting.Result:
			if reply.Error != nil && reply.Error.Message != "" {
				return 0, errors.New(reply.Error.Message)
			}
			return int(reply.StatusCode), nil
		}
	}
}

func (b *box) lost() error {
	return fmt.Errorf("%w: docker: lost track of the container %s: it was killed, or the daemon at %s went away", driver.ErrUnavailable, b.name, b.e.api.DaemonHost())
}

// An outlet writes to whatever it was last pointed at, or nowhere.
type outlet struct {
	mu sync.Mutex
	w  io.Writer
}

func (o *outlet) point(w io.Writer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.w = w
}

func (o *outlet) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.w == nil {
		return len(p), nil
	}
	return o.w.Write(p)
}
