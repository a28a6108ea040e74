package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

// A writer says which of a command's words name files that it changes.
type writer struct {
	options
	operands  which
	when      string // flags without which the operands are only read
	targets   string // flags whose value is written, and replaces a last operand
	recursive string // flags that make it change whole trees
}

type which int

const (
	none which = iota
	all
	last
	afterFirst
)

var (
	copier  = writer{options: options{short: "tS", long: "target-directory suffix"}, operands: last, targets: "-t --target-directory"}
	owner   = writer{operands: afterFirst, recursive: "-R --recursive"}
	packer  = writer{operands: all}
	inPlace = writer{options: options{short: "eEMI", attached: "i"}, operands: all, when: "-i"}
)

var writers = map[string]writer{
	"rm":    {operands: all, recursive: "-r -R --recursive"},
	"rmdir": {operands: all}, "unlink": {operands: all}, "tee": {operands: all}, "mkfifo": {operands: all}, "mknod": {operands: all},
	"sponge": {operands: all}, "chattr": owner, "chown": owner, "chgrp": owner, "perl": inPlace, "ruby": inPlace,
	"cp": copier, "mv": copier, "ln": copier, "gzip": packer, "gunzip": packer, "bzip2": packer, "xz": packer,
	"shred":     {options: options{short: "ns"}, operands: all},
	"mkdir":     {options: options{short: "m"}, operands: all},
	"touch":     {options: options{short: "rdt", long: "reference date"}, operands: all},
	"truncate":  {options: options{short: "rs", long: "reference size"}, operands: all},
	"fallocate": {options: options{short: "lo"}, operands: all},
	"setfacl":   {options: options{short: "mx"}, operands: all, recursive: "-R --recursive"},
	"install":   {options: options{short: "tmogS", long: "target-directory mode owner group"}, operands: last, targets: "-t --target-directory"},
	"rsync":     {options: options{short: "ef", long: "exclude include filter rsh exclude-from"}, operands: last, recursive: "--delete --delete-after --delete-before --delete-during --delete-excluded"},
	"scp":       {options: options{short: "iPoF"}, operands: last},
	"uniq":      {options: options{short: "fsw"}, operands: afterFirst},
	"patch":     {options: options{short: "piod"}, operands: all, targets: "-o -d"},
	"sort":      {options: options{short: "okt", long: "output"}, targets: "-o --output"},
	"unzip":     {options: options{short: "d"}, targets: "-d"},
	"curl":      {options: options{short: "oHdXuAeFTmwbcDKx", long: "output output-dir"}, targets: "-o --output --output-dir"},
	"wget":      {options: options{short: "OPoUtT", long: "output-document directory-prefix"}, targets: "-O -P -o --output-document --directory-prefix"},
}

func (c *checker) writes(v *invocation) {
	w, ok := writers[v.name]
	if !ok {
		return
	}
	p := w.parse(v.args)
	if w.when != "" && !p.has(w.when) || w.operands == all && listed("gzip gunzip bzip2 xz", v.name) && p.has("-c -l -t --stdout") {
		return
	}
	files, sources := p.values(w.targets), p.operands
	switch n := len(p.operands); {
	case w.operands == all, v.name == "install" && p.has("-d"):
		files = append(files, p.operands...)
	case w.operands == last && n > 1 && len(files) == 0:
		files, sources = p.operands[n-1:], p.operands[:n-1]
	case w.operands == afterFirst && n > 0:
		files = p.operands[1:]
		if p.has("--reference") {
			files = p.operands
		}
	}
	for _, file := range files {
		if p.has(w.recursive) {
			c.destroy(file, "deleted or changed with all that it holds")
		} else {
			c.write(file)
		}
	}
	if v.name == "mv" {
		for _, source := range sources {
			if c.write(source); slices.ContainsFunc(c.resolve(source), isHome) {
				c.destroy(source, "moved")
			}
		}
	}
	if v.out.download && (w.operands == none || v.name == "tee") {
		c.downloaded(files...)
		if len(files) == 0 && (v.name == "wget" || v.name == "curl" && p.has("-O --remote-name")) {
			for _, url := range p.operands {
				c.downloaded(url.with(path.Base(url.text)))
			}
		}
	}
}

func init() {
	handle("chmod", (*checker).chmod)
	handle("tar", (*checker).tar)
	handle("find", (*checker).find)
	handle("dd", func(c *checker, v *invocation) {
		for _, a := range v.args[1:] {
			if file, ok := strings.CutPrefix(a.text, "of="); ok {
				c.write(a.with(file))
			}
		}
	})
}

func (c *checker) chmod(v *invocation) {
	p := options{}.parse(v.args)
	files := p.operands
	if len(files) > 0 && !p.has("-r -w -x --reference") {
		if setsID(files[0].text) {
			c.refuse(files[0], rule.Privilege, "sets the setuid or setgid bit; leave it out")
		}
		files = files[1:]
	}
	for _, file := range files {
		if p.has("-R --recursive") {
			c.destroy(file, "changed with all that it holds")
		} else {
			c.write(file)
		}
	}
}

