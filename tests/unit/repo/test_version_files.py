import random
import re
import sys
from types import ModuleType

import pytest
from packaging.version import Version

from wheelkiln.errors import ConfigError
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.repo.version_file import version_in_file, version_in_tag

PARTS = 'MAJOR = "1"\nMINOR = "2"\nPATCH = "3"\n'
JOINED = PARTS + '__version__ = ".".join([MAJOR, MINOR, PATCH])\n'
NEWER_SYNTAX = """
type Pair[T] = tuple[T, T]
class Box[T: list[int]]: ...
def first[T](a: list[T]) -> T:
    print(f"{a["x"]!r:>{a["y"]}} {", ".join(a)} {"\\n".join(
        a  # it's a list
    )}", t"{a}", "{")
    try: pass
    except A, B: pass
"""


@pytest.fixture
def read(tmp_path):
    def read(file, text):
        (tmp_path / file).write_text(text)
        return version_in_file(PackageFolder(Snapshot(tmp_path), tmp_path), tmp_path / file).version

    return read


@pytest.mark.parametrize(
    ("file", "text", "version"),
    [
        ("version.txt", "0.0.15.dev", "0.0.15.dev0"),
        ("VERSION", "\ufeff2.21.0-dev0\r\n", "2.21.0.dev0"),
        ("VERSION", "# bump me\n\nv2.0.1post  # soon\n", "2.0.1.post0"),
        ("a.py", 'import torch\nraise SystemExit\n__version__: str = "1.2"', "1.2"),
        ("a.py", "VERSION = '1.2rc1'", "1.2rc1"),
        ("a.py", JOINED, "1.2.3"),
        (
            "a.py",
            JOINED + 'S = "dev"\nif S: __version__ = "{}-{}".format(__version__, S)',
            "1.2.3.dev0",
        ),
        ("a.py", JOINED + 'S = ""\nif S: __version__ = f"{__version__}-{S}"', "1.2.3"),
        ("a.py", JOINED + 'S = "rc1"\nif S != "": __version__ = __version__ + S', "1.2.3rc1"),
        ("a.py", "from .ops import *\n__version__ = '1.2'\nfrom .modules import A", "1.2"),
        ("a.py", "V = 1, 2\n__version__ = '{}.{}'.format(*V)", "1.2"),
        ("a.py", "__version__ = '1'\nif __name__ == '__main__': print(__version__)", "1"),
        ("a.py", "VERSION = (1, 2, 3)", "1.2.3"),
        ("a.py", "version_info = (1, 2, 0, 'rc1')", "1.2.0rc1"),
        ("a.py", "V = (1, 2, 3, 9)\n__version__ = '.'.join(map(str, V[:3]))", "1.2.3"),
        ("a.py", "V = 1, 2\n__version__ = '.'.join(str(v) for v in V)", "1.2"),
        ("a.py", "A, B = 1, 2\n__version__ = '%d.%d' % (A, B)", "1.2"),
        ("a.py", "def f():\n  __version__ = '9'\n__version__ = '1'", "1"),
        ("a.py", f"{NEWER_SYNTAX}__version__ = '1.2'\n{NEWER_SYNTAX}", "1.2"),
        ("setup.py", "V = '1.2'\nsetuptools.setup(name='a', version=V)", "1.2"),
        ("setup.cfg", "[metadata]\nversion = 1.2", "1.2"),
        ("pyproject.toml", '[tool.a]\nversion = "9"\n[project]\nversion = "1.10"', "1.10"),
    ],
)
def test_shapes(read, file, text, version):
    assert str(read(file, text)) == version


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("VERSION", ""),
        ("VERSION", "soon"),
        ("VERSION", "1.0\n2.0"),
        ("a.py", "__version__ = ("),
        ("a.py", "__version__ = 1.10"),
        ("a.py", "<<<<<<< a\n__version__ = '1'\n=======\n__version__ = '2'\n>>>>>>> b"),
        ("a.py", "__version__ = " + "(" * 1000 + "'1'" + ")" * 1000),
        ("a.py", "__version__ = '1'\0"),
        ("a.py", "__version__ = '1'\nexec(download())"),
        ("a.py", "def f():\n  if g(): return '1'\n  return '2'\n__version__ = f()"),
        ("a.py", "VERSION = '1'\n__version__ = compute()"),
        ("a.py", "__version__ = '1'\nif os.getenv('X'): __version__ += '.dev0'"),
        ("a.py", "try:\n  from a import __version__\nexcept ImportError:\n  __version__ = '0'"),
        ("a.py", "P = ['1']\nP.append('2')\n__version__ = '.'.join(P)"),
        ("a.py", "__version__ = '1'\ndef f():\n  global __version__\n  __version__ = '2'\nf()"),
        ("a.py", "__version__ = '1'\nfrom b import *"),
        ("a.py", "__version__ = '1'\n__version__ += '.1'"),
        ("a.py", "__version__ = '1'\nimport a\na.__version__ = '2'"),
        ("a.py", "__version__ = '1'\nfrom sys import modules\nedit(modules[__name__])"),
        ("a.py", "__version__ = '1'\nfrom builtins import exec as run\nrun(text)"),
        ("a.py", "__version__ = '1'\nf'{exec('__version__ = 2')}'"),
        # Each of these would take gigabytes or hours to compute.
        ("a.py", "__version__ = f'{1:>1200000000}'"),
        ("a.py", "__version__ = '{:>1200000000}'.format(1)"),
        ("a.py", "__version__ = '%1200000000d' % 1"),
        ("a.py", "__version__ = '1' * 9 ** 9 ** 9"),
        pytest.param("a.py", "V = '1'\n" + "V = V + V\n" * 60 + "VERSION = V", id="doubling"),
        pytest.param("a.py", "V = 1\n" + "V = V, V\n" * 60 + "VERSION = f'{V}'", id="nesting"),
        pytest.param("a.py", "VERSION = '1'" + " + ''" * 900, id="deep"),
        pytest.param("a.py", "VERSION = '1'\n" + "a\n" * 200_000, id="long"),
    ],
)
def test_what_only_running_could_tell_is_never_guessed(read, file, text):
    with pytest.raises(ConfigError, match=f"the version in {file} can't be read"):
        read(file, text)


