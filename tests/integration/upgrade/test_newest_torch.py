"""The newest torch on PyPI, with a wheelkiln that has the first release's version data."""

import shutil
import tomllib

import pytest
import tomlkit
from packaging.version import Version
from support import REPOSITORY, Project

pytestmark = [pytest.mark.exhaustive, pytest.mark.torch]

TABLE = """
[tool.wheelkiln]
runtime = "host"
matrix = { torch = ["2.14.1"], cuda = ["13.0"] }

[tool.wheelkiln.wheels.fused-ops]
archs = ["8.0"]
test-command = "pytest tests"
test-requires = ["pytest"]
"""


def test_fused_ops_builds_for_the_newest_torch_with_no_other_edit(tmp_path, server, monkeypatch):
    old = shutil.copytree(REPOSITORY / "src/wheelkiln", tmp_path / "old/wheelkiln")
    data = tomllib.loads((REPOSITORY / "tests/golden/data/compat.toml").read_text())
    for axis, folder in (("torch", "frameworks"), ("cuda", "accelerators")):
        (old / folder / axis / "compat.toml").write_text(tomlkit.dumps(data[axis]))
    monkeypatch.setenv("PYTHONPATH", str(old.parent))
    # An empty mirror, so that PyPI alone decides.
    monkeypatch.setenv("WHEELKILN_TORCH_INDEX", server.url)
    project = Project(shutil.copytree(REPOSITORY / "examples/fused_ops", tmp_path / "fused_ops"))
    file = project.root / "pyproject.toml"
    file.write_text(file.read_text() + TABLE)

    print(report := project.invoke("upgrade").stdout, file.read_text())
    assert "torch 2.15." in report and "torch 2.16." in report
    table = tomllib.loads(file.read_text())["tool"]["wheelkiln"]
    assert table["compat"]["torch"]["2.16"]["released"]
    newest = max(table["matrix"]["torch"], key=Version)
    monkeypatch.delenv("WHEELKILN_TORCH_INDEX")
    cuda = table["matrix"]["cuda"][-1]
    print(project.build("--torch", newest, "--cuda", cuda))
    [entry] = project.manifest
    assert entry["torch"] == newest and project.checks_not_passed == ["abi"]
