import shutil

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.torch

MATRIX = 'matrix = { torch = ["2.14.1"], cuda = ["13.0"] }\narchs = ["8.0"]\n'
SOURCE = 'source = "examples/fused_ops"\n'
EXT = f"""
[tool.wheelkiln.ext]
{SOURCE}cell = {{ torch = "2.14.1", cuda = "13.0" }}
archs = ["8.0"]
[tool.wheelkiln.examples]
timeout = "5m"
"""
# Each torchrun holds its port until the other has one too.
SAME_PORT = """
    torchrun --master-port 29500 --no-python \\
        bash -c 'touch up; until [ -e ../a/up -a -e ../b/up ]; do sleep 0.1; done'
"""
OLD_ABI_SETUP = """
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    extension = CUDAExtension("tiny._C", ["csrc/check.cpp", "csrc/kernel.cu"])
    setup(name="tiny", version="1", packages=["tiny"], ext_modules=[extension],
          cmdclass={"build_ext": BuildExtension})
"""


def test_fused_ops_builds_and_its_examples_pass_on_the_cpu(project):
    leftovers = shutil.ignore_patterns("*.so", "*.egg-info", "ports")
    shutil.copytree(REPOSITORY / "examples", project.root / "examples", ignore=leftovers)
    test = 'test-command = "pytest tests"\ntest-requires = ["pytest"]'
    output = project.configure(f"{SOURCE}{MATRIX}{test}\n{EXT}").build()
    [entry] = project.manifest
    assert entry["file"].startswith("fused_ops-0.1.0+cu130torch2.14-") and entry["cxx11_abi"]
    assert set(entry["checks"].values()) == {"passed"} and "/3 files" in output
    assert project.in_wheel("METADATA").count(b"Requires-Dist: torch") == 1
    assert b"Requires-Dist: torch==2.14.*" in project.in_wheel("METADATA")
    assert project.in_wheel("RECORD").count(b".so") == 1

    project.examples({"port/a": SAME_PORT, "port/b": SAME_PORT}).nox("examples", "--all")
    assert len(project.jobs) == 6 and set(project.statuses.values()) == {"passed"}
    assert project.results["ext"]["compiles"]["nvcc"] == {"hit": 2, "miss": 0}


def test_a_wheel_that_needs_the_other_abis_symbols_fails(project):
    check = '#include <c10/util/Exception.h>\nvoid f(int x) { TORCH_CHECK(x, "x is ", x); }'
    project.package("cuda").write({"setup.py": OLD_ABI_SETUP, "csrc/check.cpp": check})
    output = project.configure(MATRIX + 'cxx-flags = ["-D_GLIBCXX_USE_CXX11_ABI=0"]').fail()
    assert "the other C++ ABI" in output and "torchCheckFail" in output and project.wheels == []
