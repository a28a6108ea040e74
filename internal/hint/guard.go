package hint

import (
	"fmt"
	"strings"

	"github.com/sandbox/sandbox/internal/lazy"
)

// A Guard is a path, relative to the workspace, that is protected or hidden.
type Guard struct {
	Name   string
	Hidden bool
}

var refusedFile = lazy.Regexp(`(?i)read-only file system|permission denied|resource busy|cross-device link|\bE(ROFS|ACCES|BUSY)\b`)

// Guarded names the first of the guards that a failed command complains of, or
// returns nothing.
func Guarded(stderr string, guards []Guard) string {
	if len(guards) == 0 || !refusedFile().MatchString(stderr) {
		return ""
	}
	busy := strings.Contains(strings.ToLower(stderr), "busy") // as when a parent is renamed
	for _, g := range guards {
		top, _, _ := strings.Cut(g.Name, "/")
		mentioned := strings.Contains(stderr, g.Name) || busy && strings.Contains(stderr, top)
		switch {
		case !mentioned:
		case g.Hidden:
			return fmt.Sprintf("%s is hidden from the sandbox; take it out of hide to let commands use it", g.Name)
		default:
			return fmt.Sprintf("%s is protected; take it out of protect, or of the read-only mounts, to let commands change it", g.Name)
		}
	}
	return ""
}
