"""What repair does to a sample wheel's binaries and requirements."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sample_wheels import ANSWER, CALLS_HELPER, HELPER, MODULE, library, module, sample
from support import make_wheel, write_files

from wheelkiln.errors import WheelkilnError
from wheelkiln.wheels.filenames import oldest_glibc, read_requirements


def names(wheel):
    return [binary.name for binary in wheel.binaries]


def requirements(wheel):
    return list(map(str, read_requirements(wheel.path)))


def assert_imports(steps, wheel, **settings):
    assert steps.check(wheel.path, "install", "import", **settings)["import"].status == "passed"


def test_other_libraries_are_copied_in_and_cuda_and_build_paths_are_left_out(
    steps, tmp_path, toolkit
):
    outside = tmp_path / "outside"
    driver = library("int cuInit(int flags) { return 0; }", "-Wl,-soname,libcuda.so.1")
    write_files(outside, {"libhelper.so": library(HELPER), "libcuda.so": driver})
    code = "int helper(), cuInit(), cudaFree();\n"
    code += "int answer() { return helper() + cuInit(0) + cudaFree(0); }"
    link = [f"-L{outside}", f"-L{toolkit.root}/lib", f"-Wl,-rpath,{outside}"]
    files = {MODULE: module(code, *link, "-lhelper", "-lcuda", "-lcudart")}

    with pytest.raises(
        WheelkilnError, match=r"no licence was found for libhelper-.*missing-licence"
    ):
        steps.repair(sample(tmp_path / "again", files), cell={"cuda": "13.0"})
    wheel = steps.repair(sample(tmp_path, files), cell={"cuda": "13.0"}, accept=["missing-licence"])

    extension, copied = wheel.binaries
    assert copied.name.startswith("tiny.libs/libhelper-")
    assert copied.path.name in steps.warnings[0] and "no licence was found" in steps.warnings[0]
    assert {"libcudart.so.13", "libcuda.so.1"} <= set(extension.needed)
    assert extension.search_path == ["$ORIGIN/../tiny.libs", "$ORIGIN/../nvidia/cu13/lib"]
    assert bytes(outside) not in extension.path.read_bytes()
    assert requirements(wheel) == ["nvidia-cuda-runtime<14,>=13.0"]
    assert_imports(steps, wheel, cell={"cuda": "13.0"})


@pytest.mark.parametrize(
    "start", ["", '\ufeff"""Doc."""\r\nfrom __future__ import annotations\r\n']
)
def test_nvidias_package_may_lie_in_another_folder_of_the_path(steps, tmp_path, toolkit, start):
    code = "int cudaFree(); int answer() { return cudaFree(0); }"
    extension = module(code, f"-L{toolkit.root}/lib", "-lcudart")
    built = sample(tmp_path, {MODULE: extension, "tiny/__init__.py": start + "from . import _C"})
    wheel = steps.repair(built, cell={"cuda": "13.0"})

    folders = [str(wheel.contents), str(Path(toolkit.root).parents[1])]
    script = f"import sys; sys.path += {folders}; import tiny; print(tiny.__doc__)"
    printed = subprocess.check_output([sys.executable, "-I", "-c", script], text=True)
    assert printed == ("Doc.\n" if start else "None\n")


def test_a_bundled_system_library_is_named_and_its_licence_is_shipped(steps, tmp_path):
    if not Path("/usr/share/doc/libgomp1/copyright").exists():
        pytest.skip("needs Debian's libgomp1, with its documents")
    built = sample(tmp_path, {MODULE: module(ANSWER, "-Wl,--no-as-needed", "-lgomp")})
    wheel = steps.repair(built, compiler="installed")
    assert steps.notes[0].startswith("the wheel bundles libgomp-") and not steps.warnings
    [licence] = wheel.contents.glob("*.dist-info/licenses/bundled/*")
    assert "General Public License" in licence.read_text()


def test_a_build_path_alone_is_dropped_and_the_tag_is_honest(steps, tmp_path):
    binary = module("int answer(void) { return gettid(); }", "-Wl,-rpath,/opt/build-only")
    wheel = steps.repair(sample(tmp_path, {MODULE: binary}))
    assert b"/opt/build-only" not in wheel.binaries[0].path.read_bytes()
    # gettid came with glibc 2.30.
    assert 30 <= oldest_glibc(wheel.name.platform) < 99


def test_a_library_that_a_requirement_installs_stays_out(steps, tmp_path, monkeypatch):
    files = {"maths/__init__.py": "", "maths/lib/libhelper.so": library(HELPER)}
    site = tmp_path / "site"
    shutil.unpack_archive(make_wheel(tmp_path, "maths", "1.0", files), site, "zip")
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    files = {MODULE: module(CALLS_HELPER, f"-L{site}/maths/lib", "-lhelper")}

    with pytest.raises(
        WheelkilnError, match=r'needs libhelper.so.*\n.*skip-checks = \["auditwheel"'
    ):
        steps.repair(sample(tmp_path, files), site)

    wheel = steps.repair(sample(tmp_path, files, ["maths"]), site)
    assert names(wheel) == [MODULE]
    assert_imports(steps, wheel)


@pytest.mark.parametrize("link", ["-L{0} -Wl,-rpath,{0} -lhelper", "-xnone {0}/libhelper.so"])
def test_a_sibling_that_is_linked_through_the_build_folder_is_not_copied(steps, tmp_path, link):
    write_files(tmp_path, {"build/libhelper.so": library(HELPER)})
    extension = module(CALLS_HELPER, *link.format(tmp_path / "build").split())
    wheel = steps.repair(
        sample(tmp_path, {MODULE: extension, "tiny/libhelper.so": library(HELPER)})
    )
    shutil.rmtree(tmp_path / "build")
    assert names(wheel) == [MODULE, "tiny/libhelper.so"]
    assert_imports(steps, wheel)


def test_an_executable_stack_must_be_accepted_and_is_then_cleared(steps, tmp_path):
    files = {MODULE: module(ANSWER, "-Wl,-z,execstack")}
    with pytest.raises(WheelkilnError, match=r'"executable-stack" to tool\.wheelkiln\.accept'):
        steps.repair(sample(tmp_path, files))

    wheel = steps.repair(sample(tmp_path, files), accept=["executable-stack"])
    assert not wheel.binaries[0].has_executable_stack and "executable stack" in steps.warnings[0]


def test_requirements_can_be_loosened_removed_and_added(steps, tmp_path):
    built = sample(tmp_path, {}, ["torch<2.7.1", "six", "numpy; extra == 'test'"])
    replaced = {"Torch": "torch>=2", "six": "", "numpy": "numpy>=1"}
    wheel = steps.repair(built, cell={"torch": "2.14.1"}, replace_dependencies=replaced)
    assert requirements(wheel) == ["torch==2.14.*,>=2", 'numpy>=1; extra == "test"', "numpy>=1"]

    with pytest.raises(WheelkilnError, match="names absent, which the wheel doesn't require"):
        steps.repair(built, replace_dependencies={"absent": ""})


def test_a_wheel_that_links_torch_cannot_drop_its_pin(steps, tmp_path):
    write_files(tmp_path, {"libtorch_cpu.so": library(HELPER)})
    built = sample(tmp_path, {MODULE: module(CALLS_HELPER, f"-L{tmp_path}", "-ltorch_cpu")})
    with pytest.raises(WheelkilnError, match=r"this one uses libtorch_cpu\.so"):
        steps.repair(built, cell={"torch": "2.14.1"}, pin=False)
