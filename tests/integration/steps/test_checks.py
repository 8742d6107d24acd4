"""Each check, on sample wheels."""

import os
import subprocess

import pytest
from sample_wheels import (
    ANSWER,
    CP,
    HELPER,
    LINUX,
    MODULE,
    kernels,
    library,
    module,
    sample,
)
from support import make_wheel, stand_in_torch, write_files

from wheelkiln.errors import WheelkilnError
from wheelkiln.model.cell import this_platform
from wheelkiln.steps.check import CHECKS

CUDA = {"cuda": "13.0"}
MANYLINUX_2_17 = f"{CP}-{CP}-manylinux_2_17_{this_platform()}"


def test_a_sound_wheel_passes_and_what_does_not_apply_is_skipped(steps, tmp_path):
    wheel = sample(tmp_path, {MODULE: module()}, tags=MANYLINUX_2_17)
    findings = steps.check(wheel, test_command="python -c 'import tiny._C'")
    assert list(findings) == list(CHECKS)
    assert {name: f.status for name, f in findings.items() if f.status != "passed"} == {
        "files": "skipped",
        "abi": "skipped",
        "archs": "skipped",
        "kernels": "skipped",
    }


def test_a_wheel_with_no_code(steps, tmp_path):
    wheel = make_wheel(tmp_path, "tiny", "1.0", {"tests/test_a.py": ""})
    assert "holds no code" in steps.failure(wheel, "code")


def test_a_top_level_package_that_hides_the_users_own(steps, tmp_path):
    wheel = sample(
        tmp_path, {"tests/__init__.py": "", "tiny/tests/__init__.py": "", "docs/conf.py": ""}
    )
    assert "top-level package tests, which" in steps.failure(wheel, "names")


def test_a_module_that_names_a_file_which_was_left_out(steps, tmp_path):
    reads = 'def source(): return open(__path__[0] + "/kernels/scale.cu")\nHELP = "README.md"'
    files = {"tiny/__init__.py": reads, "tiny/kernels/scale.cu": "", "tiny/README.md": ""}
    write_files(tmp_path / "source/src", files | {"tiny/kernels/unnamed.cu": ""})

    wheel = sample(tmp_path, {"tiny/__init__.py": reads})
    problem = steps.failure(wheel, "files", source=tmp_path / "source")
    assert "tiny/__init__.py names src/tiny/kernels/scale.cu" in problem
    whole = sample(tmp_path, {"tiny/__init__.py": reads, "tiny/kernels/scale.cu": ""})
    assert steps.check(whole, "files", source=tmp_path / "source")["files"].status == "passed"


def test_bundled_torch_and_cuda_libraries_are_named(steps, tmp_path):
    names = ["tiny/libcublas-1a2b3c4d.so.12", "tiny/libcudart.so.13", "tiny/libtorch.so"]
    harmless = ["tiny/libcudart-1a2b3c4d.so.13", "tiny/libnvjpeg.1a2b3c4d.so.13"]
    wheel = sample(tmp_path, dict.fromkeys([*names, *harmless], library(HELPER)))
    assert f"bundles {', '.join(names)}. " in steps.failure(wheel, "libraries")


def test_a_build_path_in_rpath_fails_if_the_loader_would_take_a_library_from_it(steps, tmp_path):
    rpath = "-Wl,-rpath,$ORIGIN:/usr/local/cuda/lib64:/opt/build-only"
    searching = sample(tmp_path, {MODULE: module(ANSWER, rpath, "-Wl,--no-as-needed", "-lstdc++")})
    assert "'/opt/build-only' in its RPATH, and would take libstdc++" in steps.failure(
        searching, "rpath"
    )

    needing_nothing = sample(tmp_path, {MODULE: module(ANSWER, rpath)})
    assert steps.check(needing_nothing, "rpath")["rpath"].status == "passed"


def test_an_abi3_wheel_with_a_module_for_one_python(steps, tmp_path):
    wheel = sample(tmp_path, {MODULE: module()}, tags=f"cp310-abi3-{LINUX}")
    assert "the wheel's ABI tag is abi3" in steps.failure(wheel, "tags")


def calling(symbol):
    return module(f'int other(void) __asm__("{symbol}");\nint answer(void) {{ return other(); }}')


