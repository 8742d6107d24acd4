"""CMake, Meson and plain nvcc each get the cell's toolkit, architectures and launcher."""

import shutil
import sys

import pytest
from support import CUDA_MATRIX, KERNEL_CU, REPOSITORY, make_wheel

LOADER = """
    import ctypes, os
    assert ctypes.CDLL(os.path.dirname(__file__) + "/libk.so").answer() == 42
"""
PROJECT = '[project]\nname = "tiny"\nversion = "1.0"\n'
CMAKE_LISTS = """
    cmake_minimum_required(VERSION 3.18)
    project(tiny LANGUAGES CUDA)
    add_library(k SHARED k.cu)
    set_target_properties(k PROPERTIES CUDA_ARCHITECTURES native CUDA_SEPARABLE_COMPILATION ON)
    install(TARGETS k DESTINATION tiny)
"""
SCIKIT_BUILD = """
    [build-system]
    requires = ["scikit-build-core"]
    build-backend = "scikit_build_core.build"
"""
MESON_PYTHON = '[build-system]\nrequires = ["meson-python"]\nbuild-backend = "mesonpy"\n'
MESON_BUILD = """
    project('tiny', 'c', 'cuda')
    assert(get_option('kernels'), 'pass -Dkernels=true')
    python = import('python').find_installation(pure: false)
    python.install_sources('tiny/__init__.py', subdir: 'tiny')
    shared_library('k', 'k.cu', dependencies: dependency('cuda'),
                   install: true, install_dir: python.get_install_dir() / 'tiny')
"""
# It ships a library for ctypes, so it only overrides `root_is_pure`.
SETUP_PY = """
    import subprocess
    from setuptools import setup
    from setuptools.command.bdist_wheel import bdist_wheel

    class Wheel(bdist_wheel):
        def finalize_options(self):
            super().finalize_options()
            self.root_is_pure = False

    subprocess.check_call({command!r}, shell=True)
    setup(name="tiny", version="1.0", packages=["tiny"], package_data={{"tiny": ["*.so"]}},
          cmdclass={{"bdist_wheel": Wheel}})
"""
DRIVE_CMAKE = "cmake -S . -B out && cmake --build out && cmake --install out --prefix ."
BUILDS = {
    "scikit-build-core": ({"CMakeLists.txt": CMAKE_LISTS}, PROJECT + SCIKIT_BUILD),
    "setuptools and CMake": (
        {"CMakeLists.txt": CMAKE_LISTS, "setup.py": SETUP_PY.format(command=DRIVE_CMAKE)},
        "",
    ),
    "meson-python": (
        {
            "meson.build": MESON_BUILD,
            "meson.options": "option('kernels', type: 'boolean', value: false)",
        },
        'config-settings = { setup-args = ["-Dkernels=true"] }\n' + PROJECT + MESON_PYTHON,
    ),
}


def library_project(project, files, table="", kernel=KERNEL_CU):
    project.write({"k.cu": kernel, "tiny/__init__.py": LOADER, **files})
    return project.configure(CUDA_MATRIX + table)


def shell_project(project, command, table="", kernel=KERNEL_CU):
    return library_project(project, {"setup.py": SETUP_PY.format(command=command)}, table, kernel)


@pytest.mark.parametrize("backend", BUILDS)
def test_a_second_build_hits_the_cache_and_gives_the_same_wheel(project, backend):
    library_project(project, *BUILDS[backend]).build()
    first = project.manifest[0]
    assert first["checks"]["archs"] == first["checks"]["import"] == "passed"
    assert "manylinux" in first["file"]
    assert b"Requires-Dist: nvidia-cublas" not in project.in_wheel("METADATA")

    project.forget_wheels()
    project.build()
    assert project.manifest[0]["sha256"] == first["sha256"]
    assert "k.cu" in project.manifest[0]["files_read"]
    assert project.jobs[0]["compiles"]["nvcc"]["hit"] >= 1


def test_the_driver_and_a_fixed_cuda_path_link_as_on_a_machine_with_a_gpu(project):
    kernel = KERNEL_CU + '#include <cuda.h>\nextern "C" int start() { return cuInit(0); }'
    command = (
        "nvcc -shared -Xcompiler -fPIC k.cu -lcuda -o tiny/libk.so && "
        "gcc -shared -I/usr/local/cuda/include uses.c -L/usr/local/cuda/lib64 -lcudart -lcuda "
        "-fPIC -o tiny/libuses.so"
    )
    uses = "#include <cuda_runtime_api.h>\nint f(int* n) { return cudaGetDeviceCount(n); }"
    files = {"uses.c": uses, "moved.cpp": "#include <thrust/version.h>"}
    table = 'cxx-flags = ["-I/usr/local/cuda/include/cccl"]'
    shell_project(project, f"{command} && g++ -c moved.cpp", table, kernel).write(files).build()
    assert b"libcuda" not in project.in_wheel("RECORD")


