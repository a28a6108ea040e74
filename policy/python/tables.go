//go:build cgo

package python

import "github.com/sandbox/sandbox/policy/internal/rule"

// banned lists modules, their members and builtins. One that ends in * is a prefix.
var banned = rule.Bans(map[rule.Ban]string{
	rule.BanProcess: `subprocess _posixsubprocess multiprocessing pty posix nt _winapi pipes webbrowser os.system os.popen os.exec* os.spawn*
		os.posix_spawn* os.fork* os.startfile os.kill* asyncio.create_subprocess_* asyncio.subprocess concurrent.futures.ProcessPoolExecutor
		concurrent.futures.process`,
	rule.BanDestructive: `os.remove* os.unlink os.rmdir os.rename* os.replace os.truncate os.chmod os.chown os.lchown shutil.rmtree shutil.move shutil.chown`,
	rule.BanHalt:        "exit quit sys.exit os._exit os.abort signal.raise_signal signal.pthread_kill",
	rule.BanLoad: `eval exec compile __import__ breakpoint help importlib imp runpy pkgutil zipimport ctypes _ctypes cffi code codeop pickle _pickle
		marshal shelve pdb bdb timeit cProfile profile trace doctest pydoc logging.config typing.get_type_hints typing.ForwardRef
		functools.singledispatch* types.FunctionType types.CodeType`,
	rule.BanReflection: `globals locals vars builtins __builtins__ __loader__ __spec__ __main__ gc inspect sys.modules sys._getframe sys._current_frames sys.meta_path
		sys.settrace sys.setprofile sys.breakpointhook operator.attrgetter operator.methodcaller functools.update_wrapper _operator string.Formatter unittest.mock`,
})

// bannedAttributes are refused on any object.
var bannedAttributes = rule.Bans(map[rule.Ban]string{
	rule.BanDestructive: "unlink rmdir rmtree chmod",
	rule.BanProcess:     "subprocess_exec subprocess_shell",
	rule.BanReflection:  "_evaluate f_globals f_locals f_builtins f_back gi_frame cr_frame ag_frame tb_frame",
})

var (
	// plainDunders are the special attributes that lead to no other code.
	plainDunders = rule.Set(`__init__ __name__ __qualname__ __doc__ __file__ __version__ __str__ __repr__ __len__ __iter__ __next__ __enter__
		__exit__ __eq__ __lt__ __hash__ __contains__ __getitem__ __setitem__ __post_init__ __cause__ __new__`)
	// byName are the builtins that take an attribute's name.
	byName = rule.Set("getattr setattr delattr")
	// pure lists the modules, and members of other modules, that Strict allows.
	pure = rule.Set(`__future__ abc array base64 binascii bisect calendar cmath collections copy csv dataclasses datetime decimal difflib enum
		fractions functools hashlib heapq itertools json math numbers operator pprint random re statistics string struct textwrap time typing
		unicodedata sys.argv sys.stdin sys.stdout sys.stderr sys.maxsize sys.version sys.version_info`)
	// impure lists the builtins that Strict refuses.
	impure = rule.Set("open license")
	// carried lists modules that other modules hold as attributes, as in random._os.
	carried = rule.Set("os sys subprocess builtins bltns shutil importlib inspect posix operator functools typing types codecs io")
)