@pytest.mark.parametrize(
    ("symbol", "message"),
    [
        ("PyCode_NewEmpty", "uses PyCode_NewEmpty, outside Python's stable ABI"),
        ("PyType_GetName", "uses PyType_GetName, and so needs 3.11"),
    ],
)
def test_an_abi3_wheel_that_uses_more_of_python(steps, tmp_path, symbol, message):
    wheel = sample(tmp_path, {"tiny/_C.abi3.so": calling(symbol)}, tags=f"cp310-abi3-{LINUX}")
    assert message in steps.failure(wheel, "abi")


def test_a_call_that_the_lowest_torch_lacks(steps, tmp_path, monkeypatch):
    stand_in_torch(tmp_path, "2.10.99", None)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    wheel = sample(tmp_path, {MODULE: calling("torch_from_blob")}, ["torch>=2.10"])
    problem = steps.failure(wheel, "abi", cell={"torch": "2.10.99"})
    assert "uses torch_from_blob, which came with torch 2.11" in problem


def test_device_code_must_fit_the_cell(steps, tmp_path, toolkit):
    wheel = sample(tmp_path, {"tiny/libk.so": kernels(toolkit, 80)})
    assert steps.check(wheel, "archs", cell=CUDA, archs=["8.0"])["archs"].detail == "8.0"
    problem = steps.failure(wheel, "archs", cell=CUDA, archs=["8.0", "9.0"])
    assert "has no code for sm_90; it has sm_80" in problem
    assert "the cell is for the CPU" in steps.failure(wheel, "archs", cell={"cuda": "cpu"})

    wheel = sample(tmp_path, {MODULE: module()})
    assert "holds no device code" in steps.failure(wheel, "archs", cell=CUDA, archs=["8.0"])


def test_ptx_beside_device_linked_code_counts(steps, tmp_path, toolkit):
    flags = ["-Xcompiler=-fPIC", "-rdc=true", "-gencode=arch=compute_80,code=[sm_80,compute_80]"]
    linked = library("__global__ void kernel() {}", *flags, compiler=(toolkit.nvcc,))
    wheel = sample(tmp_path, {"tiny/libk.so": linked})
    assert steps.check(wheel, "archs", cell=CUDA, archs=["8.0+PTX"])["archs"].detail == "8.0+PTX"


@pytest.mark.parametrize(
    ("kind", "served", "other"), [("ptx", "9.0", "7.5"), ("cubin", "8.6", "9.0")]
)
def test_device_code_in_a_file_of_its_own(steps, tmp_path, toolkit, kind, served, other):
    code = library(
        "__global__ void kernel() {}", f"--{kind}", "-arch=sm_80", compiler=(toolkit.nvcc,)
    )
    wheel = sample(tmp_path, {f"tiny/k.{kind}": code})
    assert steps.check(wheel, "archs", cell=CUDA, archs=[served])["archs"].status == "passed"
    assert f"they are for sm_80 ({kind})" in steps.failure(wheel, "archs", cell=CUDA, archs=[other])


def test_device_code_of_an_older_cuda_is_read(steps, tmp_path, toolkit_for):
    wheel = sample(tmp_path, {"tiny/libk.so": kernels(toolkit_for("12.4"), 70)})
    assert steps.check(wheel, "archs", cell=CUDA, archs=["7.0"])["archs"].detail == "7.0"


def test_metadata_that_twine_rejects(steps, tmp_path):
    metadata = "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n\n`broken <link\n"
    wheel = sample(tmp_path, {"tiny-1.0.dist-info/METADATA": metadata})
    assert "twine check failed" in steps.failure(wheel, "twine")


def test_requirements_are_installed_but_not_extras_and_the_wheel_is_not_cached(
    steps, tmp_path, cache
):
    check = "import six, importlib.util as u; assert not u.find_spec('iniconfig')"
    name = f"tiny/only_{os.urandom(4).hex()}.py"
    files = {"tiny/__init__.py": check, name: "", "tiny.egg-info/PKG-INFO": "Name: stray"}
    wheel = sample(tmp_path, files, ["six", "iniconfig; extra == 'more'"])
    assert steps.check(wheel, "install", "import")["import"].status == "passed"
    assert not list(cache.glob(f"packages/uv/*/*/{name}"))


