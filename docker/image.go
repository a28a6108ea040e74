package docker

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
	"golang.org/x/sync/singleflight"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/dockercli"
)

// An image is what Config.Image named when the provider first needed it.
type image struct {
	id      string
	user    string
	volumes []string
	bare    atomic.Bool // it turned out to have no shell
}

// resolve returns the image. Callers share one fetch, which outlives any of them
// that gives up.
func (e *engine) resolve(ctx context.Context) (*image, error) {
	if img := e.image.Load(); img != nil {
		return img, nil
	}
	fetched := make(chan singleflight.Result, 1)
	e.background.Go(func() { fetched <- <-e.fetching.DoChan("", e.fetch) })
	select {
	case r := <-fetched:
		img, _ := r.Val.(*image)
		return img, r.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *engine) fetch() (any, error) {
	if img := e.image.Load(); img != nil {
		return img, nil
	}
	found, err := e.inspectImage()
	missing := errdefs.IsNotFound(err)
	switch {
	case missing && e.cfg.Pull == pullNever:
		return nil, fmt.Errorf("%w: docker: the daemon has no image %s, and Pull is never", driver.ErrUnavailable, e.cfg.Image)
	case missing || err == nil && e.cfg.Pull == pullAlways:
		if err := e.pull(e.life); err != nil {
			return nil, err
		}
		found, err = e.inspectImage()
	}
	if err != nil {
		return nil, e.failure("look up the image "+e.cfg.Image, err)
	}
	img := &image{id: found.ID}
	if found.Config != nil {
		img.user, img.volumes = found.Config.User, slices.Collect(maps.Keys(found.Config.Volumes))
	}
	e.image.Store(img)
	return img, nil
}

func (e *engine) inspectImage() (client.ImageInspectResult, error) {
	ctx, cancel := context.WithTimeout(e.life, answerLimit)
	defer cancel()
	return e.api.ImageInspect(ctx, e.cfg.Image)
}

// refusal matches a registry's words, which the daemon passes on as a plain
// server error.
var refusal = regexp.MustCompile(`unauthorized|access denied|denied:|no basic auth credentials|authorization failed`)

func (e *engine) pull(ctx context.Context) error {
	name, err := reference.ParseNormalizedNamed(e.cfg.Image)
	if err != nil {
		return config.Invalid("Image (image)", "%s is an ID, which cannot be pulled", e.cfg.Image)
	}
	// A public image needs no credentials, so trouble with them counts only if
	// the pull fails.
	auth, authErr := dockercli.Credentials(ctx, reference.Domain(name))
	header, err := authconfig.Encode(auth)
	if err == nil {
		err = e.download(ctx, header)
	}
	if err == nil {
		return nil
	}
	kind, text := driver.ErrUnavailable, err.Error()
	if refusal.MatchString(text) {
		kind, text = driver.ErrDenied, text+"; check the name, and docker login "+reference.Domain(name)
	}
	if authErr != nil {
		text += "; no credentials were sent: " + authErr.Error()
	}
	return fmt.Errorf("%w: docker: pull %s: %s", kind, e.cfg.Image, text)
}

func (e *engine) download(ctx context.Context, auth string) error {
	e.progress("pulling " + e.cfg.Image)
	reply, err := e.api.ImagePull(ctx, e.cfg.Image, client.ImagePullOptions{RegistryAuth: auth})
	if err != nil {
		return err
	}
	defer reply.Close()
	var lastCount time.Time
	for message, err := range reply.JSONMessages(ctx) {
		counts := message.Progress != nil && message.Progress.Total > 0
		switch {
		case err != nil:
			return err
		case message.Error != nil:
			return message.Error
		case !counts:
			e.progress(describe(message))
		case time.Since(lastCount) > time.Second:
			lastCount = time.Now()
			e.progress(fmt.Sprintf("%s %d%%", describe(message), 100*message.Progress.Current/message.Progress.Total))
		}
	}
	return nil
}

func describe(m jsonstream.Message) string { return strings.TrimPrefix(m.ID+": "+m.Status, ": ") }

// progress runs on a goroutine where the caller could not recover a panic.
func (e *engine) progress(message string) {
	defer func() {
		if v := recover(); v != nil {
			e.cfg.Logger.Warn("sandbox: docker: Progress panicked", "panic", v)
		}
	}()
	if e.cfg.Progress != nil && message != "" {
		e.cfg.Progress(message)
	}
}
