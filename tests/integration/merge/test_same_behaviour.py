"""A merged wheel does what each cell's own wheel does, or the merge refuses it by name."""

import random
import subprocess
import sys
import textwrap
import zipfile

import pytest
from merged_project import NEW, OLD, User
from sample_wheels import CP, LINUX, MODULE, library, module
from support import make_wheel

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.merge.assemble import assemble
from wheelkiln.jobs.merge.layout import LARGE, MergeLayout
from wheelkiln.jobs.merge.variants import unpack_variant
from wheelkiln.matrix.cells import make_cell
from wheelkiln.wheels.wheelfile import unpack

MINORS = {OLD: 12, NEW: 14}
NOISE = random.Random(0).randbytes(LARGE)
CXX = ("g++", "-xc++", "-fPIC")
CALLS_CORE = "int core(void); int answer(void) { return core(); }"


def core(value):
    return library(f"int core(void) {{ return {value}; }}")


def linking(tmp_path, content, *folders):
    """Return the flags that link `libcore.so`, to be found in these folders beside the binary."""
    (tmp_path / "libcore.so").write_bytes(content)
    search_path = ":".join(f"$ORIGIN/{folder}" for folder in folders or ["."])
    return f"-L{tmp_path}", "-lcore", f"-Wl,-rpath,{search_path}"


@pytest.fixture
def merge(steps, tmp_path):
    """Call it with a function from torch's minor version to files, to get all three wheels."""

    def run(files_for, name="tiny"):
        folder, wheels, variants = tmp_path / name, {}, []
        for torch, minor in MINORS.items():
            files = {f"{name}/__init__.py": "", **files_for(minor)}
            version, requires = f"1.0+torch2.{minor}", [f"torch==2.{minor}.*"]
            wheel = make_wheel(folder, name, version, files, requires, f"{CP}-{CP}-{LINUX}")
            wheels[torch] = wheel
            variants.append(unpack_variant(wheel, make_cell({"torch": torch}), folder / torch))
        target, toolchain, _ = steps.set_up()
        merged = folder / variants[0].filename
        assemble(MergeLayout(variants), merged, target.wheel, toolchain, steps)
        return wheels, merged

    return run