def test_a_file_that_a_requirement_installs_too(steps, tmp_path, monkeypatch):
    make_wheel(tmp_path, "base", "1.0", {"shared/__init__.py": "", "shared/a.py": "one = 1"})
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    same = sample(tmp_path, {"shared/__init__.py": ""}, ["base"])
    assert steps.check(same, "install")["install"].status == "passed"
    other = sample(tmp_path, {"shared/a.py": "two = 2"}, ["base"])
    assert "base and tiny both install shared/a.py" in steps.failure(other, "install")


def test_a_program_is_resolved_from_where_it_is_installed(steps, tmp_path):
    write_files(
        tmp_path,
        {
            "libhelper.so": library(HELPER),
            "main.c": "int helper(); int main() { return helper(); }",
        },
    )
    argv = ["gcc", "main.c", "-L.", "-lhelper", "-Wl,-rpath,$ORIGIN", "-o", "tool"]
    subprocess.run(argv, cwd=tmp_path, check=True)
    files, tool = {"tiny/libhelper.so": library(HELPER)}, (tmp_path / "tool").read_bytes()

    beside = sample(tmp_path, files | {"tiny/tool": tool})
    assert steps.check(beside, "install", "symbols")["symbols"].status == "passed"
    in_scripts = sample(tmp_path, files | {"tiny-1.0.data/scripts/tool": tool})
    assert "scripts/tool can't find tiny/libhelper.so" in steps.failure(in_scripts, "symbols")


def test_a_tag_that_promises_too_much(steps, tmp_path):
    # gettid came with glibc 2.30.
    files = {MODULE: module("int answer(void) { return gettid(); }")}
    wheel = sample(tmp_path, files, tags=MANYLINUX_2_17)
    assert "its symbols need manylinux_2_3" in steps.failure(wheel, "auditwheel")
    wheel = sample(tmp_path, files, tags="py3-none-any")
    assert "tagged for any platform" in steps.failure(wheel, "auditwheel")


def test_a_library_that_this_machine_has_and_a_tag_does_not_promise(steps, tmp_path):
    files = {MODULE: module(ANSWER, "-Wl,--no-as-needed", "-lgomp")}
    wheel = sample(tmp_path, files, tags=MANYLINUX_2_17)
    assert "it needs libgomp.so.1" in steps.failure(wheel, "auditwheel")


def test_an_undefined_symbol_even_if_it_is_never_called(steps, tmp_path):
    wheel = sample(tmp_path, {MODULE: calling("_Z6absentf")})
    assert "absent(float)" in steps.failure(wheel, "symbols")


def test_the_check_lends_no_cuda_runtime(steps, tmp_path, toolkit):
    uses = "int cudaDeviceReset(void); int answer(void) { return cudaDeviceReset(); }"
    link = [f"-L{toolkit.root}/lib", f"-Wl,-rpath,{toolkit.root}/lib", "-lcudart"]
    wheel = sample(tmp_path, {MODULE: module(uses, *link)})
    assert "needs libcudart.so.13" in steps.failure(wheel, "symbols", cell=CUDA)


def test_a_failing_test_command(steps, tmp_path):
    assert "exit 3" in steps.failure(sample(tmp_path, {}), "test-command", test_command="exit 3")


def test_each_error_names_the_key_that_skips_its_check(steps, tmp_path):
    files = {MODULE: module(), "tiny/__init__.py": "raise RuntimeError('no driver')"}
    wheel, skipped = sample(tmp_path, files, ["six<0"]), []
    for name, said in [("install", "replace-dependencies can loosen it"), ("import", "no driver")]:
        with pytest.raises(WheelkilnError, match=rf'(?s){said}.*skip-checks = \["{name}"\]'):
            steps.check(wheel, stops=True, skip_checks=skipped)
        skipped.append(name)

    findings = steps.check(wheel, stops=True, skip_checks=skipped)
    statuses = [findings[name].status for name in ("install", "symbols", "import")]
    assert statuses == ["skipped", "passed", "skipped"]
    assert steps.warnings == ["skip-checks leaves out: install, import"]


def test_a_missing_device_link_is_named_with_its_fix(steps, tmp_path):
    wheel = sample(tmp_path, {MODULE: calling("__cudaRegisterLinkedBinary_1a2b_4_k_cu")})
    assert "-dlink" in steps.failure(wheel, "symbols")
