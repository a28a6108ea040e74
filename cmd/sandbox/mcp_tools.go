package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/config"
	"github.com/sandbox/sandbox/policy"
)

// The caps on one call.
const (
	maxCommand = 100 << 10
	maxRead    = 64 << 10
	maxImage   = 2 << 20
	maxWrite   = 4 << 20
	maxEntries = 500
)

type tools struct {
	box      *lazySession
	rules    policy.Policy
	env      []string
	maxWrite int64
}

func (t *tools) addTo(server *mcp.Server) {
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	addTool(server, t.box, t.run, &mcp.Tool{
		Name: "run",
		Description: "Run a POSIX shell command (sh -c) in the sandbox, and get its output and exit code. It has no input and no terminal. " +
			"Each call starts in the workspace with a new shell, so cd and variables do not carry over. " +
			"Files do, and so does a process started with &. Long output is cut, so send it to a file and search that.",
	})
	addTool(server, t.box, t.readFile, &mcp.Tool{
		Name: "read_file", Annotations: readOnly,
		Description: "Read a file in the sandbox's workspace, " + config.FormatSize(maxRead) + " at a time. " +
			"A PNG, JPEG, GIF or WebP file comes as an image, and other binary data as base64.",
	})
	addTool(server, t.box, t.writeFile, &mcp.Tool{
		Name: "write_file", Annotations: &mcp.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)},
		Description: "Create or replace a file of up to " + config.FormatSize(t.maxWrite) + " in the sandbox's workspace. " +
			"Missing folders are made. A file that is replaced keeps its permissions.",
	})
	addTool(server, t.box, t.listFiles, &mcp.Tool{
		Name: "list_files", Annotations: readOnly,
		Description: "List one folder of the sandbox's workspace. A folder's name ends in /, and a file's is followed by its size in bytes.",
	})
}

// addTool adds a tool that works on the session. Its error becomes a result
// that the model sees, not a failure of the protocol.
func addTool[Args any](server *mcp.Server, box *lazySession, call func(context.Context, *workspace, Args) (*mcp.CallToolResult, error), tool *mcp.Tool) {
	mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, args Args) (res *mcp.CallToolResult, _ any, _ error) {
		w, err := box.get(ctx)
		if err == nil {
			if res, err = call(ctx, w, args); errors.Is(err, sandbox.ErrUnavailable) {
				w.suspect.Store(true)
			}
		}
		if err != nil {
			message, _ := escape(describe(err))
			res = textResult(message)
			res.IsError = true
		}
		return res, nil, nil
	})
}

func textResult(blocks ...string) *mcp.CallToolResult {
	res := new(mcp.CallToolResult)
	for _, text := range blocks {
		res.Content = append(res.Content, &mcp.TextContent{Text: text})
	}
	return res
}

type runArgs struct {
	Command string `json:"command" jsonschema:"the shell command, which may have several lines"`
}

func (t *tools) run(ctx context.Context, w *workspace, args runArgs) (*mcp.CallToolResult, error) {
	switch {
	case strings.TrimSpace(args.Command) == "":
		return nil, errors.New("the command is empty")
	case len(args.Command) > maxCommand:
		return nil, fmt.Errorf("the command is longer than %s; put long text in a file with write_file", config.FormatSize(maxCommand))
	}
	cmd := sandbox.Shell(args.Command)
	cmd.Env = t.env
	res, err := t.rules.Guard(w).Run(ctx, cmd)
	output := renderOutput(res)
	if err != nil {
		if output != "" {
			err = fmt.Errorf("%w\nThe output until then:\n%s", err, output)
		}
		return nil, err
	}
	result := textResult(output + renderEnding(res))
	result.IsError = !res.Success()
	return result, nil
}

type readArgs struct {
	Path     string `json:"path" jsonschema:"the file, relative to the workspace"`
	Offset   int64  `json:"offset,omitempty" jsonschema:"the byte to start at, to go on with a long file"`
	Encoding string `json:"encoding,omitempty" jsonschema:"base64 to get the exact bytes of any file; the default is text"`
}

