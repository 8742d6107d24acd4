"""Each known cause is found in what the real tool prints."""

import os
import subprocess
import sys

import pytest
from support import write_files

from wheelkiln.steps.known_causes import advice_for, advice_on_missing_kernels

HOST = 'g++ -fsyntax-only -I"$CUDA/include" a.cpp'
SHARED = "nvcc -shared -Xcompiler -fPIC -o a.so"
LOAD = f"{sys.executable} -c 'import ctypes; ctypes.CDLL(\"./a.so\")'"
LERP = "#include <math.h>\ninline float lerp(float a, float b, float t) { return a; }\n"
LERP += "float half() { return lerp(0.f, 1.f, .5f); }"
THRUST = "#include <thrust/detail/config.h>\n"
THRUST += "THRUST_NAMESPACE_BEGIN struct Type {}; THRUST_NAMESPACE_END\nint f(thrust::Type*)"
RUNTIME = "#include <cuda_runtime_api.h>\n"


def failure(name, files, command, advice, *, exhaustive=False):
    marks = [pytest.mark.exhaustive] if exhaustive else []
    return pytest.param(files, command, advice, id=name, marks=marks)


FAILURES = [
    failure("moved headers", {"a.cpp": "#include <cub/version.cuh>"}, HOST, "include/cccl"),
    failure(
        "a removed functor",
        {"a.cu": "#include <cub/thread/thread_operators.cuh>\ncub::Max larger;"},
        "nvcc -ptx a.cu",
        "such as cub::Max",
        exhaustive=True,
    ),
    failure(
        "a removed field",
        {"a.cpp": RUNTIME + "int f(cudaDeviceProp p) { return p.clockRate; }"},
        HOST,
        "cudaDeviceGetAttribute for clockRate",
    ),
    failure(
        "a removed field, under nvcc",
        {"a.cu": "int f(cudaDeviceProp p) { return p.computeMode; }"},
        "nvcc -ptx a.cu",
        "cudaDeviceGetAttribute for computeMode",
        exhaustive=True,
    ),
    failure(
        "new parameters",
        {"a.cpp": "#include <cuda.h>\nint f(CUcontext* c) { return cuCtxCreate(c, 0, 0); }"},
        HOST,
        "parameters of cuCtxCreate",
    ),
    failure(
        "new parameters, under nvcc",
        {"a.cu": "int f(void* p) { return cudaMemPrefetchAsync(p, 1, 0, 0); }"},
        "nvcc -ptx a.cu",
        "parameters of cudaMemPrefetchAsync",
        exhaustive=True,
    ),
    failure(
        "an instruction of a newer GPU",
        {"a.cu": '__global__ void k() { asm("cp.async.commit_group;"); }'},
        "nvcc -cubin -arch=sm_75 a.cu",
        "archs that start later",
    ),
    failure(
        "a function of a newer GPU",
        {"a.cu": "__global__ void k(int* x) { *x = __reduce_add_sync(~0u, *x); }"},
        "nvcc -cubin -arch=sm_75 a.cu",
        "archs that start later",
    ),
    failure("NVTX 2", {"a.cpp": "#include <nvToolsExt.h>"}, HOST, "nvtx3/nvToolsExt.h"),
    failure(
        "a kernel template in another file",
        {"a.cu": "template <class T> __global__ void k();\nvoid f() { k<int><<<1, 1>>>(); }"},
        f"{SHARED} a.cu",
        "-static-global-template-stub=false",
    ),
    failure(
        "no device link",
        {"a.cu": "__global__ void k() {}"},
        f'nvcc -dc -Xcompiler -fPIC a.cu && g++ -shared a.o "$CUDA/lib/libcudart_static.a" '
        f"-o a.so && {LOAD}",
        "has no device link",
    ),
    failure(
        "a call into another file",
        {"a.cu": "__device__ void f();\n__global__ void k() { f(); }"},
        "nvcc -cubin a.cu",
        "needs -rdc=true",
        exhaustive=True,
    ),
    failure("lerp", {"a.cpp": LERP}, f"{HOST} -std=c++20", "has a lerp of its own"),
    failure(
        "lerp, under nvcc",
        {"a.cu": LERP.replace("inline", "inline __host__ __device__")},
        "nvcc -std=c++20 -c a.cu",
        "has a lerp of its own",
        exhaustive=True,
    ),
    failure(
        "a Thrust type under two lists of architectures",
        {"a.cu": THRUST + " { return 0; }", "b.cu": THRUST + "; int main() { return f(0); }"},
        "nvcc -arch=sm_80 -c a.cu && nvcc -arch=sm_90 a.o b.cu",
        "the same cuda and archs",
        exhaustive=True,
    ),
    failure("a long command", {}, '/bin/true "$(seq 50000)"', "response file"),
]


