package protect

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/config"
)

// The limits on one resolution.
const (
	maxGuards  = 2000
	maxEntries = 2_000_000
	// longestPath leaves room to name a guard below another folder.
	longestPath = 3000
	maxLinks    = 40
)

// A resolution finds the guards that the rules stand for, as the host's files are now.
type resolution struct {
	*Rules
	placeholders *Placeholders
	guards       map[string]Guard
	listings     map[string][]fs.DirEntry
	entries      int
}

// Resolve returns the guards, outer ones first. It makes and holds a placeholder
// for each path that is missing. A pattern stands for what it matches now.
func (r *Rules) Resolve(placeholders *Placeholders) ([]Guard, error) {
	if r.Empty() {
		return nil, nil
	}
	res := &resolution{Rules: r, placeholders: placeholders, guards: map[string]Guard{}, listings: map[string][]fs.DirEntry{}}
	// Outer paths go first, so that no placeholder is made inside a guard.
	rules := slices.SortedFunc(slices.Values(r.rules), func(a, b rule) int { return strings.Compare(a.literalPath(), b.literalPath()) })
	for _, rule := range rules {
		if err := res.apply(rule); err != nil {
			return nil, err
		}
	}
	if err := res.guardOtherNames(); err != nil {
		return nil, err
	}
	guards := res.outermost()
	if len(guards) > maxGuards {
		return nil, config.Invalid("Protect or Hide", "they match %d paths and the limit is %d; name the folders that hold them", len(guards), maxGuards)
	}
	return guards, nil
}

// apply adds the guards that one rule stands for.
func (r *resolution) apply(rule rule) error {
	if err := r.holdNamed(rule); err != nil || !rule.isPattern() {
		return err
	}
	if err := r.follow(rule.literalPath(), rule.kind, false); err != nil {
		return err
	}
	if !slices.Contains(rule.parts, "**") {
		if err := r.holdInMatches(rule); err != nil {
			return err
		}
	}
	return r.match(rule.base, rule.parts, rule.kind)
}

// holdNamed guards the path that a rule names outright, if any, even if it is missing.
func (r *resolution) holdNamed(rule rule) error {
	if !rule.isPattern() {
		return r.follow(rule.literalPath(), rule.kind, true)
	}
	if folder, ok := rule.wholeFolder(); ok {
		return r.follow(folder, rule.kind, true)
	}
	return nil
}

// holdInMatches guards the name that ends a pattern such as packages/*/.envrc, in each
// folder that the wildcards match, even where that name is missing.
func (r *resolution) holdInMatches(pattern rule) error {
	at, last := slices.IndexFunc(pattern.parts, hasWildcard), len(pattern.parts)-1
	if at < 0 || at == last || pattern.parts[last] != "*" && hasWildcard(pattern.parts[last]) {
		return nil // it ends in no name, as certs/*/*.key does
	}
	parent := rule{base: pattern.base, parts: pattern.parts[:at]}.literalPath()
	entries, err := r.list(parent, pattern.kind)
	if err != nil {
		return err
	}
	var folders []string
	for _, entry := range entries {
		if name := parent + "/" + entry.Name(); matches(pattern.parts[at], entry.Name()) && isUsersFolder(name) {
			folders = append(folders, name)
		}
	}
	if len(r.guards)+len(folders) > maxGuards { // each placeholder holds a descriptor
		return config.Invalid("Protect or Hide", "they stand for more than %d paths; name the folders that hold them", maxGuards)
	}
	for _, folder := range folders {
		inner := rule{folder, pattern.parts[at+1:], pattern.kind}
		err := r.holdNamed(inner)
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
			err = r.follow(folder, ReadOnly, false) // a command could make it writable
		}
		if err == nil {
			err = r.holdInMatches(inner)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isUsersFolder reports whether name leads to a folder that is not a placeholder.
func isUsersFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir() && !isPlaceholder(info)
}

// matches reports whether a name fits one part of a pattern, or is that part.
func matches(part, name string) bool {
	fits, _ := path.Match(part, name)
	return fits || part == name
}

// add guards a path, unless it has a stronger guard.
func (r *resolution) add(name string, kind Kind, isDir bool) {
	if kind > r.guards[name].Kind {
		r.guards[name] = Guard{Path: name, Kind: kind, IsDir: isDir}
	}
}

// inherited returns the strongest guard that a path has from its parents.
func (r *resolution) inherited(name string) (kind Kind) {
	for dir := path.Dir(name); dir != name; name, dir = dir, path.Dir(dir) {
		if g := r.guards[dir]; g.Kind != Pinned {
			kind = max(kind, g.Kind)
		}
	}
	return kind
}

// outermost returns the guards that add to those of their parents.
func (r *resolution) outermost() (guards []Guard) {
	for _, name := range slices.Sorted(maps.Keys(r.guards)) {
		if g := r.guards[name]; g.Kind > r.inherited(name) {
			guards = append(guards, g)
		}
	}
	return guards
}

// writableRoot returns the host folder through which commands can change a path.
func (r *Rules) writableRoot(name string) (root string, ok bool) {
	at := slices.IndexFunc(r.writable, func(dir string) bool { return within(name, dir) })
	if at < 0 {
		return "", false
	}
	return r.writable[at], true
}

// follow guards what a path leads to, and pins each link on the way. With create,
// a path that is missing gets a placeholder.
func (r *resolution) follow(name string, kind Kind, create bool) error {
	at, rest, isDir := "/", strings.Split(name, "/"), true
	for links := 0; len(rest) > 0; {
		next := path.Join(at, rest[0])
		rest = rest[1:]
		root, writable := r.writableRoot(next)
		if writable && next != root && create && r.inherited(next) == 0 {
			if err := r.placeholders.Hold(root, next, true); err != nil {
				return err
			}
		}
		info, err := os.Lstat(next)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENAMETOOLONG):
			return nil
		case errors.Is(err, fs.ErrPermission):
			r.add(at, kind, true) // a command could open that folder up again
			return nil
		case err != nil:
			return fmt.Errorf("find what to protect or hide: %w", err)
		case info.Mode().Type() == fs.ModeSymlink:
			target, err := os.Readlink(next)
			if err != nil {
				return fmt.Errorf("find what to protect or hide: %w", err)
			}
			r.add(next, Pinned, false)
			if links++; links > maxLinks {
				return nil
			}
			if within(target, sandboxWorkspace) && !within(target, r.workspace) && r.workspace != "" {
				target = r.workspace + target[len(sandboxWorkspace):]
			}
			if path.IsAbs(target) {
				at = "/"
			}
			rest = append(strings.Split(target, "/"), rest...)
		case !info.IsDir() && len(rest) > 0:
			// Such as the file .git of a linked worktree, which says where the folder is.
			if create {
				r.add(next, ReadOnly, false)
			}
			return nil
		default:
			at, isDir = next, info.IsDir()
		}
	}
	if kind != Hidden || !within(r.workspace, at) {
		r.add(at, kind, isDir)
	}
	return nil
}

