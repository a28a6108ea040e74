package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/kubernetes/internal/kubeapi"
)

// A pod is one sandbox, as the watch last saw it.
type pod struct {
	cluster *cluster
	name    string

	created atomic.Bool                // the API server has confirmed that
	state   atomic.Pointer[corev1.Pod] // never nil
	changed chan struct{}              // wakes awaitRunning
	stopped chan struct{}              // closed when its node says that all its containers have ended
	gone    chan struct{}              // closed when its object is

	// life ends when the pod can run nothing more, with an error that says why.
	life context.Context
	end  context.CancelCauseFunc
	// nodeLost is closed if the cluster loses touch with its node.
	nodeLost chan struct{}

	execs atomic.Int64 // those that are running
}

func newPod(c *cluster, name string) *pod {
	p := &pod{
		cluster: c, name: name, changed: make(chan struct{}, 1),
		stopped: make(chan struct{}), gone: make(chan struct{}), nodeLost: make(chan struct{}),
	}
	p.state.Store(new(corev1.Pod))
	p.life, p.end = context.WithCancelCause(context.Background())
	return p
}

func (p *pod) path() string { return p.cluster.path("pods/" + p.name) }

// observe takes a new state from the watch.
func (p *pod) observe(state *corev1.Pod) {
	p.created.Store(true)
	p.state.Store(state)
	if p.life.Err() == nil && hasLostNode(state) {
		close(p.nodeLost)
		p.end(unavailable("the pod %s is lost: its node %s has stopped answering", p.name, state.Spec.NodeName))
	}
	if err := p.fate(state); err != nil {
		p.end(err)
	}
	if hasStopped(state) && !isClosed(p.stopped) {
		close(p.stopped)
	}
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func condition(state *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range state.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func containerState(state *corev1.Pod) corev1.ContainerState {
	for _, c := range state.Status.ContainerStatuses {
		if c.Name == containerName {
			return c.State
		}
	}
	return corev1.ContainerState{}
}

// hasStopped reports whether the node says that all of a pod's containers have ended.
func hasStopped(state *corev1.Pod) bool {
	all := slices.Concat(state.Status.InitContainerStatuses, state.Status.ContainerStatuses, state.Status.EphemeralContainerStatuses)
	return containerState(state).Terminated != nil && !slices.ContainsFunc(all, func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
}

// hasLostNode recognises the mark of the node controller. A kubelet changes the two
// conditions together, unless the pod has readiness gates.
func hasLostNode(state *corev1.Pod) bool {
	return condition(state, corev1.PodReady).Status == corev1.ConditionFalse &&
		condition(state, corev1.ContainersReady).Status == corev1.ConditionTrue && len(state.Spec.ReadinessGates) == 0
}

func ranOutOfMemory(state *corev1.Pod) bool {
	ended := containerState(state).Terminated
	return ended != nil && ended.Reason == "OOMKilled" && ended.ExitCode != 0
}

// fate returns the reason that a pod will run nothing more, or nil.
func (p *pod) fate(state *corev1.Pod) error {
	disruption, container := condition(state, corev1.DisruptionTarget), containerState(state)
	switch {
	case state.Status.Reason == "Evicted":
		return unavailable("the pod %s was evicted: %s", p.name, state.Status.Message)
	case state.DeletionTimestamp != nil && disruption.Status == corev1.ConditionTrue:
		return unavailable("the pod %s was evicted: %s (%s)", p.name, disruption.Message, disruption.Reason)
	case state.DeletionTimestamp != nil:
		return p.deleted()
	case state.Status.Phase == corev1.PodFailed && state.Status.Reason != "":
		return unavailable("the node has ended or refused the pod %s: %s (%s)", p.name, state.Status.Message, state.Status.Reason)
	case ranOutOfMemory(state):
		return unavailable("the pod %s has run out of memory; raise memory. Files in the workspace, HOME and /tmp count too", p.name)
	case container.Terminated != nil && container.Terminated.Reason == "StartError":
		return unavailable("the image %s cannot start, and needs %s for that: %s", p.cluster.cfg.Image, sh, container.Terminated.Message)
	case container.Terminated != nil:
		return unavailable("the first process of the pod %s has exited with code %d", p.name, container.Terminated.ExitCode)
	case state.Status.Phase == corev1.PodFailed:
		return unavailable("the pod %s has failed before its container started", p.name)
	}
	for _, c := range slices.Concat(state.Status.InitContainerStatuses, state.Status.ContainerStatuses) {
		if err := stuck(c); err != nil {
			return err
		}
	}
	return nil
}

func (p *pod) deleted() error {
	return unavailable("the pod %s was deleted by someone else, or because its lease of %v (lease) was not renewed", p.name, p.cluster.cfg.Lease)
}

var refusedPull = lazy.Regexp(`(?i)unauthorized|forbidden|denied|authorization failed`)

// stuck returns an error for a container that the kubelet would go on retrying.
func stuck(c corev1.ContainerStatus) error {
	waiting := c.State.Waiting
	if waiting == nil {
		return nil
	}
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "SignatureValidationFailed":
		if refusedPull().MatchString(waiting.Message) {
			return denied("cannot pull the image %s: %s; check its name, and pull_secrets", c.Image, waiting.Message)
		}
		return unavailable("cannot pull the image %s: %s", c.Image, waiting.Message)
	case "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
		return unavailable("cannot start the image %s: %s (%s)", c.Image, waiting.Message, waiting.Reason)
	}
	return nil
}

// awaitRunning waits until the pod's container runs. A pod that is slow has its events
// read, less and less often, because its status does not say why.
func (p *pod) awaitRunning(ctx context.Context) error {
	var noRoom <-chan time.Time
	pause, latest := 3*time.Second, "it has no events"
	slow := time.NewTimer(pause)
	defer slow.Stop()
	for {
		state := p.state.Load()
		if containerState(state).Running != nil {
			return nil
		}
		scheduling := condition(state, corev1.PodScheduled)
		if scheduling.Reason != corev1.PodReasonUnschedulable {
			noRoom = nil
		} else if noRoom == nil {
			noRoom = time.After(p.cluster.cfg.ScheduleTimeout)
		}

		select {
		case <-p.changed:
		case <-p.life.Done():
			return context.Cause(p.life)
		case <-noRoom:
			return unavailable("no node has room for the pod: %s To wait for one, raise schedule_timeout", scheduling.Message)
		case <-slow.C:
			if event := p.latestEvent(ctx); event != "" && event != latest {
				latest = event
				p.cluster.progress(latest)
			}
			if strings.Contains(latest, "no runtime for") {
				return unavailable("the node lacks the runtime of runtime_class: %s", latest)
			}
			pause = min(2*pause, 30*time.Second)
			slow.Reset(pause)
		case <-ctx.Done():
			return fmt.Errorf("the pod %s is still %s: %s", p.name, cmp.Or(state.Status.Phase, corev1.PodPending), latest)
		}
	}
}

// latestEvent returns nothing after a failure, since events are only a courtesy.
func (p *pod) latestEvent(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var events corev1.EventList
	_ = p.cluster.api.Try(ctx, kubeapi.Request{
		Method: http.MethodGet, Path: p.cluster.path("events"), Reply: &events,
		Query: url.Values{"fieldSelector": {"involvedObject.name=" + p.name}},
	})
	if len(events.Items) == 0 {
		return ""
	}
	return events.Items[len(events.Items)-1].Message // their names end in the time
}

// explain returns the reason for the pod's end in place of err, if the watch brings
// one soon. An exec notices the end first, and cannot tell the cause.
func (p *pod) explain(ctx context.Context, err error) error {
	select {
	case <-p.life.Done():
		return context.Cause(p.life)
	case <-time.After(3 * time.Second):
	case <-ctx.Done():
	}
	return err
}