@pytest.fixture
def shell(tmp_path, toolkit):
    def run(command):
        env = os.environ | {"CUDA": toolkit.root, "PATH": f"{toolkit.root}/bin:{os.defpath}"}
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, shell=True, cwd=tmp_path, env=env, **merged)

    return run


@pytest.mark.parametrize(("files", "command", "expected"), FAILURES)
def test_a_tools_output_gets_the_advice_for_its_cause(tmp_path, shell, files, command, expected):
    write_files(tmp_path, files)
    done = shell(command)
    advice = advice_for(done.stdout, building=True)
    assert done.returncode and len(advice) == 1 and expected in advice[0], done.stdout


def test_an_ordinary_error_gets_no_advice(tmp_path, shell):
    write_files(tmp_path, {"a.cpp": "int lerp(int); int f() { return lerp(absent); }"})
    assert advice_for(shell(HOST).stdout, building=True) == []


@pytest.mark.parametrize(
    ("module", "in_a_build", "in_use"),
    [
        ("pkg_resources", 'requires = ["setuptools<82"]', '{ setuptools = "setuptools<82" }'),
        ("yaml", 'requires = ["PyYAML"]', '{ PyYAML = "PyYAML" }'),
        ("torch", "to the matrix", None),
        ("cv2", 'requires = ["PACKAGE"]', None),
    ],
)
def test_a_package_is_named_only_for_a_known_module(shell, module, in_a_build, in_use):
    output = shell(f"{sys.executable} -I -S -c 'import {module}'").stdout
    assert [in_a_build in line for line in advice_for(output, building=True)] == [True]
    assert [in_use in line for line in advice_for(output)] == ([True] if in_use else [])


def test_a_package_that_compiles_at_import(tmp_path, shell):
    write_files(tmp_path, {"cpp_extension.py": "def load(): raise OSError"})
    output = shell(f"{sys.executable} -c 'import cpp_extension; cpp_extension.load()'").stdout
    assert "compiles its kernels when it is imported" in advice_for(output)[0]
    assert advice_for(output, building=True) == []


@pytest.mark.parametrize(
    ("backend", "files", "expected"),
    [
        (
            '"maturin"\n[tool.maturin]\nmanifest-path = "py/Cargo.toml"\nfeatures = ["own"]',
            {"py/Cargo.toml": "[features]\ncuda = []"},
            '{ build-args = "--features own,cuda" }',
        ),
        (
            '"scikit_build_core.build"',
            {"CMakeLists.txt": 'option(USE_CUDA "Use the GPU" OFF)'},
            '{ "cmake.define.USE_CUDA" = "ON" }',
        ),
        ('"maturin"', {}, "a matrix without cuda"),
    ],
)
def test_a_sources_own_switch_for_cuda_is_named(tmp_path, backend, files, expected):
    write_files(tmp_path, {"pyproject.toml": f"[build-system]\nbuild-backend = {backend}", **files})
    assert expected in advice_on_missing_kernels(tmp_path)
