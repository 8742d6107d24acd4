"""The `import` and `modules` checks: what must fail them, and what must not."""

import pytest
from sample_wheels import ANSWER, CALLS_HELPER, HELPER, LINUX, MODULE, library, module, sample
from support import MODULE_C, make_wheel, write_files

LOADS = "import ctypes; ctypes.CDLL(__path__[0] + '/{}', ctypes.RTLD_GLOBAL)\n"
FLUSHES = """
__attribute__((constructor)) static void flush(void) {
#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);
#endif
}
"""
# As when two libraries register one operator with torch.
REGISTERS = """
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void add(void) {
    if (getenv("REGISTERED")) {
        fputs("terminate called after throwing\\n  what():  registered twice\\n", stderr);
        for (int i = 0; i < 30; i++) fprintf(stderr, "frame #%d: somewhere\\n", i);
        abort();
    }
    setenv("REGISTERED", "1", 1);
}
"""


def passes(steps, wheel, **settings):
    findings = steps.check(wheel, "install", "import", "modules", **settings)
    assert {finding.status for finding in findings.values()} == {"passed"}, findings
    return findings


def entry_point(target):
    return {"tiny-1.0.dist-info/entry_points.txt": f"[console_scripts]\ntool = {target}\n"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tiny/a/b.py": "import tiny.ops"}, "the module tiny.a.b fails"),
        ({"tiny/a.py": "from tiny import absent"}, "cannot import name 'absent'"),
        ({"tiny/a.py": "print 1"}, "SyntaxError"),
        ({"tiny/a.py": "open(__file__ + '.json')"}, "FileNotFoundError"),
        ({"tiny/a.py": "import os; os.abort()"}, "ended by SIGABRT"),
        ({"beside.py": "import tiny.ops"}, "the module beside fails"),
        (entry_point("tiny_cli:main"), "No module named 'tiny_cli'"),
        (entry_point("tiny:main"), "has no attribute 'main'"),
    ],
)
def test_python_code_that_would_fail_for_every_user(steps, tmp_path, files, message):
    assert message in steps.failure(sample(tmp_path, files), "modules")


@pytest.mark.parametrize(
    ("code", "message"),
    [("from . import ops", "'ops'"), ("import os; os._exit(0)", "interpreter ended")],
)
def test_a_package_that_does_not_import(steps, tmp_path, code, message):
    wheel = sample(tmp_path, {"tiny/__init__.py": code, "tiny/more.py": ""})
    findings = steps.check(wheel, "install", "import", "modules")
    assert message in findings["import"].detail and findings["modules"].status == "skipped"


def test_what_needs_a_gpu_or_an_optional_package_or_is_a_script_is_no_fault(steps, tmp_path):
    files = {
        "tiny/plots.py": "import matplotlib\ndef main(): pass",
        "tiny/kernels.py": "raise RuntimeError('no GPU')",
        "tiny/train.py": "import sys; sys.exit(sys.argv[1])",
        "tiny/tests/helpers.py": "import tiny.tests.data",
        "tiny/__main__.py": "import os; os.abort()",
        **entry_point("tiny.plots:main"),
    }
    assert passes(steps, sample(tmp_path, files))["modules"].detail.endswith("package: 4")


def test_a_missing_module_is_named_and_never_offered_as_a_package(steps, tmp_path):
    problem = steps.failure(sample(tmp_path, {"tiny/__init__.py": "import cv2"}), "import")
    assert "requirements have cv2" in problem and '"cv2"' not in problem
    assert "importlib" not in problem


def test_one_library_does_not_rescue_another_but_the_package_may(steps, tmp_path):
    files = {MODULE: module(CALLS_HELPER), "tiny/libhelper.so": library(HELPER)}
    loaded_first = files | {"tiny/A.py": "from . import __path__\n" + LOADS.format("libhelper.so")}
    assert "undefined symbol: helper" in steps.failure(sample(tmp_path, loaded_first), "import")
    passes(steps, sample(tmp_path, files | {"tiny/__init__.py": LOADS.format("libhelper.so")}))


def test_alternatives_do_not_break_each_other_and_an_abort_shows_its_message(steps, tmp_path):
    files = {f"tiny/_{kind}.so": library(f"{REGISTERS}int {kind};") for kind in ("cpu", "cuda")}
    one = LOADS.format("_cuda.so")
    assert not passes(steps, sample(tmp_path, files | {"tiny/__init__.py": one}))["import"].detail

    both = sample(tmp_path, files | {"tiny/__init__.py": one + LOADS.format("_cpu.so")})
    problem = steps.failure(both, "import")
    assert "what():  registered twice" in problem and "frame #" not in problem