def test_a_library_that_only_a_requirements_header_includes_is_fetched(
    project, server, monkeypatch
):
    header = "#include <nvJitLink.h>\ninline int v(unsigned* n) { return nvJitLinkVersion(n, n); }"
    make_wheel(server.folder, "headers", "1.0", {"headers/api.h": header})
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    kernel = KERNEL_CU + '#include "headers/api.h"\nint version(unsigned* n) { return v(n); }'
    # No file of the package names the library.
    command = (
        "nvcc -shared -Xcompiler -fPIC -I $VIRTUAL_ENV/lib/python*/site-packages k.cu "
        "-l$(echo nv)JitLink -o tiny/libk.so"
    )
    shell_project(project, command, 'requires = ["headers"]', kernel).build()
    assert "runs again with it" in project.log("tiny")
    assert b"Requires-Dist: nvidia-nvjitlink>=13." in project.in_wheel("METADATA")


def test_a_library_outside_the_toolkit_names_its_key(project):
    shell_project(project, "nvcc -c k.cu", kernel="#include <nccl.h>").fail()
    assert 'Add cuda-libraries = ["nccl"]' in project.jobs[0]["detail"]
    assert "Did you mean 'nccl'" in project.configure('cuda-libraries = ["NCCL2"]').fail()


def test_a_cpu_cell_beside_a_cuda_one(project):
    only_with_cuda = """
        if os.environ["FORCE_CUDA"] == "0":
            assert "CUDA_HOME" not in os.environ
            subprocess.check_call(["rm", "-f", "csrc/kernel.cu"])
            open("csrc/answer.c", "w").write("int answer(void) { return 42; }")
    """
    project.package("cuda", only_with_cuda)
    project.configure('matrix = { cuda = ["13.0", "cpu"] }\narchs = ["8.0"]').build()
    assert {entry["version"] for entry in project.manifest} == {"1.0+cu130", "1.0+cpu"}
    assert "--cuda cpu" in project.jobs[1]["repeat"]


def test_the_gcc_key_outranks_cxx_and_must_fit_the_cell(project, tmp_path, monkeypatch):
    real = shutil.which("g++")
    (tmp_path / "bin").mkdir()
    for name in ("g++-99", "gcc-99"):
        program = real if name.startswith("g++") else shutil.which("gcc")
        script = f'[ "$1" = -dumpfullversion ] && exec echo 99.1.0\nexec {program} "$@"'
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("CXX", real)
    project.package("c").configure('gcc = 99\ncompiler = "installed"').build()
    assert project.manifest[0]["compilers"]["c++"] == "99.1.0"
    assert "gcc = 99 can't be used" in project.configure(CUDA_MATRIX + "gcc = 99").fail()


@pytest.mark.parametrize(
    ("name", "requirement"),
    [
        ("cmake-blas", b"nvidia-cublas>=13."),
        pytest.param("jax-scale", b"jax==0.10.*", marks=pytest.mark.exhaustive),
    ],
)
def test_our_examples(project, name, requirement):
    folder = f"examples/{name.replace('-', '_')}"
    shutil.copytree(REPOSITORY / folder, project.root / folder)
    shutil.copy(REPOSITORY / "pyproject.toml", project.root)
    project.build(name)
    assert project.checks_not_passed == ["abi"]
    assert b"Requires-Dist: " + requirement in project.in_wheel("METADATA")
    assert b"libcu" not in project.in_wheel("RECORD")


def test_commands_get_the_cells_own_pip_and_cmake(project):
    check = 'for tool in pip cmake; do [ "$(command -v $tool)" = "$VIRTUAL_ENV/bin/$tool" ]; done'
    build = 'pip wheel --no-build-isolation --no-deps -w "$WHEELKILN_OUTPUT" .'
    project.package("pure").configure(f"build-command = '{check}; {build}'").build()
    project.configure()
    done = project.invoke("shell", "--command", f"set -e; {check}; echo $VIRTUAL_ENV")
    assert done.returncode == 0 and done.stdout.strip() != sys.prefix