func (t *tools) readFile(ctx context.Context, w *workspace, args readArgs) (*mcp.CallToolResult, error) {
	exact, err := isBase64(args.Encoding)
	if err != nil {
		return nil, err
	}
	if args.Offset < 0 {
		return nil, errors.New("offset is negative; to see a file's end, run tail")
	}
	f, err := w.Open(ctx, w.relative(args.Path))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if size, err := io.CopyN(io.Discard, f, args.Offset); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("offset %d is past the end of the file, which has %d bytes", args.Offset, size)
	} else if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxRead+1))
	if err != nil {
		return nil, err
	}
	if kind := http.DetectContentType(data); !exact && args.Offset == 0 && slices.Contains(imageTypes, kind) && !isText(data) {
		return readImage(kind, data, f)
	}
	return textResult(renderChunk(data, args.Offset, exact)...), nil
}

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

func readImage(kind string, start []byte, rest io.Reader) (*mcp.CallToolResult, error) {
	more, err := io.ReadAll(io.LimitReader(rest, int64(maxImage+1-len(start))))
	if err != nil {
		return nil, err
	}
	if len(start)+len(more) > maxImage {
		return nil, fmt.Errorf("the image is larger than %s; scale it down, or read its bytes with encoding base64", config.FormatSize(maxImage))
	}
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.ImageContent{MIMEType: kind, Data: slices.Concat(start, more)}}}, nil
}

type writeArgs struct {
	Path     string `json:"path" jsonschema:"the file, relative to the workspace"`
	Content  string `json:"content" jsonschema:"the file's whole content"`
	Encoding string `json:"encoding,omitempty" jsonschema:"base64 if content is in base64; the default is text"`
}

func (t *tools) writeFile(ctx context.Context, w *workspace, args writeArgs) (*mcp.CallToolResult, error) {
	encoded, err := isBase64(args.Encoding)
	if err != nil {
		return nil, err
	}
	data := []byte(args.Content)
	if encoded {
		if data, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(args.Content, "=\r\n")); err != nil {
			return nil, fmt.Errorf("content is not base64: %w", err)
		}
	}
	if int64(len(data)) > t.maxWrite {
		return nil, fmt.Errorf("content has %d bytes and the limit is %s; nothing was written", len(data), config.FormatSize(t.maxWrite))
	}
	name := w.relative(args.Path)
	if err := w.WriteFile(ctx, name, data, permissions(ctx, w, name)); err != nil {
		return nil, err
	}
	return textResult(fmt.Sprintf("wrote %d bytes to %s", len(data), name)), nil
}

// permissions returns those of a file that exists, so that an edited script
// still runs, or else the usual ones.
func permissions(ctx context.Context, w *workspace, name string) fs.FileMode {
	entries, _ := w.ReadDir(ctx, path.Dir(name))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() == path.Base(name) && info.Mode().IsRegular() {
			return info.Mode().Perm()
		}
	}
	return 0o644
}

func isBase64(encoding string) (bool, error) {
	switch strings.ToLower(encoding) {
	case "", "text", "utf-8", "utf8":
		return false, nil
	case "base64":
		return true, nil
	}
	return false, errors.New("encoding must be text or base64")
}

type listArgs struct {
	Path string `json:"path,omitempty" jsonschema:"the folder, relative to the workspace; the default is the workspace itself"`
}

func (t *tools) listFiles(ctx context.Context, w *workspace, args listArgs) (*mcp.CallToolResult, error) {
	entries, err := w.ReadDir(ctx, w.relative(cmp.Or(args.Path, ".")))
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, entry := range entries[:min(len(entries), maxEntries)] {
		name := entry.Name()
		if quoted := strconv.Quote(name); quoted != `"`+name+`"` {
			name = quoted
		}
		switch info, err := entry.Info(); {
		case entry.IsDir():
			name += "/"
		case entry.Type() == fs.ModeSymlink:
			name += "\t(link)"
		case err != nil || !info.Mode().IsRegular():
			name += "\t(not a regular file)"
		default:
			name += "\t" + strconv.FormatInt(info.Size(), 10)
		}
		lines = append(lines, name)
	}
	if len(entries) > maxEntries {
		lines = append(lines, fmt.Sprintf("[%d more entries; search them with run and find]", len(entries)-maxEntries))
	}
	return textResult(cmp.Or(strings.Join(lines, "\n"), "[the folder is empty]")), nil
}
