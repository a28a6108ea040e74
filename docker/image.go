package docker

import (
	"context"
	"fmt"
	"maps"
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

	"github.com/sandbox/sandbox/docker/internal/dockercli"
	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/lazy"
)

// An image is what Config.Image named when the provider first needed it.
type image struct {
	id      string
	user    string
	env     []string
	volumes []string
	bare    atomic.Bool // it turned out to have no shell
}

// resolve returns the image. Callers share one fetch, which outlives any of them
// that gives up.
func (d *daemon) resolve(ctx context.Context) (*image, error) {
	if img := d.image.Load(); img != nil {
		return img, nil
	}
	fetched := make(chan singleflight.Result, 1)
	d.background.Go(func() { fetched <- <-d.fetching.DoChan("", d.fetch) })
	select {
	case r := <-fetched:
		img, _ := r.Val.(*image)
		return img, r.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (d *daemon) fetch() (any, error) {
	if img := d.image.Load(); img != nil {
		return img, nil
	}
	found, err := d.inspectImage()
	missing := errdefs.IsNotFound(err)
	switch {
	case missing && d.cfg.Pull == pullNever:
		return nil, fmt.Errorf("%w: docker: the daemon has no image %s, and Pull is never", driver.ErrUnavailable, d.cfg.Image)
	case missing || err == nil && d.cfg.Pull == pullAlways:
		if err := d.pull(d.life); err != nil {
			return nil, err
		}
		found, err = d.inspectImage()
	}
	if err != nil {
		return nil, d.failure("look up the image "+d.cfg.Image, err)
	}
	img := &image{id: found.ID}
	if found.Config != nil {
		img.user, img.env, img.volumes = found.Config.User, found.Config.Env, slices.Collect(maps.Keys(found.Config.Volumes))
	}
	d.image.Store(img)
	return img, nil
}

func (d *daemon) inspectImage() (client.ImageInspectResult, error) {
	ctx, cancel := context.WithTimeout(d.life, answerLimit)
	defer cancel()
	return d.api.ImageInspect(ctx, d.cfg.Image)
}

// refusal matches a registry's words, which a daemon before version 29 passes on
// as a plain server error.
var refusal = lazy.Regexp(`unauthorized|access denied|denied:|no basic auth credentials|authorization failed`)

func (d *daemon) pull(ctx context.Context) error {
	name, err := reference.ParseNormalizedNamed(d.cfg.Image)
	if err != nil {
		return config.Invalid("Image (image)", "%s is an ID, which cannot be pulled", d.cfg.Image)
	}
	// A public image needs no credentials, so trouble with them counts only if
	// the pull fails.
	auth, authErr := dockercli.Credentials(ctx, reference.Domain(name))
	header, err := authconfig.Encode(auth)
	if err == nil {
		err = d.download(ctx, header)
	}
	if err == nil {
		return nil
	}
	kind, text := driver.ErrUnavailable, err.Error()
	if errdefs.IsUnauthorized(err) || errdefs.IsPermissionDenied(err) || refusal().MatchString(text) {
		kind, text = driver.ErrDenied, text+"; check the name, and docker login "+reference.Domain(name)
	}
	if authErr != nil {
		text += "; no credentials were sent: " + authErr.Error()
	}
	return fmt.Errorf("%w: docker: pull %s: %s", kind, d.cfg.Image, text)
}

func (d *daemon) download(ctx context.Context, auth string) error {
	d.progress("pulling " + d.cfg.Image)
	reply, err := d.api.ImagePull(ctx, d.cfg.Image, client.ImagePullOptions{RegistryAuth: auth})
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
			d.progress(describe(message))
		case time.Since(lastCount) > time.Second:
			lastCount = time.Now()
			d.progress(fmt.Sprintf("%s %d%%", describe(message), 100*message.Progress.Current/message.Progress.Total))
		}
	}
	return nil
}

func describe(m jsonstream.Message) string { return strings.TrimPrefix(m.ID+": "+m.Status, ": ") }
