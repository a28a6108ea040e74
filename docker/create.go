package docker

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/internal/remote"
	"github.com/sandbox/sandbox/internal/remote/posix"
)

//go:embed boot.sh
var bootSource string

var bootScript = posix.Compact(bootSource)

var (
	errImageGone = fmt.Errorf("%w: docker: the image was removed from the daemon", driver.ErrUnavailable)
	errNoShell   = fmt.Errorf("%w: docker: the image has no %s and env", driver.ErrUnavailable, sh)
	// missingShell matches what runc, crun and gVisor say of a missing first program.
	missingShell = lazy.Regexp(`(?i)/bin/sh\W.*(no such file|not found|not a directory)`)
	// droppedLimit matches the warning of a daemon that ignores a limit.
	droppedLimit = lazy.Regexp(`(?i)discarded|limited without`)
)

func containerName(id string) string { return "sandbox-" + id }

// Create implements [remote.Service]. Once the image is there, it goes on even if
// ctx ends, because a container whose creation was cut short could not be removed.
func (d *daemon) Create(ctx context.Context, spec remote.Spec) (*remote.Sandbox, error) {
	img, err := d.resolve(ctx)
	if err != nil {
		return nil, remote.NothingCreated(err)
	}
	starting, cancel := context.WithTimeout(spec.Background, startLimit)
	defer cancel()
	if img.bare.Load() {
		return d.createBare(starting, img, spec)
	}

	options := d.options(spec.ID, img, sh, "-c", posix.Library()+bootScript(), "sh")
	for _, dir := range []string{workspace, home, tmp} {
		if options.HostConfig.Tmpfs[dir] != "" {
			options.Config.Cmd = append(options.Config.Cmd, dir)
		}
	}
	ours := int64(sessionProcesses + execProcesses)
	witnessed := spec.Warm && d.canWitness()
	switch {
	case witnessed:
		ours = oneOffProcesses + witnessProcesses
	case spec.Request != nil && !needsExec(spec.Request):
		ours = oneOffProcesses
	}
	if len(d.cfg.AllowHosts)+len(d.cfg.Secrets) > 0 {
		ours += execProcesses // for the relay's threads
	}
	c, err := d.create(starting, img, spec, options, ours)
	if err != nil {
		return nil, err
	}
	c.warm = spec.Warm
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := c.boot(starting); err != nil {
		if errors.Is(err, errNoShell) {
			img.bare.Store(true)
			return nil, remote.CreateAgain(err)
		}
		return nil, err
	}
	if d.guards != nil && d.guards.named {
		if err := c.checkCovers(starting, c.covers); err != nil {
			return nil, err
		}
	}
	c.used.Store(!spec.Warm && ctx.Err() == nil)
	if witnessed {
		c.witness = c.startWitness(starting)
	}
	if spec.Warm && c.witness == nil {
		c.standBy()
		c.prepareSpare(0)
	}
	return &remote.Sandbox{
		Workspace: workspace, Mounts: c.daemon.cfg.Mounts,
		Exec: c.exec, NewJob: c.newJob, RunScript: c.runScript, Explain: c.explainFileError, Hint: c.coverHint, Lost: c.control.done,
	}, nil
}

