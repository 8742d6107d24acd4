"""Runs one step of the GitHub action, as its `Run wheelkiln` step does."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple


class StepResult(NamedTuple):
    text: str
    outputs: dict


def run_step(root, step, status=0, **inputs):
    """Each of `inputs` becomes a variable: `job_token` is `WHEELKILN_JOB_TOKEN`."""
    env = {f"WHEELKILN_{name.upper()}": value for name, value in inputs.items()}
    with tempfile.NamedTemporaryFile() as outputs:
        done = subprocess.run(
            [sys.executable, "-I", "-m", "wheelkiln.cli.action", step],
            cwd=root,
            env=os.environ | env | {"GITHUB_ACTIONS": "true", "GITHUB_OUTPUT": outputs.name},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        lines = Path(outputs.name).read_text().splitlines()
    assert done.returncode == status and "a bug in" not in done.stdout, done.stdout
    return StepResult(done.stdout, dict(line.split("=", 1) for line in lines))
