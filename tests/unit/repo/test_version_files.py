import random

import pytest
from packaging.version import Version

from wheelkiln.errors import ConfigError
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.backends.single_file import version_in_file
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.repo.version_file import version_in_tag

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
        ("a.py", JOINED + 'S = "rc1"\nif S != "": __version__ += S', "1.2.3rc1"),
        ("a.py", "VERSION = (1, 2, 3)", "1.2.3"),
        ("a.py", "version_info = (1, 2, 0, 'rc1')", "1.2.0rc1"),
        ("a.py", "V = (1, 2, 3, 9)\n__version__ = '.'.join(map(str, V[:3]))", "1.2.3"),
        ("a.py", "V = 1, 2\n__version__ = '.'.join(str(v) for v in V)", "1.2"),
        ("a.py", "A, B = 1, 2\n__version__ = '%d.%d' % (A, B)", "1.2"),
        ("a.py", "__version__ = '1'\nif __name__ == '__main__': __version__ = '2'", "1"),
        ("a.py", "def f():\n  __version__ = '9'\n__version__ = '1'", "1"),
        ("a.py", f"{NEWER_SYNTAX}__version__ = '1.2'\n{NEWER_SYNTAX}", "1.2"),
        ("a.py", "def f(a, b='2'): return f'{a}.{b}'\n__version__ = f(1)", "1.2"),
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
    ],
)
def test_what_only_running_could_tell_is_never_guessed(read, file, text):
    with pytest.raises(ConfigError, match=f"the version in {file} can't be read"):
        read(file, text)


@pytest.mark.parametrize("count", [600, pytest.param(20_000, marks=pytest.mark.exhaustive)])
def test_any_module_gives_what_python_gives_or_an_error(read, count):
    generator = random.Random(5)
    lines = [
        "A = '1'", "A = '2'", "S = ''", "S = 'rc1'", "P = ['3', '4']", "P += ['5']", "Q = P",
        "Q.append('6')", "x = P.pop()", "P[0] = '7'", "__version__ = '.'.join(P)",
        "__version__ = f'{A}.0{S}'", "if S: __version__ += S", "if not S: A = '8'",
        "for A in '19': pass", "__version__ = A if S else '0.1'", "A, S = '3', S or 'a1'",
        "if (A := '4'): pass", "del S", "D = {'k': A, 'p': P}", "D['k'] = '9'", "D['p'].pop()",
        "D.update(k='5')", "A = D['k']", "def f(): P.append('1')", "def f(): D['k'] = A", "f()",
        "def f(x=P):\n  for i in x:\n    if id(i): return i\n  return '0'", "A = f() or A",
        "def f():\n  for i in P:\n    if i == '3': continue\n    return i", "g = f", "g()",
        "if id(A): f()", "exec('A = \"6\"')", "exec('k = \"2\"', D)", "T = (P, 1)", "T[0].pop()",
        "for A in P:\n  if id(A): break", "__version__ = D['k']", "__version__ = A",
    ]  # fmt: skip
    start = "Q = []\nD = {'k': '1', 'p': Q}\nT = (Q,)\ndef f(): pass\ng = f"
    answers = 0
    for _ in range(count):
        text = "\n".join([*lines[1:5:1], start, *generator.choices(lines, k=8)])
        names = {}
        try:
            exec(text, names)
            found = read("a.py", text)
        except (ConfigError, NameError, IndexError):
            continue
        assert found == Version(names["__version__"]), text
        answers += 1
    assert answers > count / 6


def test_versions_in_tags():
    tags = ["v1.2", "1.2.0", "release/v1.2", "my-ops-1.2", "flash-attn2-v1.2"]
    assert {version_in_tag(tag) for tag in tags} == {Version("1.2")}
    assert version_in_tag("nightly") is None
