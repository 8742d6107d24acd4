import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPOSITORY

from wheelkiln.cli.init.workflows import workflow
from wheelkiln.config.project import load_project

PORTS = sorted(script.parent for script in REPOSITORY.glob("examples/ports/*/test_ci.sh"))


@pytest.mark.parametrize("port", PORTS, ids=lambda port: port.name)
def test_a_ports_plan_and_workflow(port, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run(["bash", "test_ci.sh"], cwd=port, check=True)
    written = (port / ".github/workflows/wheelkiln.yml").read_text()
    assert written == workflow("github", load_project(port).config, "", "ci")