@pytest.fixture
def compare(merge, torches, tmp_path):
    """Call it to get what code prints in the newest cell, once both wheels agree in each cell."""

    def output(code, torch, wheel, beside):
        site = tmp_path / "sites" / f"{torch}-{wheel.stem}"
        for package in [wheel, *torches.glob(f"torch-{torch}-*"), *beside]:
            unpack(package, site)
        for program in site.rglob("tool"):
            program.chmod(0o755)
        argv = [sys.executable, "-S", "-B", "-c", textwrap.dedent(code)]
        done = subprocess.run(argv, env={"PYTHONPATH": site}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def run(files_for, code, beside=()):
        wheels, run.merged = merge(files_for)
        for torch, wheel in wheels.items():
            expected = output(code, torch, wheel, beside)
            assert output(code, torch, run.merged, beside) == expected
        return expected

    return run


def test_a_package_sees_its_own_files_and_no_others(compare):
    def files(minor):
        return {
            "tiny/__init__.py": '"""Doc."""\nfrom __future__ import annotations\nclass Top: pass',
            "tiny/version.py": f"class Info:\n    minor = {minor}\n",
            f"tiny/only_{minor}.py": "",
            "tiny/built.cfg": str(minor),
            "tiny/libcore.so": core(minor),
        }

    code = """
        import pkgutil
        print(pkgutil.get_data("tiny", "built.cfg"))
        import importlib.resources, inspect, os, pickle, sys, tiny.version
        print(sorted(os.listdir(tiny.__path__[0])), sorted(vars(tiny)), tiny.__doc__, len(sys.path))
        print(tiny.__file__.split("/")[-2:], tiny.__spec__.origin == tiny.__file__)
        print([found.name for found in pkgutil.iter_modules(tiny.__path__)])
        print(importlib.resources.files("tiny").joinpath("built.cfg").read_text())
        print(pickle.dumps(tiny.Top), importlib.reload(tiny) is tiny)
        print(inspect.getsource(tiny), inspect.getsource(tiny.version.Info))
    """
    assert compare(files, code).endswith("minor = 14")


def test_every_kind_of_symbol_is_there(compare):
    header = "struct Error { virtual ~Error(); int code; }; void fail();"
    catches = 'extern "C" int f() { try { fail(); } catch (Error& e) { return e.code; } return 0; }'
    untyped = 'asm(".data; .globl blob; blob: .long 77; .text");'

    def files(minor):
        throws = f"Error::~Error() {{}} void fail() {{ Error e; e.code = {minor}; throw e; }}"
        return {
            "tiny/libcore.so": library(header + throws + untyped, compiler=CXX),
            "tiny/libuser.so": library(header + catches, compiler=CXX),
        }

    code = """
        import ctypes, tiny
        core = ctypes.CDLL(tiny.__path__[0] + "/libcore.so", ctypes.RTLD_GLOBAL)
        user = ctypes.CDLL(tiny.__path__[0] + "/libuser.so")
        print(user.f(), ctypes.c_int.in_dll(core, "blob").value)
    """
    assert compare(files, code) == "14 77"


def test_each_extension_gets_its_own_sibling_and_overrides_its_weak_symbol(compare, tmp_path):
    hook = "__attribute__((weak)) int scale(void) { return 1; }"
    extension = module(CALLS_CORE + "int scale(void) { return 100; }", *linking(tmp_path, core(0)))

    def files(minor):
        scaled = library(f"{hook} int core(void) {{ return {minor} * scale(); }}")
        return {
            "tiny/avx2/_C.so": extension,
            "tiny/avx2/libcore.so": core(minor),
            "tiny/generic/_C.so": extension,
            "tiny/generic/libcore.so": scaled,
        }

    assert compare(files, "from tiny.generic import _C; print(_C.answer())") == "1400"


def test_a_program_in_the_package_runs_with_its_cells_library(compare, tmp_path):
    argv = ["gcc", "-xc", "-", *linking(tmp_path, core(0)), "-o", tmp_path / "tool"]
    subprocess.run(argv, input=b"int core(void); int main() { return core(); }", check=True)
    tool = {"tiny/tool": (tmp_path / "tool").read_bytes()}
    code = "import subprocess, tiny; print(subprocess.call(tiny.__path__[0] + '/tool'))"
    assert compare(lambda minor: tool | {"tiny/libcore.so": core(minor)}, code) == "14"


@pytest.mark.parametrize("folder", ["other/lib", "tiny.libs", "tiny_libs"])
def test_a_binary_finds_a_library_outside_its_package(compare, tmp_path, folder):
    extension = module(CALLS_CORE, *linking(tmp_path, core(0), f"../{folder}"))
    other = make_wheel(tmp_path, "other", "1", {"other/lib/libcore.so": core(14)})

    def files(minor):
        own = {"tiny.libs": core(14), "tiny_libs": core(minor)}
        return {MODULE: extension} | {f"{f}/libcore.so": own[f] for f in own if f == folder}

    assert compare(files, "from tiny import _C; print(_C.answer())", [other]) == "14"


@pytest.mark.parametrize(
    "init",
    [{}, {"space/__init__.py": "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"}],
)
def test_top_level_modules_and_namespaces_are_chosen_whichever_comes_first(compare, tmp_path, init):
    other = make_wheel(tmp_path, "other", "1", {"space/other.py": "", **init})

    def files(minor):
        extension = module(f"int answer(void) {{ return {minor}; }}")
        return {
            **init,
            "_C.so": extension,
            "space/_C.so": extension,
            "space/inner/__init__.py": f"MINOR = {minor}",
            "top.py": f"print(__name__, {minor})",
        }

    code = """
        import importlib.util, os, subprocess, sys
        for first in ["-mtop", "-cimport _C; print(_C.answer())", "-cimport space.inner"]:
            subprocess.run([sys.executable, "-S", "-B", first], check=True)
        from space import _C, inner, other
        print(_C.answer(), inner.MINOR, os.path.basename(importlib.util.find_spec("_C").origin))
    """
    assert compare(files, code, [other]).split("\n") == ["__main__ 14", "14", "14 14 _C.so"]


def test_large_equal_libraries_and_packages_are_stored_once(compare, steps, tmp_path):
    counter = library("int core(void) { static int calls; return ++calls; }") + NOISE
    extension = module(CALLS_CORE, *linking(tmp_path, counter))

    def files(minor):
        return {
            MODULE: extension,
            "tiny/version.py": f"MINOR = {minor}",
            "tiny/libcore.so": counter,
            "tiny_data/__init__.py": "",
            "tiny_data/weights": NOISE,
            "tiny.libs/libgrafted-0123abcd.so": core(1) + NOISE,
        }

    code = """
        import ctypes, pkgutil, tiny._C
        loaded = ctypes.CDLL(tiny.__path__[0] + "/libcore.so")
        print(tiny._C.answer(), loaded.core(), len(pkgutil.get_data("tiny_data", "weights")))
    """
    assert compare(files, code) == f"1 2 {LARGE}"
    assert compare.merged.stat().st_size < 3.1 * LARGE and not steps.warnings


def test_large_files_that_are_found_by_their_place_are_repeated(compare, steps):
    asks = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        const char* place(void) { Dl_info info; dladdr(place, &info); return info.dli_fname; }
    """
    files = {
        "tiny/__init__.py": "from pathlib import *\nDATA = Path(__file__).parents[1] / 'tiny_data'",
        "tiny/libasks.so": library(asks) + bytes(LARGE),
        "tiny_data/weights": NOISE * 2,
    }
    code = """
        import ctypes, tiny
        path = tiny.__path__[0] + "/libasks.so"
        place = ctypes.CDLL(path).place
        place.restype = ctypes.c_char_p
        print(place().decode() == path, (tiny.DATA / "weights").exists())
    """
    assert compare(lambda _: files, code) == "True True"
    assert "such as tiny_data/weights" in steps.warnings[0]


def test_editors_and_installers_find_their_files_in_place(merge):
    typed = {"tiny/py.typed": "", "tiny/_C.pyi": "", "tiny/ops.py": "", "tiny/include/ops.h": ""}
    _, merged = merge(lambda minor: {**typed, "tiny.pth": "import os", MODULE: core(minor)})
    with zipfile.ZipFile(merged) as wheel:
        in_place = {name for name in wheel.namelist() if name.startswith(("tiny/", "tiny.pth"))}
    assert in_place == {*typed, "tiny/__init__.py", "tiny.pth"}


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_two_merged_wheels_share_an_environment_with_a_vendors_torch(
    merge, torches, tmp_path, installer
):
    def merged(name):
        answer = "int answer(void) {{ return {}; }}"
        return merge(lambda minor: {f"{name}/_C.so": module(answer.format(minor))}, name)[1]

    files = {"torch/__init__.py": "", "torch/version.py": "cuda = None"}
    user = User(tmp_path / "user", make_wheel(tmp_path, "torch", "2.12.0a0+nv26.1", files))
    sources = ["--no-index", "--find-links", torches]
    user.install(*sources, merged("aa"), merged("bb"), installer=installer)
    assert user.installed == ["aa-1.0", "bb-1.0", "torch-2.12.0a0+nv26.1"]
    assert user.run("import aa, bb, aa._C, bb._C; print(aa._C.answer(), bb._C.answer())") == "12 12"


@pytest.mark.parametrize(
    ("path", "text", "problem"),
    [
        ("{stem}.data/scripts/run", "{minor}", "differ between the cells"),
        ("{stem}.dist-info/entry_points.txt", "{minor}", "differ between the cells"),
        ("start.pth", "# {minor}", "differ between the cells"),
        ("start.pth", "tiny/vendored", "on sys.path"),
        ("space/table.bin", "{minor}", "lie in no package"),
        ("tiny/cuda.py", "Path(__file__).parents[1] / 'torch/lib'", "look for another package"),
    ],
)
def test_what_would_behave_otherwise_is_refused_by_name(merge, path, text, problem):
    def files(minor):
        return {path.format(stem=f"tiny-1.0+torch2.{minor}"): text.format(minor=minor)}

    with pytest.raises(WheelkilnError, match=f"{problem}.*: {path.format(stem='tiny-1.0')}"):
        merge(files)


def test_a_script_that_links_a_library_of_the_package_is_refused(merge, tmp_path):
    program = library(CALLS_CORE, *linking(tmp_path, core(0)))

    def files(minor):
        return {
            f"tiny-1.0+torch2.{minor}.data/scripts/run": program,
            "tiny/libcore.so": core(minor),
        }

    with pytest.raises(WheelkilnError, match=r"link a library inside it: .*scripts/run"):
        merge(files)
