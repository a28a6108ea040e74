package luaworker

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/arnodel/golua/lib/base"
	rt "github.com/arnodel/golua/runtime"
	"github.com/arnodel/golua/scanner"

	"github.com/sandbox/sandbox/lua/internal/luawire"
)

// A script is one run: a runtime that no other script sees.
type script struct {
	worker  *worker
	runtime *rt.Runtime
	env     *rt.Table
	name    string
	// forPrologue is the metatable of env until the prologue has run.
	forPrologue *rt.Table

	outputLeft int64
	generator  generator

	threads    map[*rt.Thread]*thread
	coroutines int // that have not ended
	contexts   int // that protect has pushed and not popped
	onError    *rt.GoFunction
	errorAt    string // where the last error was raised
}

func newScript(w *worker) *script {
	s := &script{worker: w, runtime: rt.New(io.Discard), outputLeft: luawire.Unlimited, threads: map[*rt.Thread]*thread{}}
	// golua's finalizer would run this script's __gc functions during a later one.
	runtime.SetFinalizer(s.runtime, nil)
	s.runtime.SetWarner(nil)
	s.onError = function("error handler", s.handleError)
	s.buildEnv()
	s.forPrologue = s.offerOnce(s.lastSample())
	return s
}

// function makes a Lua function whose arguments are all in c.Etc().
func function(name string, f rt.GoFunctionFunc) *rt.GoFunction {
	fn := rt.NewGoFunction(f, name, 0, true)
	fn.SolemnlyDeclareCompliance(rt.ComplyCpuSafe)
	return fn
}

// arg returns a function's argument i, or nil if it has fewer.
func arg(c *rt.GoCont, i int) rt.Value {
	if args := c.Etc(); i < len(args) {
		return args[i]
	}
	return rt.NilValue
}

// run returns how the script ended and, if they are wanted, its return values.
func (s *script) run(name, source string, wantValues bool) (status luawire.Status, values []byte) {
	s.name = name
	t := s.runtime.MainThread()
	defer s.reportPanic(t)
	quota := rt.RuntimeContextDef{GCPolicy: rt.IsolateGCPolicy, MessageHandler: s.onError}
	if limit := s.worker.settings.Instructions; limit != luawire.Unlimited {
		quota.HardLimits.Cpu = uint64(limit)
	}
	_, err := t.CallContext(quota, func() error {
		var err error
		if values, err = s.execute(t, source, wantValues); err != nil {
			status, values = luawire.Failed, nil
			s.worker.sendText(luawire.Stderr, "lua: "+err.Error()+"\n")
		}
		// Suspended coroutines leave contexts on top of this one, and only this
		// one runs the pending __gc functions as it ends.
		for ; s.contexts > 0; s.contexts-- {
			t.PopContext()
		}
		return nil
	})
	s.enforceQuota(err)
	return status, values
}

// prologue is line 0 of a script. Its variable is closed as the script ends, when
// the script's other variables still hold their values, and so takes the last
// sample of memory. It also keeps a final "return f()" from being a tail call,
// after which an error in f would have no line to name.
const prologue = "local _sandbox_chunk <close> = _sandbox_chunk;\n"

// lastSample returns the value for the prologue's variable.
func (s *script) lastSample() rt.Value {
	methods, closer := rt.NewTable(), rt.NewTable()
	methods.Set(rt.StringValue("__close"), rt.FunctionValue(function("close", func(_ *rt.Thread, c *rt.GoCont) (rt.Cont, error) {
		s.worker.memory.check(0)
		return c.Next(), nil
	})))
	closer.SetMetatable(methods)
	return rt.TableValue(closer)
}

// offerOnce returns a metatable for env that answers the first missing name with value,
// and removes itself. That is faster than a global, which the prologue would have to delete.
func (s *script) offerOnce(value rt.Value) *rt.Table {
	methods := rt.NewTable()
	methods.Set(rt.StringValue("__index"), rt.FunctionValue(function("index", func(t *rt.Thread, c *rt.GoCont) (rt.Cont, error) {
		s.env.SetMetatable(nil)
		return c.PushingNext1(t.Runtime, value), nil
	})))
	return methods
}

func (s *script) execute(t *rt.Thread, source string, wantValues bool) ([]byte, error) {
	source = strings.TrimPrefix(source, "\ufeff")
	if strings.HasPrefix(source, "#") {
		source = "--" + source
	}
	chunk, err := s.runtime.CompileAndLoadLuaChunk(s.name, []byte(prologue+source), rt.TableValue(s.env), scanner.WithStartLine(0))
	if err != nil {
		return nil, s.located("", err.Error())
	}
	s.env.Set(rt.StringValue("_sandbox_chunk"), rt.NilValue)
	s.env.SetMetatable(s.forPrologue)
	results, err := s.protect(t, nil, rt.FunctionValue(chunk), nil)
	if err != nil {
		where := s.errorAt
		return nil, s.located(where, s.describe(t, rt.ErrorValue(err)))
	}
	if !wantValues {
		return nil, nil
	}
	values, err := s.encode(results)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot return its values: %w", s.name, err)
	}
	return values, nil
}

// located makes a message begin with a position, or at least the chunk's name.
func (s *script) located(where, message string) error {
	switch {
	case strings.HasPrefix(message, s.name+":"), where != "" && strings.HasPrefix(message, where+":"):
		return errors.New(message)
	case where == "":
		where = s.name
	}
	return errors.New(where + ": " + message)
}

// describe returns the text of an error value.
func (s *script) describe(t *rt.Thread, v rt.Value) string {
	if text, ok := v.ToString(); ok {
		return text
	}
	if !rt.RawGet(t.RawMetatable(v), rt.StringValue("__tostring")).IsNil() {
		var text string
		toString := function("tostring", func(t *rt.Thread, c *rt.GoCont) (_ rt.Cont, err error) {
			text, err = base.ToString(t, v)
			return c.Next(), err
		})
		if _, err := s.protect(t, nil, rt.FunctionValue(toString), nil); err == nil {
			return text
		}
	}
	return "(error object is a " + v.TypeName() + " value)"
}

// position returns "chunk:line" for the innermost Lua function from c outwards.
func position(c rt.Cont) string {
	for ; c != nil; c = c.Parent() {
		if info := c.DebugInfo(); info != nil && info.CurrentLine > 0 {
			return fmt.Sprintf("%s:%d", info.Source, info.CurrentLine)
		}
	}
	return ""
}

// enforceQuota does not return if err is golua's report of a spent quota.
func (s *script) enforceQuota(err error) {
	if _, spent := errors.AsType[rt.ContextTerminationError](err); spent {
		s.worker.quit(luawire.OutOfInstructions)
	}
}

// reportPanic is deferred at the root of each thread. It turns a fault in golua
// into the script's failure, and gives up the worker, whose state is now unknown.
func (s *script) reportPanic(t *rt.Thread) {
	fault := recover()
	if fault == nil {
		return
	}
	if err, ok := fault.(error); ok {
		s.enforceQuota(err)
	}
	err := s.located(position(t.CurrentCont()), fmt.Sprint("the interpreter crashed: ", fault))
	s.worker.sendText(luawire.Stderr, "lua: "+err.Error()+"\n")
	s.worker.quit(luawire.Failed)
}
