"""Runs workflows in a real runner: act, in a network namespace that has only loopback."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
import stand_in_actions
from indexes import TOKEN
from linked_python import needing_library_path
from passlib.apache import HtpasswdFile
from support import (
    CACHE,
    REPOSITORY,
    SHARED_SECTIONS,
    commit_all,
    from_conda_forge,
    wait_until,
    write_files,
)

from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.hashing import file_digest

LOCK = REPOSITORY / ".github/actions/wheelkiln/requirements.txt"
INDEX_URL = "http://127.0.0.1:8080"
LABELS = ("ubuntu-latest", "ubuntu-24.04-arm", "self-hosted", "gpu")
# The action calls it as `python -I -m venv --clear FOLDER`.
PYTHON_WITH_PINS = """#!/bin/sh -e
[ "$3" = venv ] || exec {python} "$@"
{python} "$@" --without-pip
echo {pins}/lib/python3.12/site-packages > "$5/lib/python3.12/site-packages/pins.pth"
ln -s {pins}/bin/uv {pins}/bin/patchelf "$5/bin"
"""


class Run(NamedTuple):
    results: dict
    """Each job's result, by its id in the workflow. A matrix has one for each entry."""
    output: str


class GitHub:
    """act, a package index and the repositories, all with no way out of this machine."""

    def __init__(self, folder, inside, stack):
        self.folder, self._inside, self._stack, self._runs = folder, inside, stack, 0
        self._act = from_conda_forge("act", folder) / "act"
        self._python = from_conda_forge("runner-python", folder, "python 3.12.*", "pip") / "python"
        self._own_python, libraries = needing_library_path(self._python, folder / "python")
        (folder / "python3.12").symlink_to(self._own_python)
        (folder / "python-libraries").symlink_to(libraries)

        self.env = {"PATH": os.defpath, "HOME": folder / "home", "STAND_IN_GITHUB": folder}
        """The runners' own variables."""
        self.packages = folder / "packages"
        """All that a runner can install from PyPI."""
        self.packages.mkdir()
        self.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self.packages}
        self._pins = self.offer(f"pins-{file_digest(LOCK)[:12]}", "-r", LOCK)
        self._tools = self.offer("tools", "setuptools", "wheel", "pytest", "pip", "ninja")

        # A runner has no network, so it has the toolchains that were fetched on this machine.
        for trust in ("trusted", "proposed"):
            (cache := folder / f"home/.cache/wheelkiln-{trust}").mkdir(parents=True)
            for section in SHARED_SECTIONS:
                (cache / section).symlink_to(CACHE / section)

        stand_in_actions.install(folder / "actions")
        self._stand_ins = {
            f"{action}@{ref}": folder / action
            for file in (REPOSITORY / ".github").rglob("*.yml")
            for action, ref in re.findall(r"uses: (actions/[\w-]+)\S*@(\w+)", file.read_text())
        }
        self.index = folder / "index"
        self.index.mkdir()

    def offer(self, name, *requirements, python=None):
        """Let the runners install packages, which are downloaded once. Return their folder."""

        def download(folder):
            argv = [python or self._python, "-m", "pip", "download", "-q", "-d", folder]
            subprocess.run([*argv, *requirements], check=True)

        folder = Cache().made_once(Cache().packages / f"runner-{name}", download)
        for file in folder.iterdir():
            if not (self.packages / file.name).exists():
                (self.packages / file.name).hardlink_to(file)
        return folder

    def install_pins_ahead(self):
        """Have the action's environment start with its pins, which take most of a job's time."""

        def install(folder):
            argv = [self._python, "-m", "pip", "install", "-q", "--no-index", "--no-deps"]
            wheels = [*self._pins.iterdir(), *self._tools.glob("pip-*")]
            subprocess.run([*argv, "--ignore-installed", "--prefix", folder, *wheels], check=True)

        pins = Cache().made_once(Path(f"{self._pins}-installed"), install)
        paths = {"python": shlex.quote(str(self._own_python)), "pins": shlex.quote(str(pins))}
        (self.folder / "python3.12").unlink()
        write_files(self.folder, {"python3.12": PYTHON_WITH_PINS.format(**paths)})
        (self.folder / "python3.12").chmod(0o755)

    def host(self, name, root):
        (self.folder / "repositories" / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / "repositories" / name).symlink_to(root)

    def host_wheelkiln(self):
        """Put this checkout on the stand-in for GitHub, and return its `--source`."""
        copy = self.folder / "wheelkiln"
        for name in ("src", ".github"):
            shutil.copytree(REPOSITORY / name, copy / name, ignore=shutil.ignore_patterns("*.pyc"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(REPOSITORY / name, copy)
        commit = commit_all(copy)
        self.host("kiln/wheelkiln", copy)
        self._stand_ins[f"kiln/wheelkiln@{commit}"] = copy
        return f"git+https://github.com/kiln/wheelkiln@{commit}"

    def serve(self, argv, port):
        """Start a server on the runners' loopback."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        server = self._stack.enter_context(subprocess.Popen([*self._inside, *argv], **quiet))
        self._stack.callback(server.kill)
        ports = [*self._inside, "ss", "-ltn"]
        wait_until(lambda: f":{port} " in subprocess.check_output(ports, text=True))

    def start_index(self):
        passwords = HtpasswdFile(str(self.folder / "passwords"), new=True)
        passwords.set_password("__token__", TOKEN)
        passwords.save()
        argv = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", "8080"]
        argv += ["-P", passwords.path, "--backend", "simple-dir", "--disable-fallback", self.index]
        self.serve(argv, 8080)

    def run(self, root, event, payload, secrets=(), workflow="wheelkiln.yml", name="team/tiny"):
        self._runs += 1
        shutil.rmtree(self.folder / "artifacts", ignore_errors=True)
        (self.folder / "event.json").write_text(json.dumps(payload))
        argv = [self._act, event, "--json", "--eventpath", self.folder / "event.json"]
        argv += ["--workflows", f".github/workflows/{workflow}", "--concurrent-jobs", "1"]
        argv += ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout"]
        argv += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
        argv += ["--container-daemon-socket", "-"]
        argv += [f"--platform={label}=-self-hosted" for label in LABELS]
        argv += [f"--local-repository={used}={path}" for used, path in self._stand_ins.items()]
        variables = {"GITHUB_REPOSITORY": name, "GITHUB_RUN_ID": self._runs}
        variables["GITHUB_API_URL"] = INDEX_URL
        variables["RUNNER_ENVIRONMENT"] = self.env.get("RUNNER_ENVIRONMENT", "self-hosted")
        argv += [f"--env={key}={value}" for key, value in variables.items()]
        secrets = {"GITHUB_TOKEN": "the-jobs-own-token", **dict(secrets)}
        (self.folder / "secrets.yml").write_text(json.dumps(secrets))
        argv += ["--secret-file", self.folder / "secrets.yml"]
        done = subprocess.run([*self._inside, *argv], cwd=root, env=self.env, capture_output=True)
        results, lines = defaultdict(list), []
        for line in done.stdout.decode().splitlines():
            entry = json.loads(line) if line.startswith("{") else {"msg": line}
            lines.append(f"[{entry.get('jobID')}] {entry['msg'].rstrip()}")
            if entry.get("jobResult") not in (None, "skipped"):
                results[entry["jobID"]].append(entry["jobResult"])
        print(output := "\n".join([*lines, done.stderr.decode()]))
        return Run({job: sorted(own) for job, own in results.items()}, output)

    @property
    def results(self):
        """The folder of the last run's wheels, reports and logs."""
        return self.folder / "artifacts/wheelkiln-1"

    def jobs(self, *kinds):
        """Return the last run's jobs, or those of some kinds."""
        report = json.loads((self.results / ".wheelkiln/report.json").read_text())
        return [job for job in report["jobs"] if not kinds or job["kind"] in kinds]

    def report(self):
        return {job["kind"]: job for job in self.jobs()}


@contextmanager
def offline_github(folder):
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])) or os.geteuid():
        pytest.skip("needs root, util-linux and iproute2, to make a network namespace")
    argv = ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo up; read _"]
    with (
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace,
        ExitStack() as stack,
    ):
        if not namespace.stdout.readline():
            pytest.skip("this machine allows no network namespace")
        inside = [shutil.which("nsenter"), f"--target={namespace.pid}", "--net"]
        links = subprocess.check_output([*inside, "ip", "-o", "link", "show", "up"], text=True)
        assert re.findall(r"(?m)^\d+: (\w+)", links) == ["lo"]
        folder.mkdir()
        yield GitHub(folder, inside, stack)


def push(before, after, branch="main"):
    return {"ref": f"refs/heads/{branch}", "before": before, "after": after}


def pull_request(base, branch, target="team/tiny", origin="team/tiny"):
    request = {"number": 7, "base": {"ref": "main", "sha": base}, "head": {"ref": branch}}
    request["base"]["repo"] = {"full_name": target}
    request["head"]["repo"] = {"full_name": origin}
    return {"pull_request": request}
