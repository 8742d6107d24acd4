"""What the checks read from device code, and where they say that a wheel runs."""

import random
import subprocess

import pytest
from sample_wheels import library, sample

from wheelkiln.accelerators.cuda.cubins import function_name, kernels_in
from wheelkiln.steps.checks.base import Subject
from wheelkiln.steps.checks.device import runs_on
from wheelkiln.wheels.runs_on import describe
from wheelkiln.wheels.wheelfile import open_wheel

CUDA = {"cuda": "13.0"}
FILL = "__global__ void fill(float* x) { x[0] = 1; }"
GUARDED = """
    #if __CUDA_ARCH__ >= 900
        x[0] = 1;
    #endif
"""


def compiled(toolkit, code, *targets):
    flags = [f"-gencode=arch=compute_{t.partition('_')[2]},code={t}" for t in targets]
    return library(code, "-Xcompiler=-fPIC", *flags, compiler=(toolkit.nvcc,))


def test_a_kernel_that_is_empty_on_every_architecture(steps, tmp_path, toolkit):
    code = f"""
        __global__ void plain(float* x) {{ {GUARDED} }}
        namespace ours {{ template <int N> __global__ void generic(float* x) {{ {GUARDED} }} }}
        void launch() {{ ours::generic<1><<<1, 1>>>(0); }}
    """

    def wheel(*targets):
        return sample(tmp_path, {"tiny/libk.so": compiled(toolkit, code, *targets)})

    problem = steps.failure(wheel("sm_80", "compute_80"), "kernels", cell=CUDA)
    assert "the kernel ours::generic, plain is empty on every architecture (sm_80)" in problem
    for other in ("sm_90", "compute_90"):
        found = steps.check(wheel("sm_80", other), "kernels", cell=CUDA)
        assert found["kernels"].status == "passed"


def test_kernels_that_are_empty_on_purpose_or_fail_aloud_pass(steps, tmp_path, toolkit):
    code = f"""
        __global__ void warm_up() {{}}
        __global__ void gemm_sm75(float* x) {{}}
        __global__ void refuses(float* x) {{ __trap(); }}
        template <int N> __global__ void some(float* x) {{ if (N) x[0] = N; }}
        namespace cutlass {{ template <class Op> __global__ void run(float* x) {{ {GUARDED} }} }}
        void launch() {{
            some<0><<<1, 1>>>(0), some<1><<<1, 1>>>(0), cutlass::run<int><<<1, 1>>>(0);
        }}
    """
    wheel = sample(tmp_path, {"tiny/libk.so": compiled(toolkit, code, "sm_80")})
    assert steps.check(wheel, "kernels", cell=CUDA)["kernels"].status == "passed"


def test_the_kernels_of_a_cubin_are_those_that_cuobjdump_lists(tmp_path, toolkit):
    rng = random.Random(0)
    is_empty = {f"k{index}": rng.random() < 0.5 for index in range(12)}
    code = "__noinline__ __device__ float half(float x) { return x / 2; }\n"
    for name, empty in is_empty.items():
        body = "" if empty else "*x = half(*x);"
        code += f'extern "C" __global__ void {name}(float* x) {{ {body} }}\n'
    cubin = library(code, "--cubin", "-arch=sm_120", compiler=(toolkit.nvcc,))
    (tmp_path / "k.cubin").write_bytes(cubin)
    listed = subprocess.check_output(
        [f"{toolkit.root}/bin/cuobjdump", "-ltext", "k.cubin"], cwd=tmp_path
    )

    found = list(kernels_in(cubin))
    assert {kernel.symbol: kernel.is_empty for kernel in found} == is_empty
    assert len(found) == len(listed.splitlines()) and {kernel.cuda for kernel in found} == {130}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("fill", "fill"),
        ("_Z4fill5Param", "fill"),
        ("_ZN3cub6detail11EmptyKernelIvEEvv", "cub::detail::EmptyKernel"),
        ("_ZN12_GLOBAL__N_14fillEPf", "fill"),
        ("_ZN4oursL4fillEPf", "ours::fill"),
    ],
)
def test_a_kernels_name(symbol, name):
    assert function_name(symbol) == name


def test_a_library_may_start_at_a_later_gpu_but_have_no_gap(steps, tmp_path, toolkit):
    files = {
        "tiny/liball.so": compiled(toolkit, FILL, "sm_80", "sm_90"),
        "tiny/libhopper.so": compiled(toolkit, FILL, "sm_90"),
    }
    found = steps.check(sample(tmp_path, files), "archs", cell=CUDA, archs=["8.0", "9.0"])
    assert found["archs"].status == "passed"

    wheel = sample(tmp_path, files)
    problem = steps.failure(wheel, "archs", cell=CUDA, archs=["7.5", "9.0"])
    assert "the wheel has no code for sm_75; it has sm_80, sm_90" in problem
    problem = steps.failure(wheel, "archs", cell=CUDA, archs=["8.0", "8.9", "9.0"])
    assert "liball.so has no code for sm_89" in problem


@pytest.mark.parametrize(
    ("libraries", "expected"),
    [
        (["sm_90"], "driver 580+, GPUs: H100, H200"),
        (
            ["sm_90 compute_90"],
            "driver 580+, GPUs: H100, H200; through PTX, with driver 580+: B200, B300, RTX 50",
        ),
        (
            ["sm_80 sm_90", "sm_90"],
            "driver 580+, GPUs: A100, A10, RTX 30, L4, L40, RTX 40, H100, H200; "
            "not every kernel on: A100, A10, RTX 30, L4, L40, RTX 40",
        ),
        (["sm_100a"], "driver 580+, GPUs: B200"),
    ],
)
def test_where_a_wheel_runs(steps, tmp_path, toolkit, libraries, expected):
    files = {
        f"tiny/lib{index}.so": compiled(toolkit, FILL, *targets.split())
        for index, targets in enumerate(libraries)
    }
    wheel = sample(tmp_path, files, tags="py3-none-manylinux_2_28_x86_64.manylinux_2_24_x86_64")
    target, toolchain, options = steps.set_up(CUDA)
    target = target._replace(cell=target.cell._replace(platform="x86_64"))
    unpacked = open_wheel(wheel, toolchain.runtime.work / "contents")
    found = runs_on(Subject(unpacked, target, toolchain, options))
    assert describe(found) == f"glibc 2.24+, {expected}"


def test_a_device_link_of_many_files_is_read(steps, tmp_path, toolkit):
    flags = ["-Xcompiler=-fPIC", "-rdc=true", "-arch=sm_80"]
    objects = [tmp_path / f"{letter * 150}.o" for letter in "ab"]
    for file, code in zip(objects, (FILL, FILL.replace("fill", "other")), strict=True):
        (tmp_path / "k.cu").write_text(code)
        subprocess.run([toolkit.nvcc, *flags, "-c", tmp_path / "k.cu", "-o", file], check=True)
    linked = library("", *objects, compiler=(toolkit.nvcc, *flags))

    wheel = sample(tmp_path, {"tiny/libk.so": linked})
    found = steps.check(wheel, "archs", "kernels", cell=CUDA, archs=["8.0"])
    assert {finding.status for finding in found.values()} == {"passed"}, found
