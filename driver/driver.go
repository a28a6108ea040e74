// Package driver is the contract between package sandbox and a backend.
// Programs that only run commands do not need it.
//
// A backend implements [Driver], hands it to sandbox.NewBackend, and proves
// itself with package sandboxtest. Package sandbox validates input, queues,
// keeps the deadline, and captures and truncates output, so a driver only
// starts a command, moves its bytes and kills it. Methods are called
// concurrently, except that Close is called once, after every other call has
// returned.
package driver

import (
	"context"
	"io"
	"io/fs"
	"log/slog"
	"time"
)

// A Driver runs commands, each in a sandbox of its own.
type Driver interface {
	// Run runs the request at most once in a fresh sandbox, which it ends.
	//
	// A nil error needs proof that the command ended. When ctx ends first, Run
	// kills the whole process tree, writes the output so far, and returns
	// ctx.Err(); if it cannot make sure of the kill, it returns another error.
	// A missing program is exit code 127 and one that cannot be executed 126,
	// each with a line on Stderr. A missing Dir is [ErrInvalid].
	Run(ctx context.Context, req *Request) (Outcome, error)

	// Close releases all that the driver holds. Its sessions are closed first.
	Close() error
}

// A SessionDriver is a Driver with sandboxes that outlive a command.
type SessionDriver interface {
	Driver

	// NewSession starts a sandbox. ctx bounds the start, not the session.
	NewSession(ctx context.Context) (Session, error)
}

// A Pinger is a Driver that depends on a service.
type Pinger interface {
	Driver

	// Ping checks that the service answers and accepts the credentials. It
	// starts no sandbox.
	Ping(ctx context.Context) error
}

// A Session is one sandbox with a workspace.
//
// Names satisfy [fs.ValidPath] and start at the workspace. A link is followed
// only while it stays inside the workspace; one that leaves it is an error. A
// missing file is [fs.ErrNotExist]. No method blocks on a FIFO or a device.
type Session interface {
	// Run is like Driver.Run, except that processes which outlive the command
	// are neither ended nor waited for, and that the end of ctx kills this
	// command's tree alone.
	Run(ctx context.Context, req *Request) (Outcome, error)

	// Write creates or replaces the files in order, making missing parents.
	// A directory that exists is kept as it is.
	Write(ctx context.Context, files []File) error

	// Read opens a regular file. ctx stays alive until the reader is closed.
	// A stream that is cut short must end in an error other than io.EOF.
	Read(ctx context.Context, name string) (io.ReadCloser, error)

	// List returns a directory's entries by base name, in any order, without
	// following links among them. It may stop after more than [MaxFiles].
	List(ctx context.Context, dir string) ([]File, error)

	// Walk calls visit for each directory, regular file and link below dir,
	// parents first, with names that start at dir. A File's Open is valid until
	// visit returns. An error from visit ends the walk and is returned.
	Walk(ctx context.Context, dir string, visit func(File) error) error

	// Remove removes a file, a link (not its target) or a whole tree.
	Remove(ctx context.Context, name string) error

	// Close ends every process and discards the sandbox.
	Close() error
}

// Options are the settings that package sandbox applies for every backend.
type Options struct {
	// Isolation names what confines commands, for results and logs.
	Isolation string
	// Timeout applies to commands that name none. Zero means 30 seconds.
	Timeout time.Duration
	// MaxOutput is the number of bytes kept of each stream. Zero means 100 KiB.
	MaxOutput int64
	// MaxConcurrent caps the commands that run at once. Zero means no cap.
	MaxConcurrent int
	// Logger gets a record for each run. Nil means no logging.
	Logger *slog.Logger
}

// A Request is a validated command. No string in it holds a NUL.
type Request struct {
	// Args has a first element that is not empty.
	Args []string
	// Env holds KEY=value entries with distinct, portable names. They are
	// added to the sandbox's own environment and win over it.
	Env []string
	// Dir is empty, a clean path inside the workspace, or absolute.
	Dir string
	// Files are written to the workspace first, as by Session.Write.
	Files []File

	// Stdin is nil for immediate EOF. A Read may block for ever, so read it in
	// a goroutine and do not wait for that. When it fails, ctx ends, and the
	// command must not see EOF.
	Stdin io.Reader
	// Stdout and Stderr are never nil and never fail. Each takes one Write at a
	// time, and none after Run returns. A Write may block until shortly after
	// ctx ends.
	Stdout, Stderr io.Writer
	// StdoutLimit and StderrLimit are how many leading bytes of each stream are
	// needed; the driver may drop the rest at the source. Zero means that
	// someone is reading live and needs every byte.
	StdoutLimit, StderrLimit int64

	// Started must be called as the command starts, after all set-up. It starts
	// the clock: ctx ends Timeout later.
	Started func()
	// Timeout lets a remote end enforce the deadline too. Zero means none.
	Timeout time.Duration
}

// An Outcome says how a command ended. With an error, only the usage is read.
type Outcome struct {
	// ExitCode is 128+n after signal n.
	ExitCode int
	// Reason is Timeout if the far end enforced Request.Timeout.
	Reason Reason
	// CPU and PeakMemory, in bytes, are zero where unknown.
	CPU        time.Duration
	PeakMemory int64
}

// A Reason is why a command ended.
type Reason int

// The reasons match those of package sandbox.
const (
	Exit Reason = iota
	Signal
	Timeout
	Canceled
	CPU
	Memory
	FileSize
)

// MaxFiles is the most entries in one listing or one copied tree.
const MaxFiles = 100_000

// A File is a directory entry on its way into or out of a workspace.
type File struct {
	// Name is slash-separated.
	Name string
	// Mode has the type and the permission bits.
	Mode fs.FileMode
	// Size is a regular file's length, or -1 for a stream of unknown length.
	Size int64
	// ModTime is set by List, where it is known.
	ModTime time.Time
	// Link is a symbolic link's target. List may leave it empty.
	Link string
	// Open returns a regular file's content. It is nil in a listing. A stream
	// can be opened once; a file of known Size, again for a retry.
	Open func() (io.ReadCloser, error)
}
