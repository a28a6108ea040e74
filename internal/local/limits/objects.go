//go:build linux && (amd64 || arm64)

package limits

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/internal/local/proctree"
)

// An Object is memory that belongs to no process: a memfd, or a System V segment,
// semaphore set or message queue.
type Object struct {
	Kind string
	ID   int64
	// Creator is the process that made it, in the sandbox's /proc, or 0.
	Creator int
	Bytes   int64
	// Freed says that it is gone, and had that size at its end.
	Freed bool
}

// ParseSystemV reads the table that /proc/sysvipc has for kind: shm, sem or msg.
func ParseSystemV(kind, table string) (objects []Object) {
	// What the kernel spends on an object, and on each semaphore or message in it.
	const objectCost, entryCost = 512, 64
	header, rows, _ := strings.Cut(table, "\n")
	if rows == "" {
		return nil
	}
	columns := strings.Fields(header)
	for row := range strings.Lines(rows) {
		values := map[string]int64{}
		for i, field := range strings.Fields(row) {
			if i < len(columns) {
				values[columns[i]], _ = strconv.ParseInt(field, 10, 64)
			}
		}
		objects = append(objects, Object{
			Kind: kind, ID: values["shmid"] + values["semid"] + values["msqid"], Creator: int(values["cpid"] + values["lspid"]),
			Bytes: objectCost + values["rss"] + values["swap"] + values["cbytes"] + entryCost*(values["nsems"]+values["qnum"]),
		})
	}
	return objects
}

type objectKey struct {
	kind string
	id   int64
}

// measureObjects charges each object to the command that made it. One whose
// command has ended still counts towards the sandbox's limit.
func (w *watchdog) measureObjects(commands []*Command) error {
	if w.sandbox.Objects == nil || len(commands) == 0 {
		return nil
	}
	objects, err := w.sandbox.Objects()
	if err != nil || len(objects) == 0 && len(w.owners) == 0 {
		return err
	}
	for _, c := range commands {
		c.record.memory.objects = 0
	}
	owners := make(map[objectKey]*Command, len(objects))
	w.unowned = 0
	for _, object := range objects {
		key := objectKey{object.Kind, object.ID}
		owner, known := w.owners[key]
		if !known {
			owner = creatorOf(object, commands)
		}
		switch m := &owner.record.memory; {
		case object.Freed:
			m.peak = max(m.peak, object.Bytes)
			continue
		case slices.Contains(commands, owner):
			m.objects += object.Bytes
		default:
			w.unowned += object.Bytes
		}
		owners[key] = owner
	}
	w.owners = owners
	return nil
}

// creatorOf returns the command whose tree has the object's creator or, if that
// process has ended, the command that was started last.
func creatorOf(object Object, commands []*Command) *Command {
	for _, c := range commands {
		if slices.ContainsFunc(c.record.tree, func(p proctree.Process) bool { return p.PID == object.Creator }) {
			return c
		}
	}
	return commands[len(commands)-1]
}
