"""A wheel on a stable ABI is built once, for the lowest cell, and checked under the others."""

import shutil
import subprocess

import pytest
from support import OTHER_PYTHON, PYTHON, REPOSITORY, make_wheel

TORCH_C = """
    int aoti_torch_answer(void) { return 42; }
    int unstable(void) __asm__("_ZN3c106answerEv");
    int unstable(void) { return 42; }
"""
TORCH_PY = """
import ctypes, os
ctypes.CDLL(os.path.dirname(__file__) + "/lib/libtorch_cpu.so", ctypes.RTLD_GLOBAL)
def compiled_with_cxx11_abi(): return True
"""
OPTIONS = """
    import torch
    options = dict(py_limited_api=True, define_macros=[("Py_LIMITED_API", "0x030a0000")],
                   libraries=["torch_cpu"], library_dirs=[torch.__path__[0] + "/lib"])
"""
PYTHONS = sorted([PYTHON, OTHER_PYTHON])


@pytest.fixture
def torches(tmp_path, monkeypatch):
    library = tmp_path / "libtorch_cpu.so"
    argv = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(argv, input=TORCH_C.encode(), check=True)
    files = {
        "torch/__init__.py": TORCH_PY,
        "torch/version.py": "cuda: 'str | None' = None",
        "torch/lib/libtorch_cpu.so": library.read_bytes(),
    }
    for version in ("2.13.99", "2.14.99"):
        make_wheel(tmp_path / "torches", "torch", version, files)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "torches"))


def abi3_project(project, symbol):
    answer = f'int call(void) __asm__("{symbol}");\nint answer(void) {{ return call(); }}'
    project.package("c", OPTIONS).write(
        {"csrc/answer.c": answer, "setup.cfg": "[bdist_wheel]\npy_limited_api = cp310\n"}
    )
    return project.configure(f'matrix = {{ python = {PYTHONS}, torch = ["2.13.99", "2.14.99"] }}')


def test_one_build_serves_two_pythons_and_two_torch_versions(project, torches):
    # The package names a header that only the build reads. The cells that don't build pass it too.
    abi3_project(project, "aoti_torch_answer").write(
        {
            "tiny/__init__.py": "HEADER = 'own.h'",
            "tiny/own.h": "",
            "csrc/more.c": '#include "../tiny/own.h"',
        }
    ).build()
    assert [wheel.name.split("-")[:4] for wheel in project.wheels] == [
        ["tiny", "1.0", "cp310", "abi3"]
    ]
    assert b"Requires-Dist: torch>=2.13\n" in project.in_wheel("METADATA")
    [lowest] = [entry for entry in project.manifest if "built_for" not in entry]
    assert (lowest["cell"]["python"], lowest["torch"]) == (PYTHONS[0], "2.13.99")
    assert [entry["checks"]["import"] for entry in project.manifest] == ["passed"] * 4
    assert sum(bool(job.get("compiles")) for job in project.jobs) == 1
    # The cell that builds installs torch again for its checks. The others only check.
    logs = [(project.root / job["log"]).read_text() for job in project.jobs]
    assert sorted(log.count("+ torch==") for log in logs) == [1, 1, 1, 2]

    assert lowest["checks"]["abi"] == "passed"

    project.build()
    assert all(job["up_to_date"] for job in project.jobs)


@pytest.mark.exhaustive
def test_our_example_is_built_once_for_real_torch_versions(project):
    shutil.copytree(REPOSITORY / "examples/stable_scale", project.root / "examples/stable_scale")
    shutil.copy(REPOSITORY / "pyproject.toml", project.root)
    project.build("stable-scale")
    [wheel] = project.wheels
    assert wheel.name.startswith("stable_scale-0.1.0+cu130-cp311-abi3-")
    assert [entry["checks"]["test-command"] for entry in project.manifest] == ["passed"] * 4
    assert sum(bool(job.get("compiles")) for job in project.jobs) == 1


def test_a_call_outside_the_stable_abi_keeps_a_wheel_for_each_torch(project, torches):
    abi3_project(project, "_ZN3c106answerEv").build()
    versions = [wheel.name.split("-")[1] for wheel in project.wheels]
    assert versions == ["1.0+torch2.13", "1.0+torch2.14"]
    assert b"Requires-Dist: torch==2.13.*" in project.in_wheel("METADATA")


def test_a_wheel_that_links_nothing_of_torch_is_told_once_and_can_drop_its_pin(project, torches):
    matrix = f'matrix = {{ python = {PYTHONS}, torch = ["2.13.99", "2.14.99"] }}\n'
    output = project.package("c").configure(matrix).build()
    assert output.count("Give it pin = false") == output.count("tag its wheel abi3") == 1

    project.forget_wheels()
    output = project.configure(matrix + "pin = false\nmerge = true").build("--python", PYTHON)
    assert [wheel.name.split("-")[1] for wheel in project.wheels] == ["1.0"]
    assert b"Requires-Dist: torch\n" in project.in_wheel("METADATA")
    assert [entry["checks"]["import"] for entry in project.manifest] == ["passed"] * 3
    assert sum(bool(job.get("compiles")) for job in project.jobs) == 1
