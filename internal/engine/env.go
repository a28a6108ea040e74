package engine

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/config"
)

const fallbackPath = "/usr/local/bin:/usr/bin:/bin"

// readEnv takes from the host's environment what the allow list names.
func (s *settings) readEnv() error {
	for _, name := range s.PassEnv {
		if name == "" || strings.ContainsAny(strings.TrimSuffix(name, "*"), "=*\x00 ") {
			name, _, _ = strings.Cut(name, "=")
			return config.Invalid("PassEnv (pass_env)", "the entry at %q is not a name or a prefix ending in *; values go in Command.Env", name)
		}
	}
	allowed := append([]string{"LANG", "LANGUAGE", "LC_*"}, s.PassEnv...)
	s.env = []string{"PATH=" + hostSearchPath()}
	for _, entry := range os.Environ() {
		key, _, _ := strings.Cut(entry, "=")
		// A prefix must not undo what makes the sandbox's folders private.
		private := key == "HOME" || key == "TMPDIR"
		if key != "PATH" && slices.ContainsFunc(allowed, func(name string) bool {
			prefix, isPrefix := strings.CutSuffix(name, "*")
			return key == name || isPrefix && !private && strings.HasPrefix(key, prefix)
		}) {
			s.env = append(s.env, entry)
		}
	}
	return nil
}

// hostSearchPath is the host's PATH without relative entries, which would find
// the workspace's files.
func hostSearchPath() string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	if len(dirs) == 0 {
		return fallbackPath
	}
	return strings.Join(dirs, ":")
}

// mergeEnv joins lists of KEY=value entries. A later list wins.
func mergeEnv(lists ...[]string) []string {
	var merged []string
	index := map[string]int{}
	for _, list := range lists {
		for _, entry := range list {
			key, _, _ := strings.Cut(entry, "=")
			if at, seen := index[key]; seen {
				merged[at] = entry
				continue
			}
			index[key] = len(merged)
			merged = append(merged, entry)
		}
	}
	return merged
}

func lookupEnv(env []string, key string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, key+"="); ok {
			return value
		}
	}
	return ""
}

// candidates lists the paths to try for a program, in order.
func candidates(name string, env []string) []string {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	const most = 256
	dirs := filepath.SplitList(lookupEnv(env, "PATH"))
	paths := make([]string, 0, len(dirs))
	for _, dir := range dirs[:min(len(dirs), most)] {
		if dir == "" {
			dir = "."
		}
		if len(dir)+len(name) < 4095 {
			paths = append(paths, dir+"/"+name)
		}
	}
	return paths
}
