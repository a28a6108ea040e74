package lua_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/lua"
)

func TestDefaultEnvironment(t *testing.T) {
	t.Parallel()
	values := eval(t, open(t, lua.Config{}), `
		local function keys(t)
			local names = {}
			for name in pairs(t) do names[#names + 1] = name end
			table.sort(names)
			return table.concat(names, " ")
		end
		return keys(_ENV), keys(string), keys(table), keys(coroutine), keys(utf8), select(2, keys(math):gsub("%S+", ""))`, nil)
	assert.Equal(t, []any{
		"_G _VERSION assert coroutine error getmetatable ipairs math next pairs pcall print rawequal rawget rawlen rawset " +
			"select setmetatable string table tonumber tostring type utf8 xpcall",
		"byte char find format gmatch gsub len lower match pack packsize rep reverse sub unpack upper",
		"concat create insert move pack remove sort unpack",
		"close create isyieldable resume running status wrap yield",
		"char charpattern codepoint codes len offset",
		int64(29),
	}, values)
}

func TestAllowAndDeny(t *testing.T) {
	t.Parallel()
	const probe = `
		local seen = ""
		if print then seen = seen .. "print " end
		if load then seen = seen .. "load " end
		if math then seen = seen .. "math " end
		if math and math.floor then seen = seen .. "floor " end
		if math and math.ceil then seen = seen .. "ceil " end
		if ("").rep then seen = seen .. "rep " end
		return seen`
	for want, cfg := range map[string]lua.Config{
		"print math floor ceil rep":      {},
		"print load math floor ceil rep": {Allow: []string{"default", "load"}},
		"math floor":                     {Allow: []string{"math.floor"}},
		"print math floor ceil":          {Allow: []string{" Print ", "MATH.*"}},
		"print math ceil":                {Deny: []string{"math.floor", "string.rep"}},
		"rep":                            {Allow: []string{"string", "load"}, Deny: []string{"load"}},
		"":                               {Allow: []string{}},
	} {
		assert.Equal(t, want, strings.TrimSpace(eval(t, open(t, cfg), probe, nil)[0].(string)))
	}
}

func TestPrintNeedsNoOtherName(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "1\tnil\n", output(t, open(t, lua.Config{Allow: []string{"print"}}), "print(1, tostring)"))
}

func TestUnknownNamesAreRefused(t *testing.T) {
	t.Parallel()
	for name, hint := range map[string]string{"os": "print", "io.open": "math", "string.dump": "string.find", "math.flor": "math.floor", "": "default"} {
		for _, cfg := range []lua.Config{{Allow: []string{name}}, {Deny: []string{name}}} {
			_, err := lua.New(cfg)
			require.ErrorIs(t, err, sandbox.ErrInvalid)
			assert.ErrorContains(t, err, `"`+name+`"`)
			assert.ErrorContains(t, err, hint)
		}
	}
}

func TestLocalEnv(t *testing.T) {
	t.Parallel()
	p := open(t, lua.Config{})
	assert.Equal(t, "1\tnil\nnil\n", output(t, p, `do local _ENV = {print = print, x = 1} y = 2 print(x, math) end print(y)`))
	fails(t, p, `local _ENV = {} print(1)`, sandbox.ReasonExit, "script:1: attempt to call a nil value")
}

func TestLoad(t *testing.T) {
	t.Parallel()
	p := open(t, lua.Config{Allow: []string{"default", "load"}, MaxSource: 1000})
	assert.Equal(t, []any{true, nil, nil}, eval(t, p, `return load("return _ENV")() == _ENV, load("return dofile, collectgarbage")()`, nil))
	for source, want := range map[string]string{
		`return load("\27LuaT")`:                       "binary chunk",
		`return load("\6\0\4", "x", "b")`:              "binary chunk",
		`return load("\6\0\4", "x", "bt")`:             "binary chunk",
		`return load((" "):rep(1001))`:                 "too large",
		`return load(function() return "  " end)`:      "too large",
		`return load(function() return {} end)`:        "must return a string",
		`return load(function() error("gave up") end)`: "gave up",
	} {
		values := eval(t, p, source, nil)
		require.Len(t, values, 2)
		assert.Nil(t, values[0], source)
		assert.Contains(t, values[1], want, source)
	}
}

func TestNothingCarriesOver(t *testing.T) {
	t.Parallel()
	p := open(t, lua.Config{Globals: map[string]any{"limits": map[string]int{"max": 3}}})
	eval(t, p, `
		math.randomseed(7)
		math.floor = function() return "spoiled" end
		leaked, limits.max, string.upper = 1, 4, nil
		local meta = getmetatable("")
		meta.__index, meta.__add = function() return "spoiled" end, nil
		setmetatable(_G, {__index = function() return "spoiled" end})`, map[string]any{"given": 1})
	assert.Equal(t, []any{int64(2), nil, nil, int64(3), "A", int64(2), false}, eval(t, p, `
		local first = math.random(0)
		math.randomseed(7)
		return math.floor(2.5), leaked, given, limits.max, ("a"):upper(), "1" + 1, first == math.random(0)`, nil))
}

func TestFinalizersRunWithTheirOwnScript(t *testing.T) {
	t.Parallel()
	p := open(t, lua.Config{})
	assert.Equal(t, "mine\n", output(t, p, `setmetatable({}, {__gc = function() print("mine") end})`))
	assert.Empty(t, output(t, p, `setmetatable({}, {__gc = function() setmetatable({}, {__gc = function() late = print("late") end}) end})`))
	assert.Empty(t, output(t, p, `for i = 1, 50 do local _ = ("x"):rep(1 << 20) end`))
	assert.Equal(t, "mine\n", output(t, p, `keep = setmetatable({}, {__gc = function() print("mine") end}) coroutine.wrap(pcall)(coroutine.yield)`))
}

func TestPrologueLeavesNothingInTheGlobals(t *testing.T) {
	t.Parallel()
	p := open(t, lua.Config{})
	for _, globals := range []map[string]any{nil, {"_sandbox_chunk": 1}} {
		values := eval(t, p, `return getmetatable(_G) == nil, missing == nil, _G._sandbox_chunk == nil, select("#", ...) == 0`, globals)
		assert.Equal(t, []any{true, true, true, true}, values)
	}
}
