package shell

import (
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/lazy"
	"github.com/sandbox/sandbox/policy/internal/rule"
)

const shells = "sh bash dash ash zsh ksh mksh hush rbash csh tcsh fish"

// An interpreter runs code from a flag, a file or its input.
type interpreter struct {
	options
	language string // of the checker for its code
	code     string // flags whose value is code
	module   string // flags that name what to run instead
	safe     string // the other flags that Strict allows
}

var (
	python = interpreter{options{short: "cmWX"}, "python", "-c", "-m -V -h --version --help", "-I -B -u -S -s -E -q"}
	lua    = interpreter{options{short: "el"}, "lua", "-e", "-v", "-E -W"}
	node   = interpreter{options: options{short: "epr", long: "eval print require"}, language: "javascript", code: "-e -p --eval --print"}
)

var interpreters = map[string]interpreter{
	"python": python, "pypy": python, "lua": lua, "luajit": lua, "node": node, "nodejs": node, "bun": node, "deno": node,
	"perl": {options: options{short: "eE", attached: "iIMmF"}, language: "perl", code: "-e -E"},
	"ruby": {options: options{short: "erI", attached: "iF"}, language: "ruby", code: "-e"},
	"php":  {options: options{short: "rd"}, language: "php", code: "-r"},
	"pwsh": {}, "tclsh": {}, "rscript": {}, "osascript": {},
}

func init() {
	handle(shells, (*checker).shell)
	for name, i := range interpreters {
		i.inOrder = true
		handle(name, func(c *checker, v *invocation) { c.interpret(v, i) })
	}
	handle("awk gawk mawk nawk", func(c *checker, v *invocation) {
		if p := (options{short: "Fvf", inOrder: true}).parse(v.args); len(p.operands) > 0 && !p.has("-f") {
			program := p.operands[0]
			c.shellOuts(program)
			for _, m := range awkOutput().FindAllStringSubmatch(program.text, -1) {
				if m[1] == "|" {
					c.perhaps(arg{text: m[2], at: program.at, pinned: true})
				} else {
					c.write(program.with(m[2]))
				}
			}
		}
	})
}

func (c *checker) shell(v *invocation) {
	args := v.args[1:]
	var inline, fromInput bool
	for len(args) > 0 && args[0].text != "" && strings.IndexByte("-+", args[0].text[0]) >= 0 {
		word := args[0]
		args = args[1:]
		if word.text == "-" || word.text == "--" {
			break
		}
		if !word.known() {
			c.literal(word)
		}
		values := 0
		if strings.HasPrefix(word.text, "--") {
			inline = inline || word.text == "--command"
			if word.text == "--version" || word.text == "--help" {
				return
			} else if listed("--rcfile --init-file", word.text) {
				values = 1
			}
		} else {
			inline = inline || strings.Contains(word.text, "c")
			fromInput = fromInput || strings.Contains(word.text, "s")
			values = min(strings.Count(strings.ToLower(word.text), "o"), len(args))
		}
		if !listed("--noprofile --norc", word.text) && strings.Trim(word.text[1:], "celuxso") != "" || values > 0 && (len(args) == 0 || !listed("pipefail errexit nounset", args[0].text) || values > 1) {
			c.unsafeFlag(word)
		}
		args = args[min(values, len(args)):]
	}

	// Strict needs a shell whose syntax is the one that was parsed.
	known := listed("sh bash dash ash", v.name)
	run := func(code arg, in stream, params []arg) {
		v.vetted = known
		outer := c.src.bash
		c.src.bash = v.name == "bash"
		c.subshell(func() {
			c.params = params
			v.out = v.out.or(c.eval(code, in))
		})
		c.src.bash = outer
	}
	switch {
	case inline && len(args) > 0:
		if len(args) > 1 {
			c.branch(func() { c.set("0", args[1:2]) })
		}
		run(args[0], v.in, args[min(2, len(args)):])
	case inline:
	case fromInput || len(args) == 0:
		c.runInput(v, v.in, true, func(code arg) { run(code, stream{file: true}, args) })
	default:
		c.runFile(v, args[0], func(code arg) { run(code, stream{file: true}, args[1:]) })
	}
}

func isInput(file arg) bool {
	return file.text == "-" || file.text == "/dev/stdin" || file.text == "/dev/fd/0" || file.text == "/proc/self/fd/0"
}

