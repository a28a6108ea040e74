package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

const maxBraces = 256 // in one word

// braces returns the words that brace expansion makes of w.
func (c *checker) braces(w *syntax.Word) [][]syntax.WordPart {
	n := 0
	for _, part := range w.Parts {
		if lit, ok := part.(*syntax.Lit); ok {
			n += strings.Count(lit.Value, "{")
		}
	}
	if n > maxBraces {
		panic(exhausted{c.node(w).at, "a word has too many braces to expand; quote it"})
	}
	if n > 0 {
		if split := (syntax.Word{Parts: slices.Clone(w.Parts)}); syntax.SplitBraces(&split) {
			return c.alternatives(split.Parts)
		}
	}
	return [][]syntax.WordPart{w.Parts}
}

func (c *checker) alternatives(parts []syntax.WordPart) [][]syntax.WordPart {
	words := [][]syntax.WordPart{nil}
	for _, part := range parts {
		tails := [][]syntax.WordPart{{part}}
		if lit, ok := part.(*syntax.Lit); ok && lit.Value == "" {
			continue
		} else if brace, ok := part.(*syntax.BraceExp); ok {
			tails = nil
			for _, elem := range c.elements(brace) {
				tails = append(tails, c.alternatives(elem.Parts)...)
			}
		}
		var longer [][]syntax.WordPart
		for _, head := range words {
			for _, tail := range tails {
				c.spend(stepCost + len(head))
				longer = append(longer, slices.Concat(head, tail))
			}
		}
		words = longer
	}
	return words
}

// elements lists a brace expression. The ends of a range of numbers stand for
// all of it.
func (c *checker) elements(brace *syntax.BraceExp) []*syntax.Word {
	if !brace.Sequence {
		return brace.Elems
	}
	from, to := brace.Elems[0].Lit(), brace.Elems[1].Lit()
	if len(from) != 1 || len(to) != 1 {
		return brace.Elems[:2]
	}
	var elems []*syntax.Word
	for ch := int(min(from[0], to[0])); ch <= int(max(from[0], to[0])); ch++ {
		elems = append(elems, &syntax.Word{Parts: []syntax.WordPart{&syntax.Lit{Value: string(rune(ch))}}})
	}
	if from > to {
		slices.Reverse(elems)
	}
	return elems
}

// expansion checks what an expansion runs, and returns the values it may have.
func (c *checker) expansion(part syntax.WordPart, q quoting) []arg {
	switch p := part.(type) {
	case *syntax.ParamExp:
		return c.parameter(p, q)
	case *syntax.ArithmExp:
		if p.Bracket && c.Strict {
			c.refuse(c.node(p), rule.UnknownSyntax, whyUnknownSyntax)
		}
		c.arithmetic(p.X)
		return numeric
	case *syntax.CmdSubst:
		var out stream
		c.subshell(func() { out = c.stmts(p.Stmts, c.input) })
		values := c.contents(out)
		for i := range values {
			values[i].text = strings.TrimRight(values[i].text, "\n")
		}
		return values
	case *syntax.ProcSubst:
		in := c.input
		if p.Op == syntax.CmdOut {
			in = stream{piped: true, download: c.fetching || in.download}
		}
		var out stream
		c.forks++
		c.subshell(func() { out = c.stmts(p.Stmts, in) })
		c.forks--
		out.piped = true
		return []arg{{text: "/dev/fd/63", pipe: &out, download: out.download}}
	}
	c.refuse(c.node(part), rule.UnknownSyntax, whyUnknownSyntax)
	return []arg{unknownValue}
}

func (c *checker) parameter(p *syntax.ParamExp, q quoting) []arg {
	if p.Param == nil {
		c.refuse(c.node(p), rule.UnknownSyntax, whyUnknownSyntax)
		return []arg{unknownValue}
	}
	name := p.Param.Value
	values := c.lookup(name)
	vague := unknownValue
	vague.download = slices.ContainsFunc(values, func(v arg) bool { return v.download })

	index, _ := p.Index.(*syntax.Word)
	many := name == "@" || index != nil && (index.Lit() == "@" || index.Lit() == "*")
	if !many {
		c.arithmetic(p.Index)
	}
	if p.Slice != nil {
		c.arithmetic(p.Slice.Offset)
		c.arithmetic(p.Slice.Length)
	}
	if p.Repl != nil {
		c.values(p.Repl.Orig, max(q, unsplit))
		c.values(p.Repl.With, max(q, unsplit))
	}
	if p.Excl && c.Strict {
		c.refuse(c.node(p), rule.ComputedName, "reads a variable whose name is only known at run time; name the variable")
	}
	if name == "@" || name == "*" {
		values = append(slices.Clip(c.params), unknownValue)
	}
	if p.Exp != nil {
		values = c.operator(p, values, vague, q)
	}
	switch vague.split = many; {
	case p.Length:
		return numeric
	case p.Excl, p.Slice != nil, p.Repl != nil:
		return []arg{vague}
	case many && c.Strict:
		return append(slices.Clip(values), vague)
	}
	return values
}

