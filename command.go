package sandbox

import (
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox/driver"
	"github.com/sandbox/sandbox/internal/config"
)

// A Command is a program to run and what it is given.
type Command struct {
	// Args is the program and its arguments, which reach it unchanged. A name
	// without a slash is looked up in the sandbox's PATH. One argument or Env
	// entry must be under 128 KiB, and all of them together within 1 MiB.
	Args []string

	// Stdin is the command's input. Nil means immediate EOF. Run does not wait
	// for a Read that is blocked when the command ends.
	Stdin io.Reader

	// Env holds KEY=value entries that are added to the sandbox's own small
	// environment. The last entry for a key wins.
	Env []string

	// Dir is the working directory: relative to the workspace, or absolute
	// inside the sandbox. Empty means the workspace.
	Dir string

	// Files is copied into the workspace first, keeping execute bits. Links are
	// copied as links. It may hold 100,000 entries.
	Files fs.FS

	// Timeout limits the command's wall time, not counting start-up. Zero means
	// the provider's default, and [Unlimited] none.
	Timeout time.Duration

	// Stdout and Stderr, if set, get every byte as it is written, also past the
	// cap on the Result. They are never written to at the same time. A slow
	// writer slows the command, and one that fails or panics ends it with an
	// error. A Write that stays blocked after the deadline is abandoned.
	Stdout, Stderr io.Writer
}

// Shell returns a Command that runs script with sh -c.
func Shell(script string) Command {
	return Command{Args: []string{"sh", "-c", script}}
}

// Exec returns a Command that runs a program with no shell.
func Exec(name string, args ...string) Command {
	return Command{Args: append([]string{name}, args...)}
}

const (
	maxArg  = 128<<10 - 1 // Linux's MAX_ARG_STRLEN, less the NUL
	maxArgs = 1 << 20     // half of Linux's usual ARG_MAX
	argCost = 9           // a string's NUL and its pointer count towards ARG_MAX
	maxPath = 4095
)

// envName matches the names that survive a shell, and so every backend.
var envName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// request validates c and returns its inert parts as a driver's request.
func (c *Command) request() (*driver.Request, error) {
	if len(c.Args) == 0 || c.Args[0] == "" {
		return nil, config.Invalid("Args", "the command is empty")
	}
	if c.Timeout < 0 {
		return nil, config.Invalid("Timeout", "%v is negative; sandbox.Unlimited lifts it", c.Timeout)
	}
	total := 0
	if err := checkStrings("Args", c.Args, &total); err != nil {
		return nil, err
	}
	if err := checkStrings("Env", c.Env, &total); err != nil {
		return nil, err
	}
	req := &driver.Request{Args: slices.Clone(c.Args)}
	var err error
	if req.Env, err = distinctEnv(c.Env); err != nil {
		return nil, err
	}
	if req.Dir, err = cleanDir(c.Dir); err != nil {
		return nil, err
	}
	if c.Files != nil {
		if req.Files, err = listTree(c.Files, "."); err != nil {
			return nil, config.Invalid("Files", "%w", err)
		}
	}
	return req, nil
}

func checkStrings(field string, list []string, total *int) error {
	for i, s := range list {
		*total += len(s) + argCost
		switch {
		case strings.ContainsRune(s, 0):
			return config.Invalid(field, "entry %d holds a NUL byte", i)
		case len(s) > maxArg:
			return config.Invalid(field, "entry %d has %d bytes and the limit is %d; pass it in Stdin or Files", i, len(s), maxArg)
		case *total > maxArgs:
			return config.Invalid(field, "Args and Env together pass %s; use Stdin or Files", config.FormatSize(maxArgs))
		}
	}
	return nil
}

func distinctEnv(env []string) ([]string, error) {
	var distinct []string
	index := map[string]int{}
	for i, entry := range env {
		key, _, ok := strings.Cut(entry, "=")
		if !ok || !envName.MatchString(key) {
			return nil, config.Invalid("Env", "entry %d is not KEY=value with a KEY of letters, digits and underscores", i)
		}
		if at, seen := index[key]; seen {
			distinct[at] = entry
			continue
		}
		index[key] = len(distinct)
		distinct = append(distinct, entry)
	}
	return distinct, nil
}

func cleanDir(dir string) (string, error) {
	clean := path.Clean(dir)
	switch {
	case strings.ContainsRune(dir, 0):
		return "", config.Invalid("Dir", "holds a NUL byte")
	case len(dir) > maxPath:
		return "", config.Invalid("Dir", "longer than %d bytes", maxPath)
	case clean == ".." || strings.HasPrefix(clean, "../"):
		return "", config.Invalid("Dir", "%q leaves the workspace", dir)
	case clean == ".":
		return "", nil
	}
	return clean, nil
}