func setsID(mode string) bool {
	if digits := strings.TrimLeft(mode, "+=0"); len(digits) == 4 && isDigit(digits[0]) {
		return digits[0] >= '2'
	}
	for clause := range strings.SplitSeq(mode, ",") {
		if i := strings.IndexAny(clause, "+="); i >= 0 && strings.Contains(clause[i:], "s") {
			return true
		}
	}
	return false
}

var tarOptions = options{short: "fCITX", long: "file directory to-command use-compress-program checkpoint-action exclude"}

// tarArgs gives the dash to flags in the old style, as in tar xzf.
func tarArgs(args []arg) []arg {
	if len(args) > 1 && !strings.HasPrefix(args[1].text, "-") {
		args = slices.Clone(args)
		args[1].text = "-" + strings.ReplaceAll(args[1].text, "f", "") + strings.Repeat("f", min(1, strings.Count(args[1].text, "f")))
	}
	return args
}

func (c *checker) tar(v *invocation) {
	p := tarOptions.parse(tarArgs(v.args))
	var files []arg
	if p.has("-x --extract") {
		files = p.values("-C --directory")
	} else if p.has("-c -r -u --create") {
		files = p.values("-f --file")
	}
	for _, file := range files {
		c.write(file)
	}
	for _, code := range p.values("-I --to-command --use-compress-program --checkpoint-action") {
		c.spawn(code.with(strings.TrimPrefix(code.text, "exec=")), stream{piped: true})
	}
	if p.has("--remove-files") {
		for _, tree := range p.operands {
			c.destroy(tree, "deleted")
		}
	}
}

// findWords gives the number of values that each harmless word of find takes.
var findWords = func() map[string]int {
	words := map[string]int{}
	for n, list := range []string{
		`( ) ! , -a -and -o -or -not -print -print0 -ls -prune -quit -true -false -empty -readable -writable -executable -nouser -nogroup
		-depth -xdev -mount -follow -daystart -noleaf -ignore_readdir_race -nowarn --version`,
		`-name -iname -path -ipath -wholename -iwholename -regex -iregex -regextype -lname -ilname -type -xtype -size -perm -user -group -uid -gid
		-links -inum -samefile -fstype -maxdepth -mindepth -mtime -atime -ctime -mmin -amin -cmin -newer -anewer -cnewer -newermt -newerat -newerct -printf`,
	} {
		for word := range strings.FieldsSeq(list) {
			words[word] = n
		}
	}
	return words
}()

func (c *checker) find(v *invocation) {
	v.vetted = true
	args := v.args[1:]
	for len(args) > 0 && listed("-H -L -P -E -O1 -O2 -O3 --", args[0].text) {
		args = args[1:]
	}
	var found []arg
	for ; len(args) > 0 && !strings.HasPrefix(args[0].text, "-") && !listed("( !", args[0].text); args = args[1:] {
		c.noHiddenFlag(args[0])
		found = append(found, args[0])
	}
	if len(found) == 0 {
		found = []arg{v.args[0].with(".")}
	}
	for i := range found {
		found[i].text += "/" + unknown
		found[i].computed = true
	}
	found = fewValues(found)
	found[0].at = v.args[0].at
	v.out.texts = found
	for len(args) > 0 {
		word := args[0]
		args = args[1:]
		n, harmless := findWords[word.text]
		switch {
		case harmless && !word.glob:
			if n = min(n, len(args)); n > 0 && args[0].split {
				c.noHiddenFlag(args[0])
			}
			args = args[n:]
			continue
		case listed("-exec -execdir -ok -okdir", word.text):
			end := 0
			for end < len(args) && args[end].text != ";" && (args[end].text != "+" || end == 0 || args[end-1].text != "{}") {
				c.noHiddenFlag(args[end].with(strings.TrimLeft(args[end].text, "-")))
				end++
			}
			c.each(args[:end], "{}", found, end < len(args) && args[end].text == "+")
			args = args[min(end+1, len(args)):]
			continue
		case word.text == "-delete":
			for _, tree := range found {
				c.destroy(tree, "searched for files to delete")
			}
		case strings.HasPrefix(word.text, "-f") && len(args) > 0:
			c.write(args[0])
			args = args[1:]
		}
		c.unsafeFlag(word)
	}
}

// each checks a command that is run with each item in place of a marker.
func (c *checker) each(command []arg, marker string, items []arg, many bool) {
	for _, item := range items {
		args := slices.Clone(command)
		for i, a := range args {
			if n := strings.Count(a.text, marker); n > 0 {
				c.spend(n * len(item.text))
				a.text = strings.ReplaceAll(a.text, marker, item.text)
				a.computed, a.filled, a.download, a.glob = true, true, item.download, item.glob || many
				args[i] = a
			}
		}
		c.subshell(func() { c.call(args, stream{file: true}) })
	}
}
