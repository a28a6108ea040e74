package cloudflare

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
)

type parsed struct {
	stdout, stderr string
	end            ending
	err            error
}

func parse(stream io.Reader) parsed {
	var stdout, stderr strings.Builder
	end, err := new(client).readEvents(stream, &stdout, &stderr)
	return parsed{stdout.String(), stderr.String(), end, err}
}

const everyForm = ": comment\r\n\r\nevent: later\ndata: ?\n\nevent: stdout\n\ndata: eA==\n\n" +
	"id: 1\r\ndata:YQ==\r\nevent:stdout\r\n\r\nevent: stderr\n:\ndata: Yg==\n\nevent: stdout\ndata\n\n" +
	"event: exit\ndata: {\ndata: \"exit_code\": 3, \"later\": 1}\n\n"

func TestEventsMayTakeEveryFormOfTheStandard(t *testing.T) {
	assert.Equal(t, parsed{"a", "b", ending{code: 3}, nil}, parse(strings.NewReader(everyForm+stdoutEvent("too late"))))
}

func TestNoPrefixOfAStreamIsASuccess(t *testing.T) {
	for n := range len(everyForm) {
		assert.ErrorIs(t, parse(strings.NewReader(everyForm[:n])).err, sandbox.ErrUnavailable, n)
	}
}

func TestLargestEventFits(t *testing.T) {
	data := strings.Repeat("\xff", 64<<10)
	assert.Equal(t, parsed{stdout: data}, parse(strings.NewReader(stdoutEvent(data)+exitEvent)))
}

func FuzzEvents(f *testing.F) {
	for _, seed := range []string{
		everyForm, exitEvent, stdoutEvent("hi"),
		"event: exit\ndata: {\"exit_code\":-1,\"timed_out\":true}\n\n",
		"event: error\ndata: {\"code\":\"sandbox_gone\",\"error\":\"why\"}\n\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// As a stream: it means the same however it is cut, and success takes an exit.
		got := parse(bytes.NewReader(data))
		require.Equal(t, got, parse(iotest.DataErrReader(iotest.OneByteReader(bytes.NewReader(data)))))
		require.LessOrEqual(t, len(got.stdout)+len(got.stderr), len(data))
		if got.err != nil {
			require.ErrorIs(t, got.err, sandbox.ErrUnavailable)
			require.NotContains(t, got.err.Error(), "\n")
		} else {
			require.Contains(t, string(data), "exit")
			require.True(t, got.end.timedOut || got.end.code >= 0 && got.end.code <= 255, got.end)
		}

		// As a command's output: it comes back exactly, and cannot forge an event.
		var stream bytes.Buffer
		for chunk := range slices.Chunk(data, len(data)%97+1) {
			fmt.Fprintf(&stream, "event: stderr\ndata: %s\n\n:\n\n", base64.StdEncoding.EncodeToString(chunk))
		}
		stream.WriteString(exitEvent)
		require.Equal(t, parsed{stderr: string(data)}, parse(&stream))
	})
}
