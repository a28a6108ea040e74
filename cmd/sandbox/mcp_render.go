package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sandbox/sandbox"
)

const escapeNote = `bytes that are not UTF-8 text are shown as \xNN`

// renderOutput writes a command's streams for a model, in whole lines.
func renderOutput(res sandbox.Result) string {
	var b strings.Builder
	stream := func(name, raw string, truncated bool) {
		text, escaped := escape(raw)
		if text != "" {
			b.WriteString(strings.TrimSuffix(text, "\n") + "\n")
		}
		if escaped {
			fmt.Fprintf(&b, "[in %s, %s]\n", name, escapeNote)
		}
		if truncated {
			fmt.Fprintf(&b, "[%s was truncated after %d bytes; send it to a file, then use tail, grep or read_file]\n", name, len(raw))
		}
	}
	stream("stdout", res.Stdout, res.StdoutTruncated)
	if res.Stderr != "" {
		b.WriteString("[stderr]\n")
	}
	stream("stderr", res.Stderr, res.StderrTruncated)
	return b.String()
}

// renderEnding says how a command ended.
func renderEnding(res sandbox.Result) string {
	switch what, _ := limitReached(res); {
	case res.TimedOut:
		return fmt.Sprintf("[%s and was killed; split the work, or start it in the background with its output sent to a file]", what)
	case what != "":
		return fmt.Sprintf("[exit code %d: %s; the limit cannot be raised from here]", res.ExitCode, what)
	case res.Reason == sandbox.ReasonSignal:
		return fmt.Sprintf("[exit code %d: killed by signal %d]", res.ExitCode, res.ExitCode-128)
	}
	return fmt.Sprintf("[exit code %d]", res.ExitCode)
}

// renderChunk returns up to maxRead bytes of data, which was read at offset, and
// then any notes about them, each as a block of its own.
func renderChunk(data []byte, offset int64, exact bool) []string {
	more := len(data) > maxRead
	if more {
		end := maxRead
		for end > maxRead-utf8.UTFMax+1 && !utf8.RuneStart(data[end]) {
			end--
		}
		data = data[:end]
	}
	var blocks []string
	switch text, escaped := escape(string(data)); {
	case len(data) == 0:
		blocks = []string{fmt.Sprintf("[nothing to read: the file has %d bytes]", offset)}
	case exact:
		blocks = []string{base64.StdEncoding.EncodeToString(data)}
	case bytes.IndexByte(data, 0) >= 0:
		blocks = []string{base64.StdEncoding.EncodeToString(data), "[the content is binary, so it is in base64]"}
	case escaped:
		blocks = []string{text, "[" + escapeNote + "; encoding base64 gives the exact content]"}
	default:
		blocks = []string{text}
	}
	if more {
		blocks = append(blocks, fmt.Sprintf("[the file goes on; continue with offset %d]", offset+int64(len(data))))
	}
	return blocks
}

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

// escape writes NUL and the bytes that JSON would lose as \xNN.
func escape(raw string) (text string, escaped bool) {
	var b strings.Builder
	for raw != "" {
		r, size := utf8.DecodeRuneInString(raw)
		if r == 0 || r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&b, `\x%02x`, raw[0])
			escaped = true
		} else {
			b.WriteString(raw[:size])
		}
		raw = raw[size:]
	}
	return b.String(), escaped
}
