//go:build unix

package reexec

import (
	"os"

	"github.com/sandbox/sandbox/internal/local/supervisor"
)

// Environment returns the variables that make the program take a role. Of the
// host's own it has only those that loading the program may need.
func Environment(role string) []string {
	env := []string{supervisor.RoleVariable + "=" + role, "GOMAXPROCS=1", "GODEBUG=memprofilerate=0", "MALLOC_ARENA_MAX=1"}
	for _, name := range []string{"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}