// operator applies the likes of ${name:-word} and ${name%word}.
func (c *checker) operator(p *syntax.ParamExp, values []arg, vague arg, q quoting) []arg {
	words := c.values(p.Exp.Word, max(q, unsplit))
	switch p.Exp.Op {
	case syntax.AssignUnset, syntax.AssignUnsetOrNull:
		values = fewValues(slices.Concat(values, words))
		c.assign(p.Param.Value, c.node(p), values)
		return values
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull:
		return fewValues(slices.Concat(filled(values), words))
	case syntax.AlternateUnset, syntax.AlternateUnsetOrNull:
		return append(words, arg{})
	case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
		return filled(values)
	case syntax.OtherParamOps:
		if words[0].text == "P" {
			c.refuse(c.node(p), rule.ComputedCode, "runs the substitutions in a variable's value; remove @P")
		}
	case syntax.RemSmallSuffix, syntax.RemLargeSuffix:
		// What is left of a path is in the same part of the tree, or above it.
		trimmed := []arg{vague}
		for _, v := range values {
			if strings.HasPrefix(v.text, "/") {
				trimmed = append(trimmed, v)
			}
		}
		return filled(trimmed)
	}
	return []arg{vague}
}

func filled(values []arg) []arg {
	values = slices.Clone(values)
	for i := range values {
		values[i].filled = true
	}
	return values
}

// arithmetic checks an expression. Bash evaluates the value of each variable in
// it as an expression too, so Strict wants them all to be numbers.
func (c *checker) arithmetic(expr syntax.ArithmExpr) {
	if expr == nil {
		return
	}
	c.enter(c.src.start)
	defer c.leave()
	switch e := expr.(type) {
	case *syntax.BinaryArithm:
		if w, ok := e.X.(*syntax.Word); ok && assigns(e.Op) {
			if e.Op != syntax.Assgn || w.Lit() == "" {
				c.operand(w)
			}
			c.arithmetic(e.Y)
			c.count(w)
			return
		}
		c.arithmetic(e.X)
		c.arithmetic(e.Y)
	case *syntax.UnaryArithm:
		c.arithmetic(e.X)
		if w, ok := e.X.(*syntax.Word); ok && (e.Op == syntax.Inc || e.Op == syntax.Dec) {
			c.count(w)
		}
	case *syntax.ParenArithm:
		c.arithmetic(e.X)
	case *syntax.Word:
		c.operand(e)
	default:
		c.refuse(c.node(expr), rule.UnknownSyntax, whyUnknownSyntax)
	}
}

func assigns(op syntax.BinAritOperator) bool {
	return strings.HasSuffix(op.String(), "=") && op != syntax.Eql && op != syntax.Neq && op != syntax.Leq && op != syntax.Geq
}

// count records that arithmetic assigns to a variable.
func (c *checker) count(w *syntax.Word) {
	if name := w.Lit(); name != "" {
		c.branch(func() { c.assign(name, c.node(w), numeric) })
	} else if c.Strict {
		c.refuse(c.node(w), rule.ComputedName, "is assigned to, but is not a plain variable; name the variable")
	}
}

func (c *checker) operand(w *syntax.Word) {
	values := c.values(w, inQuotes)
	if name := w.Lit(); syntax.ValidName(name) {
		values = c.lookup(name)
	}
	for _, v := range values {
		if hasSubstitution(v.text) || c.Strict && !v.numeric && !isNumber(v.text) {
			c.refuse(c.node(w), rule.ComputedCode, "may not be a number, and bash runs what it finds in an arithmetic operand; use [ ] or expr")
			return
		}
	}
}

func isNumber(text string) bool {
	text = strings.TrimPrefix(text, "-")
	return text == "" || isDigit(text[0]) && strings.Trim(text, "0123456789abcdefABCDEFx#") == ""
}
