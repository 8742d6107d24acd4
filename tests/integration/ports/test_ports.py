import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPOSITORY

from wheelkiln.cli.init.workflows import FILES, github_files
from wheelkiln.config.project import load_project

PORTS = sorted(script.parent for script in REPOSITORY.glob("examples/ports/*/test_ci.sh"))
SOURCE = "git+https://github.com/OWNER/wheelkiln@" + "0" * 40


@pytest.mark.parametrize("port", PORTS, ids=lambda port: port.name)
def test_a_ports_plan_and_workflow(port, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(["bash", "test_ci.sh"], cwd=port, check=True)
    content = github_files("github", load_project(port).config, SOURCE)[FILES["github"]]
    assert (port / FILES["github"]).read_bytes() == content
    assert len(content) <= 2500 and max(map(len, content.splitlines())) <= 120
