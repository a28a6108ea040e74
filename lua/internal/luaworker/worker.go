// Package luaworker runs Lua scripts, one at a time, in a process of their own:
// the host's binary, executed again, which this package's init takes over.
//
// Every import here delays that init, and so lets more of the user's packages
// initialize first. It must not depend on net or unique, which are what hold
// most of them back.
package luaworker

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/lua/internal/lualink"
	"github.com/sandbox/sandbox/lua/internal/luawire"
)

// maxStack bounds recursion in golua's parser and through metamethods, which
// have no limit of their own. Passing it ends the process.
const maxStack = 16 << 20

func init() {
	in, out, isWorker := lualink.Descriptors()
	if !isWorker {
		return
	}
	settings, err := luawire.ParseArgs(os.Args)
	check(err)
	debug.SetMaxStack(maxStack)
	w := &worker{
		settings: settings,
		in:       bufio.NewReader(os.NewFile(in, "host")),
		out:      os.NewFile(out, "host"),
	}
	w.memory = newMeter(settings.Memory, w.quit)
	// This goroutine is locked to its thread, which makes coroutines slow.
	go w.serve()
	select {}
}

// check ends the worker after an error in its talk with the host.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "fatal error:", err)
		syscall.Exit(1)
	}
}

type worker struct {
	settings luawire.Settings
	in       *bufio.Reader
	memory   *meter
	began    time.Time // when the current script did

	mu     sync.Mutex // the meter speaks from a goroutine of its own
	out    io.Writer
	buffer []byte
}

func (w *worker) serve() {
	s := newScript(w)
	w.send(luawire.Message{Kind: luawire.Ready})
	var limits luawire.Message
	for {
		switch m := w.receive(); m.Kind {
		case luawire.Limits:
			limits = m
		case luawire.Globals:
			s.setGlobals(m.Data)
		case luawire.Run:
			w.run(s, m, limits)
			limits = luawire.Message{}
			yieldCore()      // the host may be waiting for this core to read the answer
			s = newScript(w) // while the host is busy with the answer
		default:
			check(luawire.ErrMalformed)
		}
	}
}

func (w *worker) run(s *script, m, limits luawire.Message) {
	w.began = time.Now()
	w.send(luawire.Message{Kind: luawire.Begun})
	name, source, _ := strings.Cut(string(m.Data), "\x00")
	if m.Number > 0 {
		s.outputLeft = m.Number
	}
	stop := w.memory.watch(cmp.Or(limits.Number, w.settings.Memory), limits.Time)
	status, values := s.run(name, source, m.Flag)
	stop()
	// An unfinished coroutine is a goroutine that never ends.
	reusable := s.coroutines == 0 && !w.memory.bloated()
	w.send(luawire.Message{Kind: luawire.Done, Status: status, Flag: reusable, Number: processorTime(), Time: time.Since(w.began), Data: values})
	if !reusable {
		syscall.Exit(0)
	}
}

// quit ends the script and the process at once. Nothing is unwound, so no pcall
// or __close gets a say.
func (w *worker) quit(status luawire.Status) {
	w.mu.Lock()
	w.write(luawire.Message{Kind: luawire.Done, Status: status, Number: processorTime(), Time: time.Since(w.began)})
	syscall.Exit(0)
}

func (w *worker) receive() luawire.Message {
	m, err := luawire.Read(w.in, luawire.Unlimited)
	check(err)
	return m
}

func (w *worker) send(m luawire.Message) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.write(m)
}

func (w *worker) write(m luawire.Message) {
	w.buffer = m.Append(w.buffer[:0])
	_, err := w.out.Write(w.buffer)
	check(err)
	if cap(w.buffer) > 2*luawire.MaxText {
		w.buffer = nil
	}
}

// sendText is not buffered, so that a kill or a crash loses no output.
func (w *worker) sendText(stream luawire.Kind, text string) {
	for text != "" {
		n := min(len(text), luawire.MaxText)
		w.send(luawire.Message{Kind: stream, Data: []byte(text[:n])})
		text = text[n:]
	}
}
