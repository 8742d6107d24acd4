"""A wheel is the same program with the launcher as with the plain compilers."""

import re
import shutil
import subprocess
import zipfile

import pytest
from support import CUDA_MATRIX, KERNEL_CU, REPOSITORY

THRUST_KERNEL = """
#include <thrust/detail/config.h>
THRUST_NAMESPACE_BEGIN struct Type { int value; }; THRUST_NAMESPACE_END
__global__ void store(thrust::Type type, int* x) { *x = type.value; }
"""
# RECORD has the binaries' hashes.
NOT_COMPARED = ("/", "/RECORD")
# nvcc's id for a file is in the names of its private symbols, after their length.
PRIVATE_NAME = re.compile(r"(\d\d)(?=_(?:GLOBAL__N_|INTERNAL)_[0-9a-f]{8}_)")


def printed(*argv):
    text = subprocess.run(argv, capture_output=True, text=True).stdout
    while found := PRIVATE_NAME.search(text):
        text = text[: found.start()] + "ID" + text[found.end() + int(found[1]) :]
    return text


def describe_binary(file, toolkit):
    cuobjdump = f"{toolkit.root}/bin/cuobjdump"
    cubins = printed(cuobjdump, "--dump-elf", file)
    listed = printed(cuobjdump, "--list-elf", "--list-ptx", file)
    return {
        "symbols": sorted(line[17:] for line in printed("nm", "-D", file).splitlines()),
        "links": re.findall(r"\((?:NEEDED|SYMBOLIC|FLAGS\w*)\).*", printed("readelf", "-d", file)),
        "targets": sorted(re.findall(r"sm_\w+\.\w+$", listed, re.M)),
        "kernels": sorted(re.findall(r"(?m)^(\.text\..*)((?:\n(?:0x|\w+=).*)+)", cubins)),
    }


def describe_wheel(wheel, folder, toolkit):
    """Return each file's bytes or, for a binary, its interface and its device code."""
    files = {}
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            if archive.read(name).startswith(b"\x7fELF"):
                files[name] = describe_binary(archive.extract(name, folder), toolkit)
            elif not name.endswith(NOT_COMPARED):
                files[name] = archive.read(name)
    return files


def compare(project, table, toolkit):
    # Only the builds matter here.
    table += 'skip-checks = ["twine", "install", "symbols", "import"]\n'
    wheels = []
    for launcher in ("true", "false"):
        project.configure(f"{table}launcher = {launcher}").build()
        wheels.append(describe_wheel(project.wheels[0], project.root.parent / launcher, toolkit))
        project.forget_wheels()

    ours, plain = wheels
    assert ours == plain
    assert any(file["kernels"] for file in plain.values() if isinstance(file, dict))


def test_a_small_extension(project, toolkit):
    project.package("cuda", 'FLAGS = ["-gencode=arch=compute_80,code=sm_80"]')
    project.write({"csrc/kernel.cu": KERNEL_CU + THRUST_KERNEL})
    compare(project, CUDA_MATRIX, toolkit)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "axis"),
    [
        ("cmake_blas", ""),
        ("jax_scale", 'jax = ["0.10.2"], '),
        pytest.param("fused_ops", 'torch = ["2.14.1"], ', marks=pytest.mark.torch),
        pytest.param("stable_scale", 'torch = ["2.14.1"], ', marks=pytest.mark.torch),
    ],
)
def test_our_examples(project, toolkit, name, axis):
    shutil.copytree(REPOSITORY / "examples" / name, project.root / name)
    # CMake adds PTX to each of CUDAARCHS, so only with PTX do both builds ask for the same.
    table = f'source = "{name}"\nmatrix = {{ {axis}cuda = ["13.0"] }}\narchs = ["8.0+PTX"]\n'
    # Light headers change which inline functions are exported. --verify-cache compares their code.
    compare(project, table + "light-headers = false\n", toolkit)
