"""By default a wheel is built apart from the machine's system, for this platform or for Arm."""

import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from support import CUDA_MATRIX, KERNEL_CU, MODULE_C, PYTHON, REPOSITORY, from_conda_forge

from wheelkiln.model.cell import this_platform

ON_X86 = pytest.mark.skipif(this_platform() != "x86_64", reason="cross builds start on x86_64")
COMPILER = re.compile(
    r".*(?:gcc|g\+\+|clang).*|c[c+]+|cpp|ld(?:\.\w+)?|a[rs]|nm|ranlib|strip|obj\w+"
)
# With this machine's compiler, dlopen needs glibc 2.34, and the stream a newer libstdc++.
NEWER_SYMBOLS = """
    #include <dlfcn.h>
    #include <sstream>
    extern "C" int answer() {
        std::ostringstream text;
        text << (dlopen(nullptr, RTLD_NOW) ? 42 : 0);
        return std::stoi(text.str());
    }
"""
CALLS_IT = "test-command = \"python -c 'import tiny._C as c; assert c.answer() == 42'\"\n"
USES_YAML = """
    #include <yaml.h>
    int answer(void) { return yaml_get_version_string()[0] == '0' ? 42 : 0; }
"""
PROJECT = '[project]\nname = "tiny"\nversion = "1.0"\n'
CMAKE_LISTS = """
    cmake_minimum_required(VERSION 3.26)
    project(tiny LANGUAGES C)
    find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
    find_library(YAML yaml REQUIRED)
    find_path(MACHINES_OWN stdio.h)
    try_run(STATUS COMPILED SOURCE_FROM_CONTENT probe.c "int main(void) { return 3; }")
    if(NOT STATUS EQUAL 3 OR MACHINES_OWN STREQUAL "/usr/include")
      message(FATAL_ERROR "${STATUS} ${MACHINES_OWN}")
    endif()
    python_add_library(_C MODULE WITH_SOABI module.c answer.c)
    target_link_libraries(_C PRIVATE ${YAML})
    install(TARGETS _C DESTINATION tiny)
"""
MESON_BUILD = """
    project('tiny', 'c')
    assert(meson.get_compiler('c').run('int main(void) { return 3; }').returncode() == 3)
    python = import('python').find_installation(pure: false)
    python.install_sources('tiny/__init__.py', subdir: 'tiny')
    python.extension_module('_C', 'module.c', 'answer.c', subdir: 'tiny', install: true,
                            dependencies: [dependency('yaml-0.1'), dependency('openmp')])
"""
SETUP_PY = """
    from setuptools import Extension, setup
    extension = Extension("tiny._C", ["module.c", "answer.c"], libraries=["yaml"])
    setup(packages=["tiny"], ext_modules=[extension])
"""
BACKENDS = {
    "setuptools": ("setuptools.build_meta", {"setup.py": SETUP_PY}),
    "scikit-build-core": ("scikit_build_core.build", {"CMakeLists.txt": CMAKE_LISTS}),
    "meson-python": ("mesonpy", {"meson.build": MESON_BUILD}),
}
PYBIND11_MODULE = """
    #include <pybind11/pybind11.h>
    extern "C" int answer();
    PYBIND11_MODULE(_C, module) { module.def("answer", &answer); }
"""


@pytest.fixture
def no_compiler(tmp_path, monkeypatch):
    """A PATH with all of this machine's programs, but for its compilers and binutils."""
    folder = tmp_path / "programs"
    folder.mkdir()
    for found in filter(Path.is_dir, map(Path, os.get_exec_path())):
        for program in found.iterdir():
            if not (COMPILER.fullmatch(program.name) or os.path.lexists(folder / program.name)):
                (folder / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", str(folder))
    assert not shutil.which("gcc")


@pytest.mark.parametrize(
    "table", ["", CUDA_MATRIX.replace("8.0", "7.5") + "launcher = false\n"], ids=["c++", "nvcc"]
)
def test_a_machine_with_no_compiler_builds_for_manylinux_2_28(
    project, no_compiler, monkeypatch, table
):
    monkeypatch.setenv("CXX", "clang++")
    project.package("c").write({"csrc/answer.c": "", "csrc/answer_too.cpp": NEWER_SYMBOLS})
    if table:
        project.write({"csrc/kernel.cu": KERNEL_CU.replace("answer", "other")})
    project.configure(table + CALLS_IT).build()
    assert project.wheels[0].name.endswith(f"-manylinux_2_28_{this_platform()}.whl")
    assert project.manifest[0]["compilers"]["c++"].startswith("13.")


def test_a_key_chooses_the_machines_compiler(project):
    own = subprocess.check_output(["g++", "-dumpfullversion"], text=True).strip()
    project.package("c").configure('compiler = "installed"').build()
    assert project.manifest[0]["compilers"]["c++"] == own


def test_no_compiler_is_fetched_for_pure_python(project, no_compiler):
    project.write({"tiny/__init__.py": ""}).configure(PROJECT).build()
    assert project.manifest[0]["compilers"]["c++"] is None


def test_a_missing_library_names_the_keys(project):
    output = project.package("c").write({"csrc/answer.c": USES_YAML}).configure().fail()
    assert "yaml.h" in output and "system-libraries" in output and '"installed"' in output


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "platform", [this_platform(), pytest.param("aarch64", marks=[ON_X86, pytest.mark.exhaustive])]
)
def test_a_system_library_is_found_and_bundled_with_its_licence(project, backend, platform):
    name, files = BACKENDS[backend]
    project.write({"tiny/__init__.py": "", "module.c": MODULE_C, "answer.c": USES_YAML, **files})
    table = f'system-libraries = ["yaml"]\nmatrix.platform = ["{platform}"]\n{CALLS_IT}{PROJECT}'
    system = f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{name}"\n'
    assert "yaml: MIT" in project.configure(table + system).build()

    assert project.wheels[0].name.endswith(f"-manylinux_2_28_{platform}.whl")
    names = " ".join(zipfile.ZipFile(project.wheels[0]).namelist())
    assert ".libs/libyaml-0" in names and "licenses/bundled/yaml/" in names