# fmt: off
PLAIN_LINES = [
    "A = '1'", "A = '2'", "S = ''", "S = 'rc1'", "T = (3, 4)", "T = (A, 5, 6)", "A: str = '3'",
    "A, S = '3', 'a1'", "A, B = B, A", "A = B = '7'", "A = str(T[0])", "T = T[:2]", "S = S[1:]",
    "V = A", "V = f'{A}.{T[1]}{S}'", "V = '.'.join([A, B])", "V = '.'.join(map(str, T))",
    "V = '.'.join(str(A) for A in T)", "V = '{}.{b}'.format(A, b=B)", "V = '%s.%d' % (A, T[1])",
    "V = A + '.' + B", "V = A if S else B", "if S: V = A + S", "if not S: A = '8'",
    "if A == B: V = '4'\nelif A != '1': V = '5'\nelse: B = '6'", "if S is None: V = '9'",
    "import os", "def f(): V = '11'", "class C: V = '12'", "f()",
]
OTHER_LINES = [
    "V += '.1'", "for A in '19': pass", "while S: S = ''", "if (A := '4'): pass", "del S",
    "if id(A): V = '13'", "try: V = '14'\nexcept OSError: pass", "*T, A = '15'",
    "exec('A = \"6\"')", "exec('V = \"16\"', globals())", "G = globals()", "G['V'] = '17'",
    "vars().update(V='18')", "from other import *", "from other import B as V",
    "def f():\n  global V\n  V = '19'", "class C:\n  global A\n  A = '20'",
    "@lambda _: '21'\ndef V(): pass", "@lambda _: '22'\nclass A: pass", "def f(x=(V := '23')): 0",
    "f.__globals__['B'] = '24'", "with memoryview(b'') as S: pass", "match '25':\n  case V: pass",
    "match {1: '26'}:\n  case {1: A}: pass", "T = [1, 2]", "P = T", "P.append(7)", "T[0] = 8",
    "str = lambda _: '27'", "map = lambda *_: '28'", "[V := x for x in '29']",
    "P = ((A := x) for x in '34')", "list(P)",
]
# fmt: on


@pytest.mark.parametrize("count", [800, pytest.param(50_000, marks=pytest.mark.exhaustive)])
def test_any_module_gives_what_python_gives_or_an_error(read, monkeypatch, count):
    monkeypatch.setitem(sys.modules, "other", other := ModuleType("other"))
    other.__dict__.update(A="30", B="31", __version__="32", __all__=["A", "__version__"])
    start = "A, B, S, V = '1', '2', '', '0'\nT = (1, 2)\nG, P = {}, []\ndef f(): pass"
    generator = random.Random(5)
    answers = 0

    for _ in range(count):
        others = generator.choices(OTHER_LINES, k=generator.randrange(4))
        lines = [*generator.choices(PLAIN_LINES, k=6), *others]
        generator.shuffle(lines)
        text = re.sub(r"\bV\b", "__version__", "\n".join([start, *lines]))
        try:
            exec(text, names := {})
            expected = Version(names["__version__"])
        except (NameError, TypeError, AttributeError, ValueError, IndexError):
            continue

        try:
            assert read("a.py", text) == expected, text
            answers += 1
        except ConfigError:
            assert others, f"a plain module is refused:\n{text}"
    assert answers > count / 3


def test_versions_in_tags():
    tags = ["v1.2", "1.2.0", "release/v1.2", "my-ops-1.2", "flash-attn2-v1.2"]
    assert {version_in_tag(tag) for tag in tags} == {Version("1.2")}
    assert version_in_tag("nightly") is None
