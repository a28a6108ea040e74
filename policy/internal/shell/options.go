package shell

import "strings"

// options describe a command's flags as far as is needed to find its operands.
type options struct {
	short    string // letters that take a value
	attached string // letters that take the rest of their word, if any
	long     string // names that take a value, with spaces between them
	inOrder  bool   // the first operand ends the flags
}

// A flag is one option as it was given.
type flag struct {
	name  string // such as -r or --force
	word  arg
	value arg
}

type parsed struct {
	flags    []flag
	operands []arg
	ended    int // how many operands came before --, or all of them
}

// parse reads the words after a command's name as getopt_long does.
func (o options) parse(args []arg) (p parsed) {
	args = args[1:]
	next := func(word arg) arg {
		if len(args) == 0 {
			return word.with("")
		}
		word, args = args[0], args[1:]
		return word
	}
	for len(args) > 0 {
		word := args[0]
		if len(word.text) < 2 || word.text[0] != '-' {
			if o.inOrder {
				p.operands, p.ended = args, 1
				return p
			}
			p.operands = append(p.operands, next(word))
			continue
		}
		args = args[1:]
		switch name, value, given := strings.Cut(word.text, "="); {
		case word.text == "--":
			p.ended = len(p.operands)
			p.operands = append(p.operands, args...)
			return p
		case word.text[1] != '-':
			for i := 1; i < len(word.text); i++ {
				f := flag{name: shortNames[word.text[i]], word: word}
				takes := strings.IndexByte(o.short, word.text[i]) >= 0
				if takes || strings.IndexByte(o.attached, word.text[i]) >= 0 {
					if f.value = word.with(word.text[i+1:]); takes && f.value.text == "" {
						f.value = next(word)
					}
					i = len(word.text)
				}
				p.flags = append(p.flags, f)
			}
		case !given && o.takesValue(name[2:]):
			p.flags = append(p.flags, flag{name, word, next(word)})
		default:
			p.flags = append(p.flags, flag{name, word, word.with(value)})
		}
	}
	p.ended = len(p.operands)
	return p
}

var shortNames = func() (names [256]string) {
	for i := range names {
		names[i] = string([]byte{'-', byte(i)})
	}
	return names
}()

func (o options) takesValue(name string) bool {
	for long := range strings.FieldsSeq(o.long) {
		if strings.HasPrefix(long, name) {
			return true
		}
	}
	return false
}

// is reports whether f is one of the flags listed, with spaces between them. A
// long flag may be abbreviated.
func (f flag) is(names string) bool {
	for name := range strings.FieldsSeq(names) {
		if name == f.name || len(f.name) > 2 && strings.HasPrefix(name, f.name) {
			return true
		}
	}
	return false
}

func (p parsed) find(names string) (flag, bool) {
	for _, f := range p.flags {
		if f.is(names) {
			return f, true
		}
	}
	return flag{}, false
}

func (p parsed) has(names string) bool {
	_, found := p.find(names)
	return found
}

// values returns the value of each use of the flags listed.
func (p parsed) values(names string) (values []arg) {
	for _, f := range p.flags {
		if f.is(names) && f.value.text != "" {
			values = append(values, f.value)
		}
	}
	return values
}

// listed reports whether word is in a list that has spaces between its entries.
func listed(list, word string) bool {
	for entry := range strings.FieldsSeq(list) {
		if matches(entry, word) {
			return true
		}
	}
	return false
}
