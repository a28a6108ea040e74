package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// arithmeticCommand checks ((...)), which is two subshells to a POSIX shell.
func (c *checker) arithmeticCommand(n *syntax.ArithmCmd) {
	c.arithmetic(n.X)
	if c.src.bash {
		return
	}
	c.onlyStandard(n.Pos(), "((")
	inner := c.span(n.Left, n.Right)
	if text := strings.TrimLeft(inner.src, "( \t"); !c.Strict && text != "" && isLetter(text[0]) && !strings.ContainsAny(text, "$`*?") {
		c.perhaps(inner.with(text))
	}
}

// test checks [[...]]. To a POSIX shell that is a command which fails, so its >
// redirects and what follows its || runs.
func (c *checker) test(expr syntax.TestExpr) {
	c.enter(c.src.start)
	defer c.leave()
	switch e := expr.(type) {
	case *syntax.Word:
		c.values(e, unsplit)
	case *syntax.ParenTest:
		c.test(e.X)
	case *syntax.UnaryTest:
		if w, ok := e.X.(*syntax.Word); ok && (e.Op == syntax.TsVarSet || e.Op == syntax.TsRefVar) {
			for _, name := range c.values(w, unsplit) {
				c.variableName(name)
			}
			return
		}
		c.test(e.X)
	case *syntax.BinaryTest:
		left, _ := e.X.(*syntax.Word)
		right, _ := e.Y.(*syntax.Word)
		switch e.Op {
		case syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr:
			if left != nil && right != nil {
				c.operand(left)
				c.operand(right)
				return
			}
		case syntax.TsAfter:
			if right != nil && !c.src.bash {
				c.test(e.X)
				for _, target := range c.values(right, unsplit) {
					c.output(target)
				}
				return
			}
		case syntax.OrTest:
			c.afterOr(e.Y)
		}
		c.test(e.X)
		c.test(e.Y)
	}
}

func (c *checker) afterOr(expr syntax.TestExpr) {
	rest := c.node(expr)
	text := strings.TrimLeft(rest.src, "!( \t")
	switch {
	case c.src.bash, text == "", text[0] == '-':
	case c.Strict:
		c.refuse(rest, rule.UnknownSyntax, "would run as a command in a POSIX shell, which has no [[; join two tests with || instead")
	case !strings.ContainsAny(text, "$`*?"):
		c.perhaps(rest.with(text))
	}
}

// variableName checks a word that a builtin takes for a variable's name.
func (c *checker) variableName(name arg) {
	c.subscript(name)
	if c.Strict && !syntax.ValidName(name.text) {
		c.refuse(name, rule.ComputedName, "is taken for a variable's name but is not a plain one; name the variable")
	}
}
