"""The fetched gcc links only what manylinux_2_28 has, and the import check runs on that system."""

import subprocess
from pathlib import Path

import pytest
from sample_wheels import ANSWER, CP, MODULE, module, sample
from support import make_wheel

from wheelkiln.model.cell import this_platform
from wheelkiln.toolchain.oldest_system import oldest_system_command

ON_X86 = pytest.mark.skipif(this_platform() != "x86_64", reason="needs x86_64's old libstdc++")
# Each line uses a part of libstdc++ that is newer than the policy's, together with older state.
NEWER_CXX = r"""
#include <charconv>
#include <filesystem>
#include <iostream>
#include <sstream>
static struct Early { Early() { std::cout << "early "; } } early;
extern "C" void run() {
  std::ostringstream text;
  try {
    text << std::filesystem::file_size("/no/such/file");
  } catch (const std::filesystem::filesystem_error& error) {
    text << (error.code().category() == std::generic_category());
  }
  char digits[32] = {};
  std::to_chars(digits, digits + 31, 0.1);
  std::cout << text.str() << " " << digits << " ";

  std::exception_ptr kept = std::make_exception_ptr(7), copy = kept;
  try { std::rethrow_exception(copy); } catch (int number) { std::cout << number << std::flush; }
  std::terminate();
}
"""
HANDLER = r"""
#include <cstdio>
#include <cstdlib>
#include <exception>
extern "C" void handle() { std::set_terminate([] { std::puts(" handled"); std::exit(0); }); }
"""
MAIN = "void handle(void), run(void); int main(void) { handle(); run(); }"


def symbols(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


@ON_X86
def test_the_stub_has_no_symbol_that_the_real_old_library_lacks(steps):
    _, toolchain, _ = steps.set_up()
    folders = oldest_system_command(toolchain.runtime, toolchain.gcc.sysroot, [])[-1].split(":")
    stub = symbols(toolchain.gcc.sysroot / "manylinux/libstdc++_stub.so")
    real = symbols(Path(folders[0], "libstdc++.so.6"))
    assert stub <= real and len(stub) > 0.95 * len({name for name in real if "@@" in name})


@pytest.mark.parametrize(
    ("major", "abi"),
    [(13, 0), (12, 1), *(pytest.param(n, 1, marks=pytest.mark.exhaustive) for n in (11, 14, 15))],
)
def test_new_cxx_runs_on_the_old_runtime_and_shares_its_state(steps, tmp_path, major, abi):
    _, toolchain, _ = steps.set_up(gcc=major)
    gcc = toolchain.gcc
    # A build may name a folder that holds another libstdc++.
    machines = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True)
    flags = ["-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", f"-L{Path(machines).parent}"]
    for name, code in (("newer", NEWER_CXX), ("handler", HANDLER)):
        argv = [gcc.cxx, *flags, "-fPIC", "-shared", "-xc++", "-", "-o", f"lib{name}.so"]
        subprocess.run(argv, input=code.encode(), cwd=tmp_path, check=True)
    argv = [gcc.cc, "-xc", "-", "-L.", "-lnewer", "-lhandler", "-o", "main"]
    subprocess.run(argv, input=MAIN.encode(), cwd=tmp_path, check=True)

    loader = oldest_system_command(toolchain.runtime, gcc.sysroot, [str(tmp_path)])
    assert subprocess.check_output([*loader, tmp_path / "main"]) == b"early 1 0.1 7 handled\n"
    assert not [name for name in symbols(tmp_path / "libnewer.so") if "terminate" in name]
    assert gcc.prefix.encode() not in (tmp_path / "libnewer.so").read_bytes()


def test_what_only_a_newer_glibc_has_fails_the_import_check(steps, tmp_path):
    # No symbol table shows this call, and gettid came with glibc 2.30.
    files = {MODULE: module(), "tiny/__init__.py": "import ctypes; ctypes.CDLL(None).gettid()"}
    wheel = steps.repair(sample(tmp_path, files))
    assert wheel.name.platform == f"manylinux_2_28_{this_platform()}"
    assert "undefined symbol: gettid" in steps.failure(wheel.path, "import")
    findings = steps.check(wheel.path, "install", "tags", "import", compiler="installed")
    assert {finding.status for finding in findings.values()} == {"passed"}


@pytest.fixture
def needing_newer(steps, tmp_path, monkeypatch):
    """Give it the code of a package, whose requirement `newer` 2.0 is for glibc 2.30."""
    newer = module("int answer(void) { return gettid(); }")
    files = {"newer/__init__.py": "from . import _C; is_new = True", "newer/_C.so": newer}
    tags = f"{CP}-{CP}-manylinux_2_30_{this_platform()}"
    make_wheel(tmp_path / "links", "newer", "2.0", files, tags=tags)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))

    def repaired(code, requirement="newer"):
        own = {"tiny/_C.so": module(ANSWER), "tiny/__init__.py": code}
        return steps.repair(sample(tmp_path, own, requires=[requirement])).path

    return repaired


@pytest.mark.parametrize("old_version", ["1.0", "2.0"])
def test_both_systems_are_tried_each_with_its_own_requirements(
    steps, tmp_path, needing_newer, old_version
):
    tags = f"{CP}-{CP}-manylinux_2_17_{this_platform()}"
    files = {"newer/__init__.py": "is_new = False"}
    make_wheel(tmp_path / "links", "newer", old_version, files, tags=tags)

    finding = steps.check(needing_newer("import newer"), "install", "import", stops=True)["import"]
    assert finding.detail.startswith("on glibc 2.28, with the") and not steps.warnings
    by_name = needing_newer("import newer, ctypes; ctypes.CDLL(None).gettid()")
    assert "undefined symbol: gettid" in steps.failure(by_name, "import")
    only_with_old = needing_newer("import newer; assert not newer.is_new, 'too new'")
    assert "too new" in steps.failure(only_with_old, "import")


def test_a_wheel_that_cannot_be_tried_on_its_oldest_system_fails(steps, needing_newer):
    unused = steps.check(needing_newer("", "newer>=2"), "install", "import", stops=True)
    assert unused["import"].detail == "on glibc 2.28"

    wheel = needing_newer("import newer", "newer>=2")
    failure = steps.failure(wheel, "import")
    assert "newer/_C.so needs a newer system" in failure and '"newer-system"' in failure
    assert not steps.warnings
    accepted = steps.check(wheel, "install", "import", stops=True, accept=["newer-system"])
    assert accepted["import"].detail == "not tried on glibc 2.28"
    assert "needs a newer system" in steps.warnings[0]
