package shell

import (
	"slices"
	"strings"

	"github.com/sandbox/sandbox/policy/internal/rule"
)

func init() { handle("git", (*checker).git) }

const (
	// gitReaders only read, unless they are given one of gitUnsafe.
	gitReaders = `status log diff show blame annotate grep shortlog describe rev-parse rev-list ls-files ls-tree cat-file show-ref
		for-each-ref merge-base name-rev diff-tree diff-files diff-index check-ignore check-attr count-objects cherry range-diff
		show-branch whatchanged version`
	gitUnsafe = "--output --ext-diff --textconv --filters --open-files-in-pager --show-signature --help"
	gitGlobal = "-C -P --no-pager --no-optional-locks --literal-pathspecs --version"
	// gitCommandKeys end the names of settings that hold a command.
	gitCommandKeys = "pager editor sshcommand fsmonitor external textconv askpass helper cmd command clean smudge program"
)

// A gitLister is a subcommand that only reads in some of its forms.
type gitLister struct {
	verbs string // first operands that read; "." is none
	flags string // all the flags allowed, if they are limited
	query string // flags after which any operand is a pattern or a name
}

const gitFilters = "-l --list --contains --no-contains --merged --no-merged --points-at"

var gitListers = map[string]gitLister{
	"branch":    {".", gitFilters + " -a -r -v -i --all --remotes --verbose --show-current --sort --format --color --no-color --column", gitFilters},
	"tag":       {".", gitFilters + " -n -i -1 -2 -3 -5 -9 --sort --format --column", gitFilters},
	"remote":    {". get-url show", "-v --verbose --push --all", ""},
	"config":    {"get list", "-l -z --list --get --get-all --get-regexp --global --local --system --show-origin --show-scope --name-only --bool", "-l --list --get --get-all --get-regexp"},
	"stash":     {verbs: "list show"},
	"worktree":  {verbs: "list"},
	"reflog":    {verbs: ". show HEAD"},
	"submodule": {verbs: ". status"},
}

func (c *checker) git(v *invocation) {
	v.vetted = true
	global := options{short: "Cc", long: "git-dir work-tree namespace config-env", inOrder: true}.parse(v.args)
	for _, f := range global.flags {
		if !listed(gitGlobal, f.name) || f.value.split {
			c.unsafeFlag(f.word)
		}
		if key, value, _ := strings.Cut(f.value.text, "="); f.name == "-c" {
			c.gitSetting(key, f.value.with(value))
		}
	}
	args := global.operands
	if len(args) == 0 {
		return
	}
	if !args[0].known() {
		c.refuse(args[0], rule.ComputedName, "is a subcommand that is only known at run time; write it out")
		return
	}
	p := options{}.parse(args)
	switch args[0].text {
	case "push":
		p = options{short: "o"}.parse(args)
		const why = "overwrites or deletes history on the remote; push without it, or to a new branch"
		if f, ok := p.find("-f -d --force --force-with-lease --mirror --delete --prune"); ok && !p.has("-n --dry-run") {
			c.refuse(f.word, rule.ForcePush, why)
		}
		for _, ref := range p.operands {
			if len(ref.text) > 1 && (ref.text[0] == '+' || ref.text[0] == ':') {
				c.refuse(ref, rule.ForcePush, why)
			}
		}
	case "config":
		if n := len(p.operands); n >= 2 {
			c.gitSetting(p.operands[n-2].text, p.operands[n-1])
		}
	case "rebase", "difftool":
		for _, code := range (options{short: "x", long: "exec extcmd"}).parse(args).values("-x --exec --extcmd") {
			c.spawn(code, stream{file: true})
		}
	case "bisect", "submodule":
		if len(p.operands) > 1 && p.operands[0].text == "foreach" {
			c.spawn(join(args[slices.IndexFunc(args, p.operands[1].same):]), stream{file: true})
		} else if len(args) > 2 && args[1].text == "run" {
			c.call(args[2:], stream{file: true})
		}
	case "merge-base":
		v.out.texts, v.out.certain = numeric, true // an object's id, which is no flag
	case "rev-parse":
		if len(args) == 2 && args[1].text == "--show-toplevel" {
			v.out.texts, v.out.certain = c.lookup("PWD"), true
		} else if len(args) == 2 && args[1].text == "HEAD" {
			v.out.texts, v.out.certain = numeric, true
		}
	case "clone":
		if n := len(p.operands); n > 1 {
			c.write(p.operands[n-1])
		} else {
			c.writeHere(v)
		}
	}
	if c.Strict && !v.args[0].allowed {
		c.gitStrict(args)
	}
}

func (c *checker) gitSetting(key string, value arg) {
	key = strings.ToLower(key)
	code, shell := strings.CutPrefix(value.text, "!")
	switch alias := strings.HasPrefix(key, "alias."); {
	case alias && !shell:
		c.spawn(value.with("git "+code), stream{file: true})
	case alias, strings.HasPrefix(key, "pager."), listed(gitCommandKeys, key[strings.LastIndexByte(key, '.')+1:]):
		c.spawn(value.with(code), stream{file: true})
	}
}

func (c *checker) gitStrict(args []arg) {
	sub := args[0]
	lister, lists := gitListers[sub.text]
	if !lists && !listed(gitReaders, sub.text) {
		c.refuse(sub, rule.NotAllowed, "is not among the git subcommands that only read")
		return
	}
	p := options{}.parse(args)
	if lists {
		p = options{long: "sort format"}.parse(args)
	}
	// A -- that follows a flag may be that flag's value.
	for i, a := range args[1:] {
		if a.text == "--" && (!strings.HasPrefix(args[i].text, "-") || listed("--oneline --stat --cached --staged --name-only -p", args[i].text) || strings.Contains(args[i].text, "=")) {
			break
		}
		c.noHiddenFlag(a)
		for _, f := range (options{short: "eSGLnU"}).parse([]arg{sub, a}).flags {
			if f.is(gitUnsafe) && !listed("--text --filter", f.name) || f.name == "-O" && sub.text == "grep" || lister.flags != "" && !listed(lister.flags, f.name) {
				c.unsafeFlag(a)
			}
		}
	}
	if !lists || p.has(lister.query) || sub.text == "config" && len(p.operands) == 1 && strings.Contains(p.operands[0].text, ".") && !p.operands[0].glob {
		return
	}
	if sub.text == "remote" && len(p.operands) > 1 && p.operands[0].text == "show" {
		c.refuse(p.operands[1], rule.UnsafeFlag, "would be contacted, which runs a transport program; use git remote get-url")
	}
	verb := sub.with(".")
	if len(p.operands) > 0 {
		verb = p.operands[0]
	}
	// Git takes a verb only as the first word: "stash -m list" saves.
	if !listed(lister.verbs, verb.text) || len(p.operands) > 0 && (verb.text == "." || args[1].text != verb.text) {
		c.refuse(verb, rule.UnsafeFlag, "is not a form of git "+sub.text+" that only reads")
	}
}
