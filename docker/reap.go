package docker

import (
	"context"
	"errors"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

// The labels of every container.
const (
	providerLabel = "sandbox.provider" // a random name for the provider
	ownerLabel    = "sandbox.owner"    // the process that holds it
	keepLabel     = "sandbox.keep"     // present with Config.Keep
)

func (e *engine) labels() map[string]string {
	labels := map[string]string{providerLabel: e.id, ownerLabel: self().String()}
	if e.cfg.Keep {
		labels[keepLabel] = "true"
	}
	return labels
}

// reapOrphans ends the containers of dead hosts that did not end by themselves.
// It is not cut short by Close, so that a program that runs one command reaps too.
func (e *engine) reapOrphans() {
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	if err := e.sweep(ctx, ownerLabel, orphaned); err != nil {
		e.cfg.Logger.Warn("sandbox: docker: cannot reap the containers of dead hosts", "error", err)
	}
}

// orphaned needs proof: an owner that is known to be dead, or a container that no
// live owner would have left unstarted for so long.
func orphaned(c container.Summary) bool {
	return isDead(c.Labels[ownerLabel]) || c.State == container.StateCreated && time.Since(time.Unix(c.Created, 0)) > 24*time.Hour
}

// sweep ends the containers with a label that doomed picks, or all if it is nil.
func (e *engine) sweep(ctx context.Context, label string, doomed func(container.Summary) bool) error {
	list, err := e.api.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: client.Filters{}.Add("label", label)})
	errs := []error{e.failure("list containers", err)}
	for _, c := range list.Items {
		keep := c.Labels[keepLabel] != "" && c.State != container.StateCreated
		if (doomed == nil || doomed(c)) && (!keep || c.State != container.StateExited) {
			errs = append(errs, e.destroy(ctx, c.ID, keep))
		}
	}
	return errors.Join(errs...)
}
