//go:build cgo

package python_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sandbox/sandbox/policy"
	_ "github.com/sandbox/sandbox/policy/python"
)

func firstRule(err error) string {
	if refusal, ok := errors.AsType[*policy.Error](err); ok {
		return refusal.Violations[0].Rule
	}
	return ""
}

func check(code string, level policy.Level) error {
	return policy.Policy{Level: level}.CheckSource("python", code)
}

func TestAllowed(t *testing.T) {
	for _, code := range []string{
		"import json, re\nfrom collections import Counter as C\nprint(json.dumps(C(re.compile('os.system').findall('eval'))))",
		"class A(B):\n  def __init__(self, code):\n    super().__init__()\n    self.eval = f(exit=code)\nif __name__ == '__main__': print(f'{A(1)!r}')",
		"\ufeffimport sys\r\nfor line in sys.stdin: print(getattr(line, 'upper')())\r\n",
		"import functools\nfrom functools import wraps\ndef d(f):\n  @wraps(f)\n  @functools.wraps(f)\n  def g(): pass",
		"from math import *\nasync def f(x: int):\n  match x:\n    case 1: return [y := 2]",
	} {
		assert.NoError(t, check(code, policy.Strict), code)
	}
	for _, code := range []string{"import os\nprint(os.path.join(os.getcwd(), 'a'))", "open('f').read()", "import numpy as np", "from . import x"} {
		assert.NoError(t, check(code, policy.Standard), code)
		assert.Equal(t, "not-allowed", firstRule(check(code, policy.Strict)), code)
	}
}

func TestRefused(t *testing.T) {
	for id, codes := range map[string][]string{
		"process": {"import subprocess", "import os as o\no.system('x')", "from os import execvp as e", "import os.path\nos.path.os.popen('x')",
			"import random\nrandom._os.system('x')", "import os\ngetattr(os, 'system')", "def f(): os.fork()\nimport os", "# c\rimport pty"},
		"destructive":  {"import shutil\nshutil.rmtree('x')", "from pathlib import Path\nPath('x').unlink()"},
		"halt":         {"import sys\nsys.exit(1)", "exit()"},
		"dynamic-load": {"ｅｖａｌ('1')", "f = exec", "f'{eval(x)}'", "__import__('os')", "import pickle", "@eval\ndef f(a=1): pass", "f(a=eval)"},
		"reflection": {"().__class__.__bases__", "globals()", "from functools import wraps as w\nw(f, ['__globals__'])", "import functools\nw = functools.wraps", "from functools import wraps\nwraps(*a)",
			"from operator import attrgetter", "getattr(f, '__globals__')", "match f:\n  case object(__globals__=g): pass"},
		"rebinding":     {"import os\no = os", "from os import *", "import os\n(os).system('x')"},
		"computed-name": {"getattr(x, name)", "g = getattr", `getattr(x, '\x5f_class__')`},
		"syntax":        {"def f(:", "exec 'x'"},
		"encoding":      {"# coding: utf-7\n1"},
		"too-complex":   {strings.Repeat("(", 50_000) + "1" + strings.Repeat(")", 50_000)},
	} {
		for _, code := range codes {
			assert.Equal(t, id, firstRule(check(code, policy.Standard)), "%.80s", code)
			assert.Error(t, check(code, policy.Strict), "%.80s", code)
		}
	}
}

func TestInCommands(t *testing.T) {
	assert.ErrorContains(t, policy.Check(`env python3.12 -Bc 'x = 1; eval(x)'`, policy.Standard), "1:28: `eval`")
	assert.Equal(t, "process", firstRule(policy.Check("python3 - <<'E'\nimport subprocess\nE", policy.Standard)))
	assert.Equal(t, "computed-code", firstRule(policy.Check(`python3 -c "$code"`, policy.Standard)))
	assert.NoError(t, policy.Check(`python3 -c 'print(2)'`, policy.Strict))
	assert.Equal(t, "not-allowed", firstRule(policy.Check(`python3 x.py`, policy.Strict)))
}

func FuzzCheck(f *testing.F) {
	f.Add("import os as o\nfrom a import (b, c)\ndef f(x=1): return getattr(o.path, 'x')(f'{x}')")
	f.Fuzz(func(t *testing.T, code string) {
		if standard := check(code, policy.Standard); check(code, policy.Strict) == nil {
			assert.NoError(t, standard)
		}
	})
}