// list returns a folder's entries. One that cannot be searched is guarded whole, or
// a command could keep its files from being found.
func (r *resolution) list(dir string, kind Kind) ([]fs.DirEntry, error) {
	if entries, ok := r.listings[dir]; ok {
		return entries, nil
	}
	entries, err := readDir(dir)
	switch {
	case errors.Is(err, fs.ErrPermission) || len(dir) > longestPath:
		return nil, r.follow(dir, kind, false)
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("find what to protect or hide: %w", err)
	}
	if r.entries += len(entries); r.entries > maxEntries {
		return nil, config.Invalid("Protect or Hide", "finding them takes more than %d entries; use patterns that begin with a folder", maxEntries)
	}
	r.listings[dir] = entries
	return entries, nil
}

// readDir fails for a folder whose entries can be listed but not looked up.
func readDir(dir string) ([]fs.DirEntry, error) { return os.ReadDir(dir + "/.") }

// match guards the paths below dir that the parts of a pattern match.
func (r *resolution) match(dir string, parts []string, kind Kind) error {
	switch {
	case len(parts) == 0:
		return r.follow(dir, kind, false)
	case parts[0] == "**":
		if err := r.match(dir, parts[1:], kind); err != nil || len(parts) == 1 {
			return err
		}
	case len(parts) == 1 && parts[0] == "*":
		if err := r.closeFolder(dir, kind); err != nil {
			return err
		}
	}
	entries, err := r.list(dir, kind)
	for _, entry := range entries {
		if err != nil {
			break
		}
		if parts[0] == "**" {
			if entry.IsDir() {
				err = r.match(dir+"/"+entry.Name(), parts, kind)
			}
		} else if matches(parts[0], entry.Name()) {
			err = r.match(dir+"/"+entry.Name(), parts[1:], kind)
		}
	}
	return err
}

// closeFolder guards a folder whose every entry matches, so that none can be added.
func (r *resolution) closeFolder(dir string, kind Kind) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil
	}
	if dir == r.workspace {
		kind = ReadOnly // commands start in it
	}
	return r.follow(dir, kind, false)
}

// walk calls visit for each entry at and below name that is not a folder.
func (r *resolution) walk(name string, isDir bool, kind Kind, visit func(name string, info fs.FileInfo) error) error {
	if !isDir {
		info, err := os.Lstat(name)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return fmt.Errorf("find what to protect or hide: %w", err)
		}
		return visit(name, info)
	}
	entries, err := r.list(name, kind)
	for _, entry := range entries {
		if err == nil {
			err = r.walk(name+"/"+entry.Name(), entry.IsDir(), kind, visit)
		}
	}
	return err
}

// guardOtherNames guards the files that links in a protected folder lead to, as a
// git hook often is one, and then the hard links to every guarded file.
func (r *resolution) guardOtherNames() error {
	linked := map[fileID]Kind{}
	note := func(info fs.FileInfo, kind Kind) {
		if id, shared := identify(info); shared {
			linked[id] = max(linked[id], kind)
		}
	}
	for _, g := range r.outermost() {
		if _, writable := r.writableRoot(g.Path); g.Kind == Pinned || !writable {
			continue
		}
		err := r.walk(g.Path, g.IsDir, g.Kind, func(name string, info fs.FileInfo) error {
			note(info, g.Kind)
			if info.Mode().Type() != fs.ModeSymlink {
				return nil
			}
			if target, err := os.Stat(name); err == nil && target.Mode().IsRegular() {
				note(target, ReadOnly)
				return r.follow(name, ReadOnly, false)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if len(linked) == 0 || r.workspace == "" {
		return nil
	}
	return r.walk(r.workspace, true, slices.Max(slices.Collect(maps.Values(linked))), func(name string, info fs.FileInfo) error {
		if id, shared := identify(info); shared && linked[id] != 0 {
			r.add(name, linked[id], false)
		}
		return nil
	})
}

// A fileID tells a file from all others.
type fileID struct{ device, inode uint64 }
