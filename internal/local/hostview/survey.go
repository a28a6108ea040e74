package hostview

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/local/symlinks"
)

// A survey looks at the host's files for one view, and at each of them only once. It
// holds facts and no decisions, so it can be begun before the view's settings are known.
// It is safe for concurrent use.
type survey struct {
	files       memo[file]
	names       memo[[]string]
	linkTargets memo[[]string]
}

// surveyedAhead is what LookAhead has begun, until a view takes it.
var surveyedAhead atomic.Pointer[survey]

// LookAhead looks, in the background, at the files that a view for searchPath is likely to
// need. The next call of [New] uses what it has found, whatever that call's arguments.
func LookAhead(searchPath string) {
	host := new(survey)
	surveyedAhead.Store(host)
	go newView(host, searchPath, false, nil)
}

func takeSurvey() *survey {
	if host := surveyedAhead.Swap(nil); host != nil {
		return host
	}
	return new(survey)
}

// A file is what a survey knows of a path.
type file struct {
	exists bool
	target string // if it is a link
}

func (s *survey) file(path string) file {
	return s.files.get(path, func(path string) file {
		info, err := os.Lstat(path)
		if err != nil || info.Mode().Type() != os.ModeSymlink {
			return file{exists: err == nil}
		}
		target, err := os.Readlink(path)
		return file{exists: err == nil, target: target}
	})
}

func (s *survey) exists(path string) bool { return s.file(path).exists }

// list returns the names in a folder, in order.
func (s *survey) list(dir string) []string {
	return s.names.get(dir, func(dir string) (names []string) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	})
}

func (s *survey) targets(dir string) []string { return s.linkTargets.get(dir, symlinks.Targets) }

// resolve follows the links in path and returns those that it met. It returns
// an empty path if there is nothing at the end.
func (s *survey) resolve(path string) (string, map[string]string) {
	links := map[string]string{}
	resolved, rest := "/", strings.Split(path, "/")
	for hops := 0; len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		if rest = rest[1:]; next == resolved {
			continue
		}
		found := s.file(next)
		if !found.exists {
			return "", nil
		}
		if found.target == "" {
			resolved = next
			continue
		}
		if hops++; hops > 40 {
			return "", nil
		}
		if links[next] = found.target; filepath.IsAbs(found.target) {
			resolved = "/"
		}
		rest = append(strings.Split(found.target, "/"), rest...)
	}
	return resolved, links
}

// A memo remembers one result for each path.
type memo[T any] struct {
	mu      sync.Mutex
	results map[string]*result[T]
}

type result[T any] struct {
	once  sync.Once
	value T
}

// get waits for another caller only if that is looking at the same path.
func (m *memo[T]) get(path string, look func(string) T) T {
	m.mu.Lock()
	if m.results == nil {
		m.results = map[string]*result[T]{}
	}
	r := m.results[path]
	if r == nil {
		r = new(result[T])
		m.results[path] = r
	}
	m.mu.Unlock()
	r.once.Do(func() { r.value = look(path) })
	return r.value
}
