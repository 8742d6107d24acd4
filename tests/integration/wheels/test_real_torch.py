import os
import sys
from pathlib import Path

import pytest
from support import REPOSITORY, Project, git

pytestmark = pytest.mark.torch

MATRIX = 'matrix = { torch = ["2.14.1"], cuda = ["13.0"] }\narchs = ["8.0"]\n'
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


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Return a clone of this working tree, with its uncommitted edits and no ignored file."""
    origin, root = tmp_path / "origin.git", tmp_path / "my clone"
    git(tmp_path, "init", "-q", "--bare", "-b", "main", origin)
    snapshot = [f"--git-dir={origin}", f"--work-tree={REPOSITORY}"]
    git(REPOSITORY, *snapshot, "add", "-A")
    git(REPOSITORY, *snapshot, "commit", "-q", "-m", "working tree")
    git(tmp_path, "clone", "-q", origin, root)
    project = Project(root)
    # Project() has just replaced the repository's own noxfile.py.
    git(root, "checkout", "--", ".")
    # As in an active environment. Otherwise each port's script installs its own wheelkiln.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return project


def test_a_clone_builds_fused_ops_and_passes_every_example_on_the_cpu(clone):
    """One test does both, with one architecture, so that torch is installed once."""
    output = clone.build("--archs", "8.0")
    [entry] = clone.manifest
    assert entry["file"].startswith("fused_ops-0.1.0+cu130torch2.14-") and entry["cxx11_abi"]
    assert clone.checks_not_passed == ["abi"] and "/3 files" in output
    assert entry["light_header_files"]
    assert clone.in_wheel("METADATA").count(b"Requires-Dist: torch") == 1
    assert b"Requires-Dist: torch==2.14.*" in clone.in_wheel("METADATA")
    assert clone.in_wheel("RECORD").count(b".so") == 1

    clone.nox("examples", "--all", "--archs", "8.0")
    scripts = (clone.root / "examples").rglob("test_ci.sh")
    names = [str(script.parent.relative_to(clone.root / "examples")) for script in scripts]
    assert "fused_ops" in names and clone.statuses == dict.fromkeys(["ext", *names], "passed")
    # It has this machine's compiler, and so shares only ptxas's results with the wheel.
    assert clone.results["ext"]["compiles"]["ptxas"] == {"hit": 2, "miss": 0}

    clone.examples({"port/a": SAME_PORT, "port/b": SAME_PORT})
    clone.nox("examples", "port/a", "port/b", "--archs", "8.0", "--deadline", "5m")
    assert clone.statuses["port/a"] == clone.statuses["port/b"] == "passed"


def test_a_wheel_that_needs_the_other_abis_symbols_fails(project):
    check = '#include <c10/util/Exception.h>\nvoid f(int x) { TORCH_CHECK(x, "x is ", x); }'
    project.package("cuda").write({"setup.py": OLD_ABI_SETUP, "csrc/check.cpp": check})
    output = project.configure(MATRIX + 'cxx-flags = ["-D_GLIBCXX_USE_CXX11_ABI=0"]').fail()
    assert "the other C++ ABI" in output and "torchCheckFail" in output and project.wheels == []