// runFile checks a file of code, if the script shows what is in it. run is nil
// for a language that has no checker.
func (c *checker) runFile(v *invocation, file arg, run func(code arg)) {
	in := v.in
	if !isInput(file) {
		in = c.open(file)
		in.download = in.download || file.download
	}
	c.runInput(v, in, run != nil, run)
}

// runInput checks a stream that is run as code.
func (c *checker) runInput(v *invocation, in stream, checked bool, run func(code arg)) {
	program := v.args[0]
	switch {
	case in.download:
		c.refuse(program, rule.DownloadExec, whyDownload)
	case !checked, in.file:
	case in.exact:
		for _, code := range in.texts {
			run(code)
		}
	case in.piped:
		c.refuse(program, rule.ComputedCode, "runs input that is only known at run time; write the code out, or save it and name the file")
	case c.stdin != nil:
		code, err := c.stdin()
		if err != nil {
			c.report(program.at, rule.Unchecked, "the code on standard input could not be read: "+err.Error())
			return
		}
		c.budget += budgetPerByte * len(code) * c.firstRead()
		run(arg{text: code, src: "standard input", at: program.at, whole: true})
	}
}

// firstRead is 1 the first time, so that the input adds to the budget once.
func (c *checker) firstRead() int {
	if c.stdinRead {
		return 0
	}
	c.stdinRead = true
	return 1
}

func (c *checker) interpret(v *invocation, i interpreter) {
	p := i.parse(v.args)
	// Python's own flags end at -c and -m.
	if n := slices.IndexFunc(p.flags, func(f flag) bool { return f.is("-c -m") }); n >= 0 && i.language == "python" {
		p.flags, p.operands = p.flags[:n+1], nil
	}
	if v.name == "php" && p.ended == 0 { // What follows -- is for the script.
		p.operands = nil
	} else if listed("deno bun", v.name) && len(p.operands) > 1 && p.operands[0].text == "run" {
		p.operands = i.parse(p.operands).operands
	}
	var run func(arg)
	if check := c.checkerOf(i.language); check != nil {
		run = func(code arg) {
			v.vetted = !slices.ContainsFunc(p.flags, func(f flag) bool { return !f.is(i.code) && !listed(i.safe, f.name) })
			c.checkCode(v, code, check)
		}
	}
	for _, f := range p.flags {
		switch {
		case !f.is(i.code):
		case run != nil:
			run(f.value)
		case f.value.download:
			c.refuse(f.value, rule.DownloadExec, whyDownload)
		default:
			c.shellOuts(f.value)
		}
	}
	switch inline := p.has(i.code); {
	case len(p.operands) > 0 && (!inline || i.language == "lua"):
		v.vetted = false
		c.runFile(v, p.operands[0], run)
	case !inline && !p.has(i.module), run != nil && p.has("-i"):
		c.runInput(v, v.in, run != nil, run)
	}
}

// checkCode gives an interpreter's code to the checker of its language.
func (c *checker) checkCode(v *invocation, code arg, check func(string, bool) []rule.Finding) {
	if c.literal(code) {
		c.spend(len(code.text))
		c.foreign(c.sourceOf(code), check(code.text, c.Strict && !v.args[0].allowed))
	}
}

func (c *checker) checkerOf(language string) func(string, bool) []rule.Finding {
	if language == "" || c.Source == nil {
		return nil
	}
	return c.Source(language)
}

var awkOutput = lazy.Regexp(`\bprintf?\b(?:[^;}"]|"[^"]*")*?(\||>)\s*"([^"\x00]+)"`)

var forkLoop = lazy.Regexp(`\bfork(\(\))? +while\b|\b(loop|while *\(? *(1|[Tt]rue) *\)?)\s*[:{]\s*(os\.)?fork\b`)

var shellOut = lazy.Regexp(`\b(?:system|popen|execSync|shell_exec|passthru)\s*\(?\s*(?:"([^"\\$\x00]+)"|'([^'\\$\x00]+)')`)

// shellOuts checks the literal commands that code with no checker plainly hands
// to a shell.
func (c *checker) shellOuts(code arg) {
	code.computed, code.glob, code.whole = false, false, false
	if forkLoop().MatchString(code.text) {
		c.refuse(code, rule.ForkBomb, "forks in a loop without end")
	}
	for _, m := range shellOut().FindAllStringSubmatch(code.text, -1) {
		c.spend(len(code.src) / stepCost)
		c.perhaps(code.with(m[1] + m[2]))
	}
}
