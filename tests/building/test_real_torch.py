import shutil

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.torch

MATRIX = 'matrix = { torch = ["2.14.1"], cuda = ["13.0"] }\narchs = ["8.0"]\n'
OLD_ABI_SETUP = """
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    extension = CUDAExtension("tiny._C", ["csrc/check.cpp", "csrc/kernel.cu"])
    setup(name="tiny", version="1", packages=["tiny"], ext_modules=[extension],
          cmdclass={"build_ext": BuildExtension})
"""


def test_fused_ops_builds_and_computes_the_right_values_on_the_cpu(project):
    shutil.copytree(REPOSITORY / "examples/fused_ops", project.root / "ops")
    test = 'test-command = "bash test_ci.sh"\ntest-requires = ["pytest"]'
    output = project.configure(f'source = "ops"\n{MATRIX}{test}').build()
    [entry] = project.manifest
    assert entry["file"].startswith("fused_ops-0.1.0+cu130torch2.14-") and entry["cxx11_abi"]
    assert set(entry["checks"].values()) == {"passed"} and "/3 files" in output
    assert project.in_wheel("METADATA").count(b"Requires-Dist: torch") == 1
    assert b"Requires-Dist: torch==2.14.*" in project.in_wheel("METADATA")
    assert project.in_wheel("RECORD").count(b".so") == 1


def test_a_wheel_that_needs_the_other_abis_symbols_fails(project):
    check = '#include <c10/util/Exception.h>\nvoid f(int x) { TORCH_CHECK(x, "x is ", x); }'
    project.package("cuda").write({"setup.py": OLD_ABI_SETUP, "csrc/check.cpp": check})
    output = project.configure(MATRIX + 'cxx-flags = ["-D_GLIBCXX_USE_CXX11_ABI=0"]').fail()
    assert "the other C++ ABI" in output and "torchCheckFail" in output and project.wheels == []
