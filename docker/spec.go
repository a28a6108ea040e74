package docker

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"
)

const (
	workspace = "/workspace"
	home      = "/home/sandbox"
	tmp       = "/tmp"
	sh        = "/bin/sh"
)

// spec describes a container of img whose first process is args.
func (e *engine) spec(img *image, args ...string) client.ContainerCreateOptions {
	c := &e.cfg
	host := &container.HostConfig{
		AutoRemove:     !c.Keep,
		LogConfig:      container.LogConfig{Type: "none"},
		NetworkMode:    "none",
		IpcMode:        container.IPCModePrivate,
		ReadonlyRootfs: !c.WritableRoot,
		CapDrop:        []string{"ALL"},
		CapAdd:         c.Capabilities,
		SecurityOpt:    []string{"no-new-privileges:" + strconv.FormatBool(!c.NewPrivileges)},
		Runtime:        c.Runtime,
		Init:           new(false),
		Resources:      c.resources(),
	}
	if c.Network {
		host.NetworkMode = container.NetworkMode(cmp.Or(c.NetworkName, "bridge"))
	}
	host.Tmpfs, host.Mounts = e.mounts(img)
	return client.ContainerCreateOptions{
		Name:       "sandbox-" + strings.ToLower(rand.Text()),
		HostConfig: host,
		Config: &container.Config{
			Image:       img.id,
			Entrypoint:  args, // which also clears the image's CMD
			User:        c.User,
			Env:         []string{"HOME=" + home, "TMPDIR=" + tmp},
			WorkingDir:  "/",
			Labels:      e.labels(),
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
			// With StdinOnce, stdin ends when the host's connection does.
			OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		},
	}
}

func (c *Config) resources() container.Resources {
	r := container.Resources{Ulimits: []*container.Ulimit{{Name: "core"}}}
	if c.Memory != unlimited {
		r.Memory, r.MemorySwap = c.Memory, -1
		if c.Swap < unlimited-c.Memory {
			r.MemorySwap = c.Memory + c.Swap
		}
	}
	if c.CPUs < unlimited {
		r.NanoCPUs = int64(c.CPUs * 1e9)
	}
	if c.Processes != unlimited {
		r.PidsLimit = &c.Processes
	}
	return r
}

func (e *engine) mounts(img *image) (tmpfs map[string]string, binds []mount.Mount) {
	size := e.cfg.Disk
	if size == unlimited {
		size = 0
	}
	tmpfs = map[string]string{}
	// A VOLUME of the image would otherwise be a folder on disk with no cap.
	for _, dir := range slices.Concat(img.volumes, []string{workspace, home, tmp}) {
		tmpfs[path.Join("/", dir)] = fmt.Sprintf("rw,exec,nosuid,nodev,mode=1777,size=%d", size)
	}
	for _, m := range e.cfg.Mounts {
		delete(tmpfs, m.Target)
		// An older daemon leaves what is mounted below a read-only mount writable.
		shallow := !m.Writable && versions.LessThan(e.api.ClientVersion(), "1.44")
		binds = append(binds, mount.Mount{
			Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: !m.Writable,
			BindOptions: &mount.BindOptions{NonRecursive: shallow},
		})
	}
	return tmpfs, binds
}