@ON_X86
@pytest.mark.second_tier
def test_a_cross_build_runs_its_checks_and_no_ptxas(project):
    # Line information names the headers, which nvcc finds in a folder for each platform.
    kernel = "#include <cuda/std/cmath>\n__global__ void k(float* x) { *x = cuda::std::sqrt(*x); }"
    project.package("cuda", 'FLAGS = ["-lineinfo"]').write({"csrc/lines.cu": kernel})
    project.configure(CUDA_MATRIX).build()
    project.configure(CUDA_MATRIX.replace("]", '], platform = ["aarch64"]', 1) + CALLS_IT).build()

    [entry] = [entry for entry in project.manifest if entry["cell"]["platform"] == "aarch64"]
    assert entry["file"].endswith("-manylinux_2_28_aarch64.whl")
    assert entry["cross_built_on"] == "x86_64"
    assert {entry["checks"][name] for name in ("symbols", "import", "test-command")} == {"passed"}
    compiles = project.jobs[0]["compiles"]
    assert (compiles["cicc"]["hit"], compiles["ptxas"]) == (0, {"hit": 2, "miss": 0})


@ON_X86
@pytest.mark.second_tier
def test_a_shell_opens_in_a_cross_cell_or_says_why_not(project):
    project.package("c").configure('matrix.platform = ["aarch64"]')
    command = "gcc -dumpmachine; python -c 'import platform; print(platform.machine())'"
    compiler, machine = project.invoke("shell", "--command", command).stdout.split()
    assert compiler.startswith("aarch64-") and machine == "aarch64"

    project.configure('matrix.platform = ["aarch64"]\ncompiler = "installed"')
    refused = project.invoke("shell", "--command", "true")
    assert refused.returncode and "A cross build needs the fetched compiler" in refused.stderr


@ON_X86
@pytest.mark.exhaustive
def test_a_cross_build_with_an_undefined_symbol_fails(project):
    project.package("c").write({"csrc/answer.c": "int gone(void); int answer() { return gone(); }"})
    output = project.configure('matrix.platform = ["aarch64"]').fail()
    assert "check 'symbols'" in output and "gone" in output


@pytest.fixture
def oldest_image(base_image, steps, tmp_path):
    """An image with glibc 2.28, libstdc++ 8.5 and a shell, and with no compiler or Python."""
    root, sysroot = tmp_path / "root", steps.set_up()[1].gcc.sysroot
    shutil.copytree(sysroot / "lib64", root / "lib64", symlinks=True)
    old = from_conda_forge("oldest-image", tmp_path, "libstdcxx-ng 8.5.*", "libgcc-ng 8.5.*").parent
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(old / "lib" / name, root / "lib64")
    tools = from_conda_forge("shell-tools", tmp_path, "bash", "coreutils", "libzlib").parent
    shutil.copytree(tools, root / "opt", symlinks=True)
    # These are newer, and the programs need neither.
    for file in [*root.glob("opt/lib/libstdc++*"), *root.glob("opt/lib/libgcc_s*")]:
        file.unlink()
    shutil.copy(tools / "lib/libz.so.1", root / "lib64")

    shutil.copytree(sysroot / "usr/bin", root / "bin", symlinks=True)
    (root / "usr").symlink_to(".")
    (root / "tmp").mkdir()
    for name, program in (("sh", "bash"), ("bash", "bash"), ("env", "env")):
        (root / "bin" / name).symlink_to(f"/opt/bin/{program}")
    archive = subprocess.check_output(["tar", "-C", root, "-c", "."])
    name = "wheelkiln-test-oldest"
    argv = ["docker", "import", "--change", "ENV PATH=/bin:/opt/bin", "-", name]
    subprocess.run(argv, input=archive, check=True)
    return name


@ON_X86
@pytest.mark.exhaustive
def test_pybind11_for_cuda_12_6_is_built_in_the_oldest_image(project, oldest_image):
    project.package("cuda", "import pybind11; options['include_dirs'] = [pybind11.get_include()]")
    (project.root / "csrc/module.c").unlink()
    project.write({"csrc/module.cpp": PYBIND11_MODULE})
    table = 'matrix.cuda = ["12.6"]\narchs = ["8.0"]\nrequires = ["pybind11"]\n' + CALLS_IT
    project.configure(table, f'image = "{oldest_image}"', runtime="container").build()
    assert project.wheels[0].name.endswith("-manylinux_2_28_x86_64.whl")
    assert project.manifest[0]["checks"]["test-command"] == "passed"


@ON_X86
@pytest.mark.exhaustive
def test_a_hosts_torch_wheel_passes_its_tests_in_the_oldest_image(
    project, oldest_image, no_compiler
):
    shutil.copytree(REPOSITORY / "examples/fused_ops", project.root / "ops")
    table = f"""
        source = "ops"
        matrix = {{ python = ["{PYTHON}"], torch = ["2.14.1"], cuda = ["13.0"] }}
        archs = ["8.0"]
        [tool.wheelkiln.tests]
        command = "pytest ops/tests"
        image = "{oldest_image}"
    """
    project.configure(table).build()
    project.configure(table, runtime="auto")
    project.nox("tests")
    [run] = project.manifest[0]["tested"]
    assert (run["status"], run["image"]["name"]) == ("passed", oldest_image)
