package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/containerd/errdefs"
	containertypes "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/protect"
)

// A container is one that has been created, with its control connection.
type container struct {
	daemon  *daemon
	name    string
	warm    bool
	control *connection // nil if it was never attached to
	// memoryLimit and processLimit are the Config's, or a one-off command's own.
	memoryLimit, processLimit int64
	// stdout and stderr take the first process's output.
	stdout, stderr switchWriter

	used      atomic.Bool // so Config.Keep applies to it
	commanded atomic.Bool // a command has been given to it
	removed   atomic.Bool // the daemon has said so

	covers       map[string]cover
	placeholders protect.Placeholders

	memory    memoryWatch
	allowance allowance
	spares    spares
	witness   *witness // nil unless it is warm and could have one

	standingBy atomic.Bool // the first process has been told to serve a session
	scripting  sync.Mutex  // held while it runs a script
}

func (c *container) keep() bool { return c.daemon.cfg.Keep && c.used.Load() }

// Destroy implements [remote.Service].
func (d *daemon) Destroy(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	name := containerName(id)
	stored, known := d.containers.Load(name)
	if !known {
		return d.end(ctx, name, false)
	}
	c := stored.(*container)
	if err := c.destroy(ctx); err != nil {
		return err
	}
	d.containers.Delete(name)
	c.placeholders.Release()
	return nil
}

// destroy hangs up and ends the container. A nil error proves that it is dead.
func (c *container) destroy(ctx context.Context) error {
	c.spares.close()
	c.witness.close()
	if c.control != nil {
		c.memory.stop()
		c.control.close()
	}
	if c.removed.Load() {
		return nil
	}
	return c.daemon.end(ctx, c.name, c.keep())
}

// end kills a container, and waits until it is removed or, to keep it, stopped.
func (d *daemon) end(ctx context.Context, name string, keep bool) error {
	var err error
	if keep {
		_, err = d.api.ContainerKill(ctx, name, client.ContainerKillOptions{})
		if err == nil || errdefs.IsConflict(err) { // a conflict means that it was ending already
			_, err = d.wait(ctx, name, containertypes.WaitConditionNotRunning)()
		}
	} else {
		_, err = d.api.ContainerRemove(ctx, name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		if errdefs.IsConflict(err) {
			_, err = d.wait(ctx, name, containertypes.WaitConditionRemoved)()
		}
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return d.failure("end the container "+name, err)
}

// kill kills the container, unless it has ended already.
func (c *container) kill(ctx context.Context) error {
	_, err := c.daemon.api.ContainerKill(ctx, c.name, client.ContainerKillOptions{})
	if err != nil && !errdefs.IsNotFound(err) && !errdefs.IsConflict(err) {
		return c.daemon.failure("kill the container "+c.name, err)
	}
	return nil
}

// errAfterExit is in the error of a wait whose exit code is good all the same.
var errAfterExit = errors.New("the container has exited, but")

// wait returns once the daemon is watching. The function that it returns must be
// called, and gives the exit code.
func (d *daemon) wait(ctx context.Context, name string, until containertypes.WaitCondition) func() (int, error) {
	waiting := d.api.ContainerWait(ctx, name, client.ContainerWaitOptions{Condition: until})
	return func() (int, error) {
		select {
		case err := <-waiting.Error:
			return 0, err
		case reply := <-waiting.Result:
			if reply.Error != nil && reply.Error.Message != "" {
				return int(reply.StatusCode), fmt.Errorf("%w: %s", errAfterExit, reply.Error.Message)
			}
			return int(reply.StatusCode), nil
		}
	}
}

func (c *container) lost() error {
	return fmt.Errorf("%w: docker: lost track of the container %s: it was killed, or the daemon at %s went away", driver.ErrUnavailable, c.name, c.daemon.api.DaemonHost())
}
