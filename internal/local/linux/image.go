//go:build linux && (amd64 || arm64)

package linux

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/internal/local/confine"
	"github.com/sandbox/sandbox/internal/local/fault"
	"github.com/sandbox/sandbox/internal/local/hostview"
	"github.com/sandbox/sandbox/internal/local/spawn"
	"github.com/sandbox/sandbox/internal/preset"
)

// chooseImageView is chooseView for an image, which brings its own programs.
func (b *base) chooseImageView() {
	b.view = &hostview.View{System: []string{"/sys/devices/system/cpu"}, Links: map[string]string{}}
	b.env = preset.MergeEnv(b.madeUpEnv(), b.Env, b.FixedEnv)
}

// showsHost reports whether commands see a chosen part of the host's system files.
func (b *base) showsHost() bool { return b.view != nil && b.Image == nil }

// addImage puts the config's image, if it has one, beneath root.
func (n *namespaces) addImage(root *confine.Root) error {
	image := n.Image
	if image == nil {
		return nil
	}
	folder := confine.ImageBind(image.Dir)
	if err := statResolved(folder.Source, &folder.Stat); err != nil {
		return fault.Unavailable("look at the image's folder: %w", err)
	}
	if image.Writable && n.uid < 0 && int(folder.Stat.Uid) != os.Geteuid() {
		return config.Invalid("WritableRoot (writable_root)", "%s belongs to another user, so commands could change none of it; chown -R it to this one", image.Dir)
	}
	// This leaves the mount's ids as they are, since an overlay cannot have them
	// mapped before Linux 5.19.
	folder.System = !kernelAtLeast(5, 19)
	root.Binds = append(root.Binds, folder)
	root.Image = &confine.Image{Writable: image.Writable, UID: image.UID, GID: image.GID}
	for _, path := range slices.Sorted(maps.Keys(image.Files)) {
		root.Files = append(root.Files, confine.File{Path: path, Content: image.Files[path], Mode: 0o644})
	}
	if n.Network {
		if err := n.addResolverFiles(root); err != nil {
			return err
		}
	}
	slices.SortStableFunc(root.Binds, func(a, b confine.Bind) int { return strings.Compare(a.Target, b.Target) })
	return nil
}

// addResolverFiles shows the host's, which go with the host's network.
func (n *namespaces) addResolverFiles(root *confine.Root) error {
	for _, target := range resolverFiles {
		b := confine.Bind{Target: target, System: true}
		var err error
		if b.Source, err = filepath.EvalSymlinks(target); err == nil {
			err = statResolved(b.Source, &b.Stat)
		}
		switch {
		case err == nil && !n.covered(target):
			root.Binds = append(root.Binds, b)
		case err != nil && !isAbsent(err):
			return fault.Unavailable("look at what the sandbox is to see: %w", err)
		}
	}
	return nil
}

// checkImageMapped refuses a writable root that a root host could not give to the
// sandbox's user. The image is the first bind, as its target is the root.
func checkImageMapped(root *confine.Root) error {
	if root.Image != nil && root.Image.Writable && root.Binds[0].File == 0 {
		return fault.Unsupported("writable_root: as root, it needs an id-mapped mount of the image, which its file system or this " +
			"kernel refuses; keep the image on ext4, XFS or Btrfs, or run as an ordinary user")
	}
	return nil
}

// explainOverlay names the cause if a step of an image's failed, and is otherwise nil.
func explainOverlay(failed *spawn.StepError) error {
	switch failed.Step {
	case confine.StepOverlay:
		return fault.Unsupported("image and rootfs do not work here: %w; the kernel must have overlayfs, and the image's folder must be on a "+
			"local file system with nothing mounted inside it", failed)
	case confine.StepProbeOverlay:
		return fault.Unsupported("writable_root does not work here: %w; it needs Linux 6.6 or later, with CONFIG_TMPFS_XATTR", failed)
	}
	return nil
}
