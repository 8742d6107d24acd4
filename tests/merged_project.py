"""A package that loads its binaries in every way that real ones do, and an end user for it."""

import subprocess
import sys

import uv
from support import MODULE_C, Project, commit_all, make_wheel

# No real torch has these versions, so an index's never wins over the stand-ins.
OLD, BETWEEN, NEW = "2.12.99", "2.13.99", "2.14.99"

SETUP_PY = """
import os, subprocess, torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MINOR = torch.__version__.split(".")[1]

class Build(build_ext):
    def run(self):
        super().run()
        folder = os.path.join(self.build_lib, "tiny")
        link = [f"-L{folder}", "-lbase", "-Wl,-rpath,$ORIGIN"]
        for name, flags in [("base", []), ("user", link), ("operators", []), ("same", [])]:
            argv = [os.environ["CC"], "-shared", "-fPIC", f"-DMINOR={MINOR}", f"csrc/{name}.c"]
            subprocess.check_call([*argv, "-o", f"{folder}/lib{name}.so", *flags])
        with open(f"{folder}/built.py", "w") as file:
            file.write(f"from __future__ import annotations\\nMINOR = {MINOR}\\n")

def extension(name, module):
    return Extension(name, [module, "csrc/answer.c"], define_macros=[("MINOR", MINOR)])

setup(
    name="tiny", version="1.0", packages=["tiny"], package_data={"tiny": ["*.txt"]},
    install_requires=["torch>=2.1"], cmdclass={"build_ext": Build},
    ext_modules=[extension("tiny._C", "csrc/module.c"), extension("tiny_cuda", "csrc/beside.c")],
)
"""
INIT_PY = '''\
"""A docstring, which must stay first."""
from __future__ import annotations

import ctypes
from pathlib import Path

HERE = Path(__file__).parent


def minors():
    import tiny_cuda
    from . import _C, built

    [operators] = HERE.glob("*operators*.so")
    ctypes.CDLL(operators)
    registry = ctypes.CDLL(None).getenv
    registry.restype = ctypes.c_char_p
    user = ctypes.CDLL(HERE / "libuser.so")
    variable = ctypes.c_int.in_dll(ctypes.CDLL(HERE / "libbase.so"), "base_variable")
    assert _C.__name__ == "tiny._C" and (HERE / "data.txt").read_text() == "data"
    found = [_C.answer(), tiny_cuda.answer(), built.MINOR, user.through_base(), variable.value]
    return {*found, int(registry(b"REGISTERED"))}
'''
FILES = {
    "setup.py": SETUP_PY,
    ".gitignore": "wheelhouse\n__pycache__\n",
    "MANIFEST.in": "graft csrc\ninclude tiny/data.txt",
    "tiny/__init__.py": INIT_PY,
    "tiny/data.txt": "data",
    "csrc/module.c": MODULE_C,
    "csrc/beside.c": MODULE_C.replace("__C", "_tiny_cuda").replace('"_C"', '"tiny_cuda"'),
    "csrc/answer.c": "int answer(void) { return MINOR; }",
    "csrc/base.c": "int base_variable = MINOR; int base(void) { return MINOR; }",
    "csrc/user.c": "int base(void); int through_base(void) { return base(); }",
    "csrc/same.c": "int same(void) { return 1; }",
    "csrc/operators.c": """
        #include <stdlib.h>
        __attribute__((constructor)) static void add(void) {
            char text[] = {'0' + MINOR / 10, '0' + MINOR % 10, 0};
            setenv("REGISTERED", text, 1);
        }
    """,
    "check.py": """
        import tiny, torch
        assert tiny.minors() == {int(torch.__version__.split(".")[1])}, tiny.minors()
    """,
}
TABLE = f"""
matrix.torch = ["{OLD}", "{NEW}"]
merge = true
test-command = "python check.py"
"""


def make_torches(folder):
    for version in (OLD, BETWEEN, NEW):
        files = {
            "torch/__init__.py": f"__version__ = {version!r}\ncompiled_with_cxx11_abi = lambda: 1",
            "torch/version.py": "cuda: 'str | None' = None",
        }
        make_wheel(folder, "torch", version, files)
    return folder


class MergedProject(Project):
    def create(self, more=""):
        commit_all(self.write(FILES).configure(TABLE + more).root)
        return self

    def add_to_table(self, text):
        commit_all(self.configure(TABLE + text).root)
        return self

    @property
    def merged_wheel(self):
        [wheel] = self.root.glob("wheelhouse/tiny-1.0-*.whl")
        return wheel


class User:
    """An end user's environment, which has no wheelkiln."""

    def __init__(self, folder, *packages):
        self.folder = folder
        self.python = folder / "bin/python"
        argv = [uv.find_uv_bin(), "venv", "-q", "--python", sys.executable, folder]
        subprocess.run(argv, check=True)
        if packages:
            self.install("--no-deps", *packages)

    def install(self, *arguments, installer="uv"):
        argv = [uv.find_uv_bin(), "pip", "install", "--no-cache", "--python", self.python]
        if installer == "pip":
            argv = [sys.executable, "-m", "pip", "--isolated", "--python", self.python, "install"]
            argv += ["--no-cache-dir", "--disable-pip-version-check"]
        subprocess.run([*argv, "-q", *arguments], check=True)

    def run(self, code, **options):
        argv = [self.python, "-I", "-B", "-c", code]
        done = subprocess.run(argv, capture_output=True, text=True, **options)
        return (done.stdout + done.stderr).strip()

    @property
    def site(self):
        return next(self.folder.glob("lib/python*/site-packages"))

    @property
    def installed(self):
        return sorted(path.stem for path in self.site.glob("*.dist-info"))
