package shell

import (
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

func init() {
	handle("cd pushd", (*checker).cd)
	handle("popd", func(c *checker, _ *invocation) { c.dirs, c.oldDirs = c.union(c.oldDirs, nil), c.dirs; c.somewhere() })
	handle("export declare typeset local readonly nameref", (*checker).declare)
	handle("read mapfile readarray", (*checker).read)
	handle("printf", (*checker).printf)
	handle("test [", (*checker).testCommand)
	handle("alias hash", (*checker).alias)
	handle("unset let", func(c *checker, v *invocation) {
		for _, a := range v.args[1:] {
			c.subscript(a)
		}
	})
	handle("eval", func(c *checker, v *invocation) {
		if args := (options{inOrder: true}).parse(v.args).operands; len(args) > 0 {
			v.out = c.eval(join(args), v.in)
		}
	})
	handle("trap", func(c *checker, v *invocation) {
		if args := (options{inOrder: true}).parse(v.args).operands; len(args) > 1 && args[0].text != "-" {
			c.spawn(args[0], v.in)
		}
	})
	handle("source .", func(c *checker, v *invocation) {
		if args := (options{inOrder: true}).parse(v.args).operands; len(args) > 0 {
			c.runFile(v, args[0], func(code arg) { c.eval(code, stream{file: true}) })
		}
	})
	handle("enable", func(c *checker, v *invocation) {
		if f, ok := (options{}).parse(v.args).find("-f"); ok {
			c.refuse(f.word, rule.DynamicLoad, "loads code into the shell")
		}
	})
	handle("set", func(c *checker, v *invocation) {
		if p := (options{short: "o", inOrder: true}).parse(v.args); len(p.operands) > 0 && !strings.HasPrefix(p.operands[0].text, "+") {
			c.params = p.operands
		}
	})
	handle("shift", func(c *checker, _ *invocation) {
		if len(c.params) > 0 {
			c.params = c.params[1:]
		}
	})
}

func (c *checker) somewhere() {
	if len(c.dirs) == 0 {
		c.dirs = c.oldDirs
	}
}

func (c *checker) cd(v *invocation) {
	switch args := (options{}).parse(v.args).operands; {
	case len(args) == 0:
		c.chdir(c.lookup("HOME")[0])
	case args[0].text == "-":
		c.dirs, c.oldDirs = c.oldDirs, c.dirs
		c.somewhere()
	default:
		c.chdir(args[0])
	}
}

// declare checks the arguments that the parser did not read as assignments.
func (c *checker) declare(v *invocation) {
	p := options{}.parse(v.args)
	if f, ok := p.find("-n"); ok && v.name != "export" {
		c.refuse(f.word, rule.Rebinding, "makes one variable's name reach another; use the variable itself")
	}
	for _, a := range p.operands {
		name, value, assigns := strings.Cut(a.text, "=")
		if c.variableName(a.with(name)); assigns {
			c.assign(name, a, []arg{a.with(value)})
		}
	}
}

func (c *checker) read(v *invocation) {
	p := options{short: "dnNtpuiCcsO"}.parse(v.args)
	if v.name == "read" {
		p = options{short: "dnNtpui"}.parse(v.args)
	}
	for _, code := range p.values("-C") {
		c.spawn(code, v.in)
	}
	for _, name := range p.operands {
		c.variableName(name)
		values := c.items(v.in, name)
		if c.Strict {
			values = append(values, unknownValue)
		}
		c.assign(name.text, name, values)
	}
}

func (c *checker) printf(v *invocation) {
	v.vetted = true
	p := options{short: "v", inOrder: true}.parse(v.args)
	for _, name := range p.values("-v") {
		c.unsafeFlag(name)
		c.subscript(name)
		texts, _ := echoed("printf", p.operands)
		c.assign(name.text, name, c.contents(stream{texts: texts}))
	}
	if len(p.operands) > 0 && c.Strict {
		// Bash assigns to the variable that the argument of %n names.
		format := p.operands[0]
		for _, verb := range strings.Split(strings.ReplaceAll(format.text, "%%", ""), "%")[1:] {
			if strings.HasPrefix(strings.TrimLeft(verb, "0123456789.-+ #*'hlLjzt"), "n") {
				c.unsafeFlag(format)
			}
		}
		if !format.known() && len(p.operands) > 1 || mayBeFlag(format) {
			c.unsafeFlag(format)
		}
	}
}

func (c *checker) testCommand(v *invocation) {
	v.vetted = true
	for i, a := range v.args[1:] {
		if before := v.args[i]; before.text == "-v" || before.text == "-R" {
			c.variableName(a)
		} else {
			c.subscript(a)
		}
	}
}

// alias records a name's new meaning, so that its uses are judged by it.
func (c *checker) alias(v *invocation) {
	p := options{short: "p"}.parse(v.args)
	for _, a := range p.operands {
		name, text, defines := strings.Cut(a.text, "=")
		body := a.with(text)
		if programs := p.values("-p"); v.name == "hash" && len(programs) > 0 {
			body, defines = programs[0], true
		}
		if !defines || !c.literal(body) {
			continue
		}
		c.perhaps(body)
		if c.aliases == nil {
			c.aliases = map[string]arg{}
		}
		c.aliases[name] = body
	}
}