// create makes a container and attaches to it, so that no output is missed. Its
// limit on processes has room for that many of ours.
func (d *daemon) create(ctx context.Context, img *image, spec remote.Spec, options client.ContainerCreateOptions, ours int64) (*container, error) {
	c := &container{daemon: d, name: options.Name, memoryLimit: d.cfg.Memory, processLimit: d.cfg.Processes}
	if req := spec.Request; req != nil {
		c.memoryLimit, c.processLimit = cmp.Or(req.Limits.Memory, unlimited), cmp.Or(req.Limits.Processes, unlimited)
	}
	if c.memoryLimit < leastMemory {
		return nil, remote.NothingCreated(config.Invalid("Limits.Memory", "%d bytes is under Docker's least, 6 MiB", c.memoryLimit))
	}
	c.allowance.granted, c.allowance.updating = ours, make(chan struct{}, 1)
	ulimits := options.HostConfig.Ulimits
	options.HostConfig.Resources = d.cfg.resources(c.memoryLimit)
	options.HostConfig.Ulimits = append(options.HostConfig.Ulimits, ulimits...)
	options.HostConfig.PidsLimit = c.pidsLimit(ours)
	d.containers.Store(c.name, c) // from here on, Destroy has something to release
	if d.guards != nil {
		var err error
		if c.covers, err = d.guards.covers(&c.placeholders); err != nil {
			return nil, err
		}
		options.HostConfig.Mounts = d.withCovers(options.HostConfig.Mounts, c.covers)
	}
	if d.podman {
		if err := d.checkPodmanMounts(options.HostConfig.Mounts); err != nil {
			return nil, err
		}
	}
	created, err := d.api.ContainerCreate(ctx, options)
	switch {
	case errdefs.IsNotFound(err) && strings.Contains(strings.ToLower(err.Error()), "no such image"):
		d.image.CompareAndSwap(img, nil)
		return nil, remote.CreateAgain(errImageGone)
	case errdefs.IsInvalidArgument(err):
		return nil, fmt.Errorf("%w docker settings: %s", driver.ErrInvalid, err.Error())
	case err != nil:
		return nil, d.failure("create a container", err)
	}
	if i := slices.IndexFunc(created.Warnings, droppedLimit().MatchString); i >= 0 {
		return nil, fmt.Errorf("docker: the daemon would not enforce a limit; enable it there, or set it to unlimited: %s: %w", created.Warnings[i], errors.ErrUnsupported)
	}

	attached, err := d.api.ContainerAttach(ctx, c.name, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil && d.podman && !*options.HostConfig.Init { // so its first process is our shell
		// Podman has looked for the first program by now, but only a start says so.
		if err := c.start(ctx); err != nil && missingShell().MatchString(err.Error()) {
			img.bare.Store(true)
			return nil, remote.CreateAgain(errNoShell)
		}
	}
	if err != nil {
		return nil, d.failure("attach to a container", err)
	}
	c.control = newConnection(attached.HijackedResponse, &c.stdout, &c.stderr, false)
	c.watchMemory(ctx)
	return c, nil
}

// boot starts the container, and waits until boot.sh is ready for its line.
func (c *container) boot(ctx context.Context) error {
	var said posix.Complaint
	report := newAnswer("")
	c.stdout.set(report)
	c.stderr.set(&said)
	if err := c.start(ctx); err != nil {
		if missingShell().MatchString(err.Error()) {
			return errNoShell
		}
		return err
	}
	select {
	case line := <-report.line:
		switch line {
		case "ready":
			return nil
		case "bare":
			return errNoShell
		}
		return config.Invalid("Image (image)", "its user %s; remove that folder from the image, or make it writable", line)
	case <-c.control.done:
		return fmt.Errorf("%w: docker: a container of %s ended as it started: %s", driver.ErrUnavailable, c.daemon.cfg.Image, &said)
	case <-ctx.Done():
		return c.daemon.failure("start a container", ctx.Err())
	}
}

// start starts the container. If its runtime cannot make a read-only mount
// read-only all the way down, later containers leave out what is mounted below.
func (c *container) start(ctx context.Context) error {
	_, err := c.daemon.api.ContainerStart(ctx, c.name, client.ContainerStartOptions{})
	if err == nil {
		return nil
	}
	err = c.daemon.failure("start a container of "+c.daemon.cfg.Image, err)
	if strings.Contains(err.Error(), "rro is not supported") {
		c.daemon.lacksRecursiveReadOnly.Store(true)
		return remote.CreateAgain(err)
	}
	return err
}

// newJob runs a one-off command in the first process where it can. A warm container with
// no witness uses an exec instead, because the daemon reports an exec's exit code in
// milliseconds, but a container's only after clean-up.
func (c *container) newJob(launch *posix.Launch, kind remote.Kind) remote.Job {
	c.used.Store(true)
	c.commanded.Store(true)
	if kind == remote.OneOffCommand && (!c.warm || c.witness != nil) && !needsExec(launch.Request()) {
		return &oneOffJob{container: c, req: launch.Request(), launch: launch, trailer: launch.Trailer}
	}
	return c.newSessionJob(launch, kind)
}

// needsExec reports whether a one-off run must go the way of a session's command. It
// may need the container's first process for something else, or be too long for that
// shell, which reads its line a byte at a time.
func needsExec(req *driver.Request) bool {
	const longest = 32 << 10
	size := len(strings.Join(req.Args, " ")) + len(strings.Join(req.Env, " "))
	return req.Terminal != nil || req.Attach != nil || req.Collect != nil || size > longest
}
