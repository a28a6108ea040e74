package hostview

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An install root is never shown whole, since that is where tools keep
// credentials: .cargo/credentials.toml, .condarc, pip.conf, etc/npmrc. Only the
// parts that hold programs and libraries are.
var (
	programDirs = []string{"bin", "sbin", "shims", "condabin"}
	commonParts = []string{"bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"}

	// layouts adds parts to a root that has the marker.
	layouts = []struct {
		marker string
		parts  []string
	}{
		{"pyvenv.cfg", []string{"pyvenv.cfg"}},
		{"shims", []string{"shims", "versions", "version", "plugins"}}, // pyenv, rbenv and their kin
		{"conda-meta", []string{"condabin", "ssl", "man", "compiler_compat", "*-conda-*", "go"}},
		{"pkg/tool", []string{"pkg", "src", "api", "misc", "go.env", "VERSION"}}, // Go
		{"lib/modules", []string{"conf", "jmods", "release"}},                    // a JDK
		{"bin/mvn", []string{"boot", "conf/logging"}},
		{"Cellar", []string{"Cellar", "opt"}}, // Homebrew
	}
)

// addToolchain shows the install that the folder of programs dir belongs to.
func (v *View) addToolchain(dir string) {
	resolved, _ := v.host.resolve(dir)
	if !slices.Contains(programDirs, filepath.Base(resolved)) {
		return
	}
	known := v.covers(resolved)
	v.add(&v.Tools, dir)
	if v.host.exists(resolved + "/rustup") {
		v.addRustup()
	}
	root := filepath.Dir(resolved)
	if known || v.holdsHome(root) || root == "/tmp" || root == "/var" {
		return
	}
	parts := commonParts
	if filepath.Base(root) == ".local" {
		parts = []string{"lib"} // share has keyrings and histories
	}
	for _, layout := range layouts {
		if v.host.exists(root + "/" + layout.marker) {
			parts = slices.Concat(parts, layout.parts)
		}
	}
	v.addParts(root, parts)
	if base := venvBase(root); base != "" && !WithinAny(root, v.writable) {
		v.addToolchain(base)
	}
}

func (v *View) addParts(root string, patterns []string) {
	for _, pattern := range patterns {
		first, rest, _ := strings.Cut(pattern, "/")
		for _, name := range v.host.list(root) {
			if match, _ := filepath.Match(first, name); !match {
				continue
			}
			// A part that is a link to elsewhere is only as visible as its target.
			path := filepath.Join(root, name, rest)
			if resolved, _ := v.host.resolve(path); v.covers(resolved) || resolved == path {
				v.add(&v.Tools, path)
			}
		}
	}
}

// venvBase returns the folder of the interpreter that a virtualenv was made from.
func venvBase(root string) string {
	if info, err := os.Lstat(root + "/pyvenv.cfg"); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	text, _ := os.ReadFile(root + "/pyvenv.cfg")
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (v *View) addRustup() {
	home, _ := v.host.resolve(cmp.Or(os.Getenv("RUSTUP_HOME"), os.Getenv("HOME")+"/.rustup"))
	if entry := "RUSTUP_HOME=" + home; home != "" && !slices.Contains(v.Env, entry) {
		v.addParts(home, []string{"settings.toml", "toolchains", "update-hashes"})
		v.Env = append(v.Env, entry)
	}
}

// addLinkedToolchains shows the installs that links in dir lead to, as from
// /usr/local/bin/node to /opt/node/bin/node.
func (v *View) addLinkedToolchains(dir string) {
	dir, _ = v.host.resolve(dir)
	if !v.covers(dir) || WithinAny(dir, v.writable) || slices.Contains(v.searched, dir) {
		return
	}
	v.searched = append(v.searched, dir)
	for _, target := range v.host.targets(dir) {
		if !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		if !v.covers(target) && !strings.HasPrefix(target, "/bin/") {
			v.addToolchain(filepath.Dir(target))
			if resolved, _ := v.host.resolve(target); resolved != "" {
				v.addToolchain(filepath.Dir(resolved))
			}
		}
	}
}

// Install returns the paths to mount so that a hidden program runs: the parts of
// its install that hold programs and libraries, or else the program alone. If it is
// to be found through PATH, its whole folder is among them.
func (v *View) Install(program string, onPath bool) []string {
	more := &View{System: v.System, Links: map[string]string{}, homes: v.homes, writable: v.writable, host: new(survey)}
	resolved, _ := more.host.resolve(program)
	more.addToolchain(filepath.Dir(program))
	more.addToolchain(filepath.Dir(resolved))
	paths := slices.DeleteFunc(more.Tools, v.covers)
	if onPath {
		program = filepath.Dir(program)
	}
	for _, needed := range []string{program, resolved} {
		if !v.covers(needed) && !WithinAny(needed, paths) {
			paths = append(paths, needed)
		}
	}
	if len(paths) == 0 {
		paths = []string{program} // it is in view, but the sandbox's user cannot reach it
	}
	slices.Sort(paths)
	return paths
}