def test_a_build_for_another_cuda_is_excused_only_beside_one_that_loads(steps, tmp_path):
    write_files(tmp_path, {"libother.so": library(HELPER)})
    files = {"tiny/libold.so": library(CALLS_HELPER, f"-L{tmp_path}", "-lother")}
    assert "libother.so" in steps.failure(sample(tmp_path, files), "import")

    wheel = sample(tmp_path, files | {"tiny/libnew.so": library(ANSWER)})
    findings = steps.check(wheel, "install", "symbols", "import")
    assert {finding.status for finding in findings.values()} == {"passed"}


def test_a_build_for_another_torch_is_excused_by_its_twin(steps, tmp_path):
    old, new = library(CALLS_HELPER), library(ANSWER)
    passes(steps, sample(tmp_path, {"tiny/old/libops.so": old, "tiny/new/libops.so": new}))
    # Beside each other, these may be the CPU's and the GPU's, and a symbol is simply missing.
    beside = sample(tmp_path, {"tiny/libcuda_ops.so": old, "tiny/libcpu_ops.so": new})
    assert "undefined symbol: helper" in steps.failure(beside, "import")


def test_nvidias_libraries_may_be_left_to_an_extra(steps, tmp_path):
    write_files(tmp_path, {"libcutensor.so": library(HELPER)})
    files = {MODULE: module(CALLS_HELPER, f"-L{tmp_path}", "-lcutensor")}
    assert "libcutensor.so" in steps.failure(sample(tmp_path, files), "import")
    passes(steps, sample(tmp_path, files, ["cuda-toolkit[cublas]; extra == 'ctk'"]))


def test_a_module_that_starts_the_driver_gets_an_error_and_no_crash(steps, tmp_path):
    calls = "int cuInit(), cuGetErrorString();"
    write_files(tmp_path, {"libcuda.so": library("", "-Wl,-soname,libcuda.so.1")})
    code = "{ const char *text = 0; cuGetErrorString(cuInit(0), &text); return text[0]; }"
    extension = module(
        f"{calls} int answer() {code}", f"-L{tmp_path}", "-Wl,--no-as-needed", "-lcuda"
    )
    files = {MODULE: extension, "tiny/autoinit.py": "from . import _C; _C.answer()"}
    passes(steps, sample(tmp_path, files), cell={"cuda": "13.0"})


def test_a_binary_that_changes_the_processs_floats(steps, tmp_path, monkeypatch):
    wheel = sample(tmp_path, {MODULE: module(ANSWER + FLUSHES)})
    assert f"loading {MODULE} makes the whole process flush" in steps.failure(wheel, "import")

    files = {"base/__init__.py": LOADS.format("libf.so"), "base/libf.so": library(FLUSHES)}
    make_wheel(tmp_path, "base", "1.0", files)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    passes(steps, sample(tmp_path, {"tiny/__init__.py": "import base", MODULE: module()}, ["base"]))


def test_a_module_that_turns_the_gil_on(steps, tmp_path):
    cell = {"python": "3.14t"}
    include = steps.set_up(cell)[1].python.include
    files = {"tiny/_C.so": library(MODULE_C + ANSWER, f"-I{include}")}
    wheel = sample(tmp_path, files, tags=f"cp314-cp314t-{LINUX}")
    assert "turns the GIL back on" in steps.failure(wheel, "import", cell=cell)


def test_two_copies_of_a_library_fail_only_if_both_get_loaded(steps, tmp_path):
    core = library(HELPER, "-Wl,-soname,libcore.so.1")
    write_files(tmp_path, {"libcore.so": core})
    user = library(CALLS_HELPER, f"-L{tmp_path}", "-lcore", "-Wl,-rpath,$ORIGIN")
    files = {"tiny/libuser.so": user, "tiny/libcore.so": core, "tiny/libcore.so.1": core}
    loads = LOADS.format("libuser.so")
    passes(steps, sample(tmp_path, files | {"tiny/__init__.py": loads}))

    twice = sample(tmp_path, files | {"tiny/__init__.py": loads + LOADS.format("libcore.so")})
    assert "libcore.so and tiny/libcore.so.1 are copies" in steps.failure(twice, "import")


def test_each_architecture_is_pretended_to_the_wheels_own_code(steps, tmp_path, monkeypatch):
    cuda = "def is_available(): return False\ndef get_device_capability(): raise RuntimeError"
    make_wheel(
        tmp_path,
        "torch",
        "99",
        {"torch/__init__.py": "from . import cuda", "torch/cuda/__init__.py": cuda},
    )
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    chooses = (
        "import torch\n"
        "if torch.cuda.is_available():\n"
        "    __import__(f'tiny.sm{torch.cuda.get_device_capability()[0]}')\n"
    )
    files = {"tiny/__init__.py": chooses, "tiny/sm8.py": "raise RuntimeError('no driver')"}
    wheel = sample(tmp_path, files, ["torch==99"])

    passes(steps, wheel, archs=["8.0"])
    problem = steps.failure(wheel, "import", archs=["8.0", "9.0"])
    assert problem.startswith("with a GPU of compute capability 9.0") and "'tiny.sm9'" in problem
