import random

import pytest
from packaging.version import Version

from wheelkiln.errors import ConfigError
from wheelkiln.repo.version_file import parse_version_file, version_in_tag

PARTS = 'MAJOR = "1"\nMINOR = "2"\nPATCH = "3"\n'
JOINED = PARTS + '__version__ = ".".join([MAJOR, MINOR, PATCH])\n'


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
        ("setup.py", "V = '1.2'\nsetuptools.setup(name='a', version=V)", "1.2"),
        ("setup.cfg", "[metadata]\nversion = 1.2", "1.2"),
        ("pyproject.toml", '[tool.a]\nversion = "9"\n[project]\nversion = "1.10"', "1.10"),
    ],
)
def test_shapes(file, text, version):
    assert str(parse_version_file(file, text.encode())) == version


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("VERSION", ""),
        ("VERSION", "soon"),
        ("VERSION", "1.0\n2.0"),
        ("a.py", "__version__ = ("),
        ("a.py", "__version__ = 1.10"),
        ("a.py", "VERSION = '1'\n__version__ = compute()"),
        ("a.py", "__version__ = '1'\nif os.getenv('X'): __version__ += '.dev0'"),
        ("a.py", "try:\n  from a import __version__\nexcept ImportError:\n  __version__ = '0'"),
        ("a.py", "P = ['1']\nP.append('2')\n__version__ = '.'.join(P)"),
        ("a.py", "__version__ = '1'\ndef f():\n  global __version__\n  __version__ = '2'\nf()"),
    ],
)
def test_what_only_running_could_tell_is_never_guessed(file, text):
    with pytest.raises(ConfigError, match=f"the version in {file} can't be read"):
        parse_version_file(file, text.encode())


def test_any_module_gives_what_python_gives_or_an_error():
    generator = random.Random(5)
    lines = [
        "A = '1'", "A = '2'", "S = ''", "S = 'rc1'", "P = ['3', '4']", "P += ['5']", "Q = P",
        "Q.append('6')", "x = P.pop()", "P[0] = '7'", "__version__ = '.'.join(P)",
        "__version__ = f'{A}.0{S}'", "if S: __version__ += S", "if not S: A = '8'",
        "for A in '19': pass", "__version__ = A if S else '0.1'", "A, S = '3', S or 'a1'",
        "if (A := '4'): pass", "del S",
    ]  # fmt: skip
    read = 0
    for _ in range(3000):
        text = "\n".join([*lines[1:5:1], "Q = []", *generator.choices(lines, k=6)])
        names = {}
        try:
            exec(text, names)
            found = parse_version_file("a.py", text.encode())
        except (ConfigError, NameError, IndexError):
            continue
        assert found == Version(names["__version__"]), text
        read += 1
    assert read > 500


def test_versions_in_tags():
    tags = ["v1.2", "1.2.0", "release/v1.2", "my-ops-1.2", "flash-attn2-v1.2"]
    assert {version_in_tag(tag) for tag in tags} == {Version("1.2")}
    assert version_in_tag("nightly") is None
