"""Small packages whose version is 1.2, one for each way in which a backend can be told so."""

BACKENDS = {
    "setuptools": "setuptools.build_meta",
    "legacy": "setuptools.build_meta:__legacy__",
    "hatch": "hatchling.build",
    "flit": "flit_core.buildapi",
    "pdm": "pdm.backend",
    "poetry": "poetry.core.masonry.api",
    "poetry-dynamic": "poetry_dynamic_versioning.backend",
    "scikit": "scikit_build_core.build",
    "meson": "mesonpy",
    "maturin": "maturin",
}
DYNAMIC = '[project]\nname = "dm"\ndescription = "d"\ndynamic = ["version"]\n'
MODULE = '__version__ = "1.2"\n'
WRONG = '__version__ = "9"\n'
ATTR = '[tool.setuptools.dynamic]\nversion.attr = "dm.__version__"\n'
POETRY = '[tool.poetry]\nname = "dm"\ndescription = "d"\nauthors = []\n'
SCIKIT = "[tool.scikit-build]\nwheel.cmake = false\n"
REGEX = 'provider = "scikit_build_core.metadata.regex"\n'
CRATE = '[package]\nname = "dm"\nedition = "2021"\n'


def package(backend, tables, files):
    system = f'[build-system]\nrequires = []\nbuild-backend = "{BACKENDS[backend]}"\n'
    return {"pyproject.toml": system + tables, **files}


def dynamic(backend, tables, files):
    return package(backend, DYNAMIC + tables, files)


def script(before, arguments, files):
    text = f"from setuptools import setup\n{before}\nsetup(name='dm', {arguments})\n"
    return package("legacy", "", {"setup.py": text, **files})


def cfg(text, files):
    return package("setuptools", "", {"setup.cfg": f"[metadata]\nname = dm\n{text}", **files})


DEEPRAY = """
import os, sys
def name_and_version():
    version = {}
    base = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(base, "dm", "version.py")) as file:
        exec(file.read(), version)
    if "--nightly" in sys.argv:
        version["__version__"] += os.getenv("TIME")
    return "dm", version
name, version = name_and_version()
"""
BY_REGEX = r"""
import ast, re
from pathlib import Path
def find(name="__init__.py"):
    text = (Path(__file__).resolve().parent / "dm" / name).read_text(encoding="utf-8")
    match = re.search(r"^__version__\s*=\s*(.*)$", text, re.MULTILINE)
    if not match:
        raise RuntimeError("no version")
    return str(ast.literal_eval(match.group(1)))
"""
BY_LINE = """
def find():
    for line in open("dm/__init__.py"):
        if not line.startswith("__version__"):
            continue
        return line.split("=")[1].strip().strip('"')
"""

