package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// readers can neither write nor run a program, whatever their arguments.
var readers = rule.Set(`: true false exit break continue cd pushd popd pwd echo cat tac nl head tail wc ls dir stat du df cut paste join comm tr
	fold fmt expand unexpand column rev od hexdump strings cmp grep egrep fgrep zcat bzcat xzcat basename dirname realpath readlink seq expr
	sleep yes factor numfmt cal which whereis type whoami id groups logname uname arch nproc uptime free ps pgrep tty locale getconf printenv
	who w lscpu lsblk lsmod findmnt vmstat pidof pstree getent tsort look zipinfo cksum sum md5sum sha1sum sha224sum sha256sum sha384sum sha512sum shasum b2sum jq`)

// A usage is how a command may be used at Strict.
type usage struct {
	options
	flags    string // letters allowed, beside those that take a value
	names    string // long flags allowed, beside those that take a value
	needs    string // flags of which one must be given
	operands int    // the most allowed, if not zero
}

// usages lists the commands that read only if their flags are these.
var usages = map[string]usage{
	"sort": {options: options{short: "ktS", long: "key field-separator sort parallel"}, flags: "bcCdfghiMmnRrsuVz",
		names: "reverse unique numeric-sort human-numeric-sort version-sort general-numeric-sort month-sort random-sort dictionary-order ignore-* merge stable check zero-terminated"},
	"uniq": {options: options{short: "fsw"}, flags: "cdDiuz", names: "count repeated unique ignore-case", operands: 1},
	"sed":  {options: options{short: "e", long: "expression"}, flags: "nErsuz", names: "quiet silent regexp-extended null-data separate posix sandbox"},
	"diff": {options: options{short: "UCIxWF", long: "exclude exclude-from label width tabsize from-file to-file"}, flags: "aBbcdEeiNpqrstTuwyZ0123456789",
		names: "unified context brief recursive color new-file side-by-side suppress-common-lines ignore-* strip-trailing-cr report-identical-files minimal text normal show-c-function left-column expand-tabs no-* unchanged-* old-* new-* changed-*"},
	"rg": {options: options{short: "ABCefgjmMtTrEd", long: "glob iglob type type-not regexp file context after-context before-context max-count max-depth max-columns max-filesize replace sort sortr color colors type-add threads encoding engine ignore-file"},
		flags: "abcFHhIiLlNnoPpqSsUuvwx0.", names: `files files-with* hidden no-* count count-matches line-* column heading json ignore-case smart-case
		case-sensitive fixed-strings word-regexp invert-match only-matching multiline* pcre2 follow stats vimgrep null text trim quiet type-list with-filename
		unrestricted passthru pretty byte-offset binary crlf one-file-system glob-case-insensitive include-zero`},
	"fd":   {options: options{short: "etdES", long: "extension type max-depth exclude size changed-within"}, flags: "HIiusgFapL0", names: "hidden no-ignore glob full-path absolute-path"},
	"tree": {options: options{short: "LIP"}, flags: "adfFhCinpsugDtrJ", names: "dirsfirst du gitignore noreport prune charset filelimit"},
	"file": {flags: "bhikL", names: "brief mime*"},
	"date": {options: options{short: "dr", attached: "I", long: "date reference"}, flags: "uR", names: "utc iso-8601 rfc-*"},
	"xxd":  {options: options{short: "lsgc"}, flags: "abeipu", operands: 1},
	"shuf": {options: options{short: "ni"}, flags: "erz"},
	"set":  {flags: "euxo"},
	"read": {options: options{short: "dnNt"}, flags: "rs"},

	"gzip":     {flags: "cdlt", needs: "-c -l -t"},
	"gunzip":   {flags: "clt", needs: "-c -l -t"},
	"unzip":    {flags: "lpqt", needs: "-l -p -t"},
	"base64":   {options: options{short: "w", long: "wrap"}, flags: "dD", names: "decode", operands: 1},
	"hostname": {flags: "fsdiI", names: "fqdn short"},
	"export":   {flags: "p"},
}

var binDirs = rule.Set("/bin /usr/bin /usr/local/bin")

func (c *checker) allowList(v *invocation, refused bool) {
	program := v.args[0]
	if program.text != v.name && (!binDirs[path.Dir(program.text)] || path.Dir(program.text)+"/"+v.name != program.text) {
		c.refuse(program, rule.NotAllowed, "may be any program; call a command by its plain name")
		return
	}
	u, limited := usages[v.name]
	switch {
	case limited:
		c.use(v, u)
	case !readers[v.name] && !v.vetted && !refused:
		c.refuse(program, rule.NotAllowed, "is not among the read-only commands that this level allows")
	}
}

func (c *checker) use(v *invocation, u usage) {
	p := u.parse(v.args)
	for _, f := range p.flags {
		long, isLong := strings.CutPrefix(f.name, "--")
		if isLong && !listed(u.long, long) && !listed(u.names, long) && long != "version" && long != "help" ||
			!isLong && !strings.Contains(u.flags+u.short+u.attached, f.name[1:]) || f.value.split || f.value.glob && f.value.at != f.word.at && mayBeFlag(f.value) {
			c.unsafeFlag(f.word)
		}
	}
	for _, a := range p.operands[:p.ended] {
		c.noHiddenFlag(a)
	}
	if u.needs != "" && (!p.has(u.needs) || !strings.HasPrefix(v.args[1].text, "-") || v.name == "unzip" && len(p.flags) > len(v.args[1].text)-1) {
		c.refuse(v.args[0], rule.UnsafeFlag, "writes files unless its first argument has one of "+u.needs)
	}
	many := slices.ContainsFunc(p.operands, func(a arg) bool { return a.glob || a.split })
	if u.operands > 0 && (len(p.operands) > u.operands || many) {
		c.refuse(p.operands[len(p.operands)-1], rule.UnsafeFlag, "may be a second file, which "+v.name+" would write; name one file")
	}
	for _, a := range p.operands {
		if v.name == "date" && !strings.HasPrefix(a.text, "+") || v.name == "set" && !listed("pipefail errexit nounset xtrace +e +u +x", a.text) {
			c.unsafeFlag(a)
		}
	}
}

func (c *checker) unsafeFlag(word arg) {
	if c.Strict {
		c.refuse(word, rule.UnsafeFlag, "is not among the arguments known to neither write nor run a program; leave it out")
	}
}

func (c *checker) noHiddenFlag(a arg) {
	if c.Strict && mayBeFlag(a) {
		c.refuse(a, rule.UnsafeFlag, "may turn into a flag at run time; write it out, or quote it and put ./ or -- before it")
	}
}
