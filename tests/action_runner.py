"""Runs the GitHub action's steps, as its `Run wheelkiln` step does."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import pytest
from support import CACHE, SHARED_SECTIONS, git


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


class Runner(NamedTuple):
    """One entry of a stage, after its run."""

    stage: int
    entry: dict
    root: Path


class Workflow:
    """A run's steps after its plan. Each has a clone and a cache, and gets only artifacts."""

    def __init__(self, origin, folder):
        self._origin, self._folder = origin, folder
        folder.mkdir()
        self.outputs = run_step(origin, "plan").outputs
        self.runners = []

    def run_stages(self, lost=lambda entry: False):
        """Run each entry but those that are `lost`, whose runners never answer."""
        for stage, matrix in enumerate(json.loads(self.outputs["stages"])):
            for entry in matrix["include"] if matrix else ():
                if not lost(entry):
                    taken = entry["takes"].strip("{}").split(",")
                    root = self._clone(entry["id"], taken)
                    self._step(root, "run", entry=json.dumps(entry))
                    self.runners.append(Runner(stage, entry, root))
        return self

    def report(self, status=0):
        """Run the report step, and return its clone and its result."""
        root = self._clone("report", ["result-*"])
        return root, self._step(root, "report", status)

    def release(self, token):
        """Run the report step, and then the release step. Return the clone of the release."""
        report, result = self.report()
        assert result.outputs == {"release": "true"}
        root = self._clone("release", ["result-*"])
        shutil.copytree(report / ".wheelkiln/sdists", root / ".wheelkiln/sdists")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TWINE_PASSWORD", token)
            self._step(root, "release")
        return root

    def _clone(self, name, patterns):
        git(self._folder, "clone", "-q", self._origin, root := self._folder / name)
        git(root, "checkout", "-q", "--detach")
        for runner in self.runners:
            if any(fnmatch(runner.entry["id"], pattern) for pattern in patterns):
                outgoing = runner.root / ".wheelkiln/outgoing"
                shutil.copytree(outgoing, root / ".wheelkiln/incoming", dirs_exist_ok=True)
        return root

    def _step(self, root, step, status=0, **inputs):
        cache = root.with_name(f"{root.name}-cache")
        cache.mkdir()
        for section in SHARED_SECTIONS:
            (cache / section).symlink_to(CACHE / section)
        ticket = self.outputs["ticket"]
        return run_step(root, step, status, ticket=ticket, cache=str(cache), **inputs)