# fmt: off
IN_FILES = {
    "static": package("hatch", '[project]\nname = "dm"\nversion = "1.2"', {"dm.py": WRONG}),
    "attr": dynamic("setuptools", ATTR, {"dm/__init__.py": "import absent\n" + MODULE}),
    "attr names one of two": dynamic(
        "setuptools", ATTR.replace("__version__", "PACKAGE_VERSION"),
        {"dm/__init__.py": 'VERSION = "3"\nPACKAGE_VERSION = "1.2"'}),
    "attr takes the first literal": dynamic("setuptools", ATTR, {"dm.py": MODULE + WRONG}),
    "attr is a tuple": dynamic("setuptools", ATTR, {"dm.py": "__version__ = (1, 2)"}),
    "attr is put together": dynamic(
        "setuptools", ATTR, {"dm.py": "V = '1.2'\n__version__ = f'{V}'"}),
    "attr is imported": dynamic(
        "setuptools", ATTR,
        {"dm/__init__.py": "from ._version import __version__", "dm/_version.py": MODULE}),
    "attr is in a submodule": dynamic(
        "setuptools", ATTR,
        {"dm/__init__.py": "from . import about\n__version__ = about.VERSION",
         "dm/about.py": "VERSION = '1.2'"}),
    "src is discovered": dynamic(
        "setuptools", ATTR, {"src/dm/__init__.py": MODULE, "dm/__init__.py": WRONG}),
    "src is not discovered": dynamic(
        "setuptools", '[tool.setuptools]\npackages = ["dm"]\n' + ATTR,
        {"src/dm/__init__.py": WRONG, "dm/__init__.py": MODULE}),
    "package-dir": dynamic(
        "setuptools", '[tool.setuptools]\npackage-dir."" = "python"\n' + ATTR,
        {"python/dm/__init__.py": MODULE, "dm/__init__.py": WRONG}),
    "package-dir of one package": dynamic(
        "setuptools", '[tool.setuptools]\npackage-dir.dm = "lib"\n' + ATTR,
        {"lib/__init__.py": MODULE}),
    "package_dir in setup.py": dynamic(
        "setuptools", ATTR,
        {"setup.py": "import setuptools\nsetuptools.setup(package_dir={'': 'py'})",
         "py/dm/__init__.py": MODULE}),
    "where": dynamic(
        "setuptools", '[tool.setuptools]\npackages.find.where = ["py"]\n' + ATTR,
        {"py/dm/__init__.py": MODULE}),
    "file": dynamic(
        "setuptools", '[tool.setuptools.dynamic]\nversion.file = ["absent", "V"]', {"V": "1.2\n"}),
    "cfg with a colon": cfg("version: 1.2", {}),
    "cfg attr": cfg(
        "version = attr: dm.V\n[options]\npackage_dir =\n  =py",
        {"py/dm/__init__.py": "V = '1.2'\n" + WRONG}),
    "cfg where": cfg(
        "version = attr:dm.__version__\n[options]\npackages = find:\n"
        "[options.packages.find]\nwhere = py", {"py/dm/__init__.py": MODULE}),
    "cfg file": cfg("version = file: V", {"V": "1.2\r\n"}),
    "cfg tag_build": cfg("version = 1.2\n[egg_info]\ntag_build = .0", {}),
    "cfg beside a plain setup.py": cfg(
        "version = 1.2",
        {"setup.py": "import setuptools\ntry: setuptools.setup()\n"
                     "except OSError: setuptools.setup(ext_modules=[])"}),
    "setup.py has a literal": script("exec('more = {}')", "version='1.2', **more", {}),
    "setup.py has a constant": script("from os import *\nV = '1.2'", "version=V", {}),
    "setup.py before setup.cfg": script(
        "", "version='1.2'", {"setup.cfg": "[metadata]\nversion=9"}),
    "setup.py reads text": script(
        "", "version=open('VERSION').read().strip()", {"VERSION": "1.2\n"}),
    "setup.py imports": script(
        "from dm.about import __version__", "version=__version__",
        {"dm/__init__.py": "", "dm/about.py": MODULE}),
    "setup.py imports through the package": script(
        "import dm", "version=dm.__version__",
        {"dm/__init__.py": "from ._version import __version__", "dm/_version.py": MODULE}),
    "setup.py imports all over a default": script(
        "__version__ = '0'\nfrom dm.version import *", "version=__version__",
        {"dm/__init__.py": "", "dm/version.py": MODULE + "__all__ = ['__version__']"}),
    "setup.py extends sys.path": script(
        "import sys\nsys.path.insert(0, 'dm')\nimport about", "version=about.__version__",
        {"dm/about.py": MODULE}),
    "setup.py execs into a dict": script(
        DEEPRAY, "version=version['__version__']", {"dm/version.py": MODULE, "VERSION.txt": "9"}),
    "setup.py execs": script(
        "__version__ = '0'\nexec(open('dm/version.py').read(), globals())", "version=__version__",
        {"dm/version.py": MODULE}),
    "setup.py searches": script(BY_REGEX, "version=find()", {"dm/__init__.py": MODULE}),
    "setup.py loops": script(BY_LINE, "version=find()", {"dm/__init__.py": "#\n" + MODULE}),
    "setup.py has a main": package("legacy", "", {
        "setup.py": "import setuptools\nV = '1.2'\ndef main():\n  setuptools.setup(version=V)\n"
                    "if __name__ == '__main__': main()"}),
    "setuptools-scm beside a literal": dynamic(
        "setuptools", "[tool.setuptools_scm]",
        {"setup.py": "import setuptools\nsetuptools.setup(version='1.2')"}),
    "setuptools-scm beside attr": dynamic(
        "setuptools", ATTR + "[tool.setuptools_scm]", {"dm.py": MODULE}),
    "use_scm_version beside a literal": script("", "version='1.2', use_scm_version=True", {}),
    "hatch": dynamic(
        "hatch", '[tool.hatch.version]\npath = "dm.py"', {"dm.py": "VERSION = 'v1.2'\n" + WRONG}),
    "hatch pattern": dynamic(
        "hatch", "[tool.hatch.version]\npath = 'v.h'\npattern = 'DM (?P<version>.+)$'",
        {"v.h": "#define A 9\r\n#define DM 1.2\r\n", "dm.py": ""}),
    "hatch code": dynamic(
        "hatch", "[tool.hatch.version]\nsource = 'code'\npath = 'dm.py'\nexpression = 'V[1:]'",
        {"dm.py": "V = 'x1.2'\n" + WRONG}),
    "hatch.toml": dynamic("hatch", "", {"hatch.toml": "[version]\npath='dm.py'", "dm.py": MODULE}),
    "flit": dynamic("flit", "", {"src/dm/__init__.py": MODULE, "src/dm/version.py": WRONG}),
    "flit _version.py": dynamic(
        "flit", "",
        {"dm/__init__.py": "", "dm/_version.py": MODULE, "dm/__version__.py": WRONG}),
    "flit module": dynamic(
        "flit", '[tool.flit.module]\nname = "other"',
        {"other.py": "V = '1.2'\n__version__ = V", "dm.py": WRONG}),
    "pdm": dynamic(
        "pdm", '[tool.pdm.version]\nsource = "file"\npath = "dm.py"', {"dm.py": MODULE + WRONG}),
    "pdm pattern": dynamic(
        "pdm", "[tool.pdm.version]\nsource = 'file'\npath = 'V'\npattern = 'is (.+)'",
        {"V": "it is 1.2"}),
    "poetry": package("poetry", POETRY + 'version = "1.2"', {"dm.py": WRONG}),
    "poetry from a file": package(
        "poetry-dynamic",
        POETRY + 'version = "0"\n[tool.poetry-dynamic-versioning]\nenable = true\n'
        'from-file.source = "V"', {"dm.py": "", "V": "1.2\n"}),
    "scikit": dynamic(
        "scikit", f'{SCIKIT}[tool.scikit-build.metadata.version]\n{REGEX}input = "dm.py"',
        {"dm.py": '__version__: str = "1.2"'}),
    "scikit result": dynamic(
        "scikit",
        f"{SCIKIT}[tool.scikit-build.metadata.version]\n{REGEX}input = 'v.h'\n"
        "regex = 'V (?P<a>.+) (?P<b>.+) (?P<c>.+)'\nresult = '{a}.{b}dev{c}'\nremove = 'dev0'",
        {"v.h": "#define V 1.2 0 0\n"}),
    "scikit dynamic-metadata": dynamic(
        "scikit", f'{SCIKIT}[[tool.dynamic-metadata]]\n{REGEX}field = "version"\ninput = "dm.py"',
        {"dm.py": MODULE}),
    "meson": dynamic("meson", "", {
        "meson.build": "# version: '8'\nproject('dm', meson_version: '>=1',\n"
                       "  license: ['MIT'], # it's free\n  version : '1.2',\n)\n"}),
    "meson files": dynamic(
        "meson", "", {"meson.build": "project('dm', version: files('V'))", "V": "1.2\n"}),
    "maturin": dynamic(
        "maturin", '[tool.maturin]\nbindings = "bin"',
        {"Cargo.toml": CRATE + 'version = "1.2.0"', "src/main.rs": "fn main() {}"}),
    "maturin workspace": dynamic(
        "maturin", '[tool.maturin]\nbindings = "bin"\nmanifest-path = "dm/Cargo.toml"',
        {"Cargo.toml": '[workspace]\nmembers = ["dm"]\npackage.version = "1.2.0"',
         "dm/Cargo.toml": CRATE + "version.workspace = true", "dm/src/main.rs": "fn main() {}"}),
}

