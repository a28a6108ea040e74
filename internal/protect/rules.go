// Package protect turns the protect and hide keys into the list of host paths that
// a backend has to mount over. It follows each route by which a command could get
// around a path: links, other names of a file, and making a path that is missing.
package protect

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/config"
)

// A Kind is what a Guard does to its path. A later kind includes the earlier ones.
type Kind int

// The kinds of guard.
const (
	// Pinned paths cannot be renamed, replaced or removed.
	Pinned Kind = iota + 1
	// ReadOnly paths cannot be changed either.
	ReadOnly
	// Hidden paths cannot be read either.
	Hidden
)

// A Guard is one path on the host, with no link among its parents. A backend must
// also keep those parents from being renamed.
type Guard struct {
	Path  string
	Kind  Kind
	IsDir bool
}

// sandboxWorkspace is the name that commands have for the workspace.
const sandboxWorkspace = "/workspace"

// Rules are the checked protect and hide keys of a provider.
type Rules struct {
	workspace string
	writable  []string
	rules     []rule
}

// A rule is a path or a pattern, as its parts below a folder.
type rule struct {
	base  string
	parts []string
	kind  Kind
}

func (r rule) isPattern() bool { return slices.ContainsFunc(r.parts, hasWildcard) }

// wholeFolder returns the folder of a rule such as hooks/* or hooks/**/*.
func (r rule) wholeFolder() (folder string, ok bool) {
	at := slices.IndexFunc(r.parts, hasWildcard)
	if at < 0 || !slices.Contains([]string{"*", "**/*"}, path.Join(r.parts[at:]...)) {
		return "", false
	}
	return rule{base: r.base, parts: r.parts[:at]}.literalPath(), true
}

func hasWildcard(part string) bool { return strings.ContainsAny(part, "*?[") }

// New checks the two keys. workspace and writable, which lists every host folder
// that commands can change, hold no links. aliases are other absolute names of the
// workspace that an entry may begin with.
func New(workspace string, writable, protect, hide []string, aliases ...string) (*Rules, error) {
	r := &Rules{workspace: workspace, writable: writable}
	prefixes := slices.Concat([]string{workspace}, aliases, []string{sandboxWorkspace})
	for _, key := range []struct {
		name    string
		entries []string
		kind    Kind
	}{{"Protect (protect)", protect, ReadOnly}, {"Hide (hide)", hide, Hidden}} {
		if len(key.entries) > 0 && workspace == "" {
			return nil, config.Invalid(key.name, "it names paths in a host folder, so set Workspace (workspace) too")
		}
		if len(key.entries) > maxGuards {
			return nil, config.Invalid(key.name, "it has %d entries and the limit is %d", len(key.entries), maxGuards)
		}
		for _, entry := range key.entries {
			parts, problem := parse(entry, prefixes)
			if problem == "" && len(parts) == 0 && key.kind == Hidden {
				problem = "is the whole workspace"
			}
			if problem != "" {
				return nil, config.Invalid(key.name, "%q %s", entry, problem)
			}
			r.rules = append(r.rules, rule{workspace, parts, key.kind})
		}
	}
	return r, nil
}

// parse returns the parts of an entry below the workspace, or what is wrong with it.
func parse(entry string, prefixes []string) (parts []string, problem string) {
	name := filepath.ToSlash(strings.TrimSpace(entry))
	switch {
	case name == "" || strings.ContainsRune(name, 0):
		return nil, "is not a path"
	case name[0] == '!':
		return nil, "is an exception, which is not supported; for a name that begins with !, write ./ before it"
	case name == "~" || strings.HasPrefix(name, "~/"):
		return nil, "is not relative to the workspace; the home folder is hidden unless you mount it"
	case strings.Contains(name, `\`) && !hasWildcard(name):
		return nil, "has a backslash; separate folders with /"
	case hasWildcard(name) && !strings.Contains(strings.TrimSuffix(name, "/"), "/"):
		name = "**/" + name // as in a .gitignore
	case name[0] == '/' || filepath.IsAbs(name):
		name = path.Clean(name)
		at := slices.IndexFunc(prefixes, func(prefix string) bool { return prefix != "" && within(name, prefix) })
		if at < 0 {
			return nil, "is outside the workspace; for a path in it, leave out the first /"
		}
		name = "./" + name[len(prefixes[at]):]
	}
	if name = path.Clean(name); name == "." {
		return nil, ""
	}
	parts = strings.Split(name, "/")
	if parts[0] == ".." {
		return nil, "is outside the workspace"
	}
	for _, part := range parts {
		if _, err := path.Match(part, ""); err != nil && hasWildcard(part) {
			return nil, "is not a valid pattern"
		}
	}
	// A folder's guard covers all below it, also what is made later.
	if last := len(parts) - 1; last > 0 && parts[last] == "**" {
		parts = parts[:last]
	}
	return slices.CompactFunc(parts, func(a, b string) bool { return a == "**" && b == "**" }), ""
}

// AddReadOnly protects a host path, as a read-only mount of it asks for.
func (r *Rules) AddReadOnly(hostPath string) {
	r.rules = append(r.rules, rule{base: hostPath, kind: ReadOnly})
}

// Empty reports whether there is nothing to guard.
func (r *Rules) Empty() bool { return len(r.rules) == 0 }

// Paths returns the host paths, some of them patterns, that may need a placeholder.
func (r *Rules) Paths() (paths []string) {
	for _, rule := range r.rules {
		paths = append(paths, rule.literalPath())
	}
	return paths
}

// literalPath reads the rule as a path. A name such as [id].js is both.
func (r rule) literalPath() string { return path.Join(append([]string{r.base}, r.parts...)...) }

func within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
}