# The cases whose build runs code to get the version, and the `version-file` that each needs.
NEEDS_KEY = {
    "attr is imported": "dm/_version.py",
    "attr is in a submodule": "dm/about.py",
    "setup.py reads text": "VERSION",
    "setup.py imports": "dm/about.py",
    "setup.py imports through the package": "dm/_version.py",
    "setup.py imports all over a default": "dm/version.py",
    "setup.py extends sys.path": "dm/about.py",
    "setup.py execs into a dict": "dm/version.py",
    "setup.py execs": "dm/version.py",
    "setup.py searches": "dm/__init__.py",
    "setup.py loops": "dm/__init__.py",
}

IN_TAGS = {
    "use_scm_version in a dict": script("more = {'use_scm_version': True}", "**more", {}),
    "setuptools-scm": dynamic("setuptools", "[tool.setuptools_scm]", {"dm.py": WRONG}),
    "use_scm_version": script("", "use_scm_version=True", {}),
    "setuptools-scm is called": script(
        "from setuptools_scm import get_version", "version=get_version()", {}),
    "setuptools-scm writes the attr": dynamic(
        "setuptools", ATTR + '[tool.setuptools_scm]\nversion_file = "dm.py"', {"dm.py": WRONG}),
    "setuptools-scm writes what attr imports": dynamic(
        "setuptools", ATTR + '[tool.setuptools_scm]\nwrite_to = "dm/_version.py"',
        {"dm/__init__.py": "from ._version import __version__"}),
    "hatch-vcs": dynamic("hatch", '[tool.hatch.version]\nsource = "vcs"', {"dm.py": WRONG}),
    "pdm scm": dynamic("pdm", '[tool.pdm.version]\nsource = "scm"', {}),
    "poetry-dynamic-versioning": package(
        "poetry-dynamic",
        POETRY + 'version = "0"\n[tool.poetry-dynamic-versioning]\nenable = true', {"dm.py": ""}),
    "scikit scm": dynamic(
        "scikit",
        SCIKIT + 'metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"\n'
        "[tool.setuptools_scm]", {}),
}
# fmt: on
