"""The generated workflow in a real runner: act, in a network namespace that has only loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from typing import NamedTuple

import pytest
import stand_in_actions
from indexes import TOKEN, digests
from passlib.apache import HtpasswdFile
from support import REPOSITORY, commit_all, from_conda_forge, git, wait_until

from wheelkiln.system.cache_dir import Cache

pytestmark = [pytest.mark.second_tier, pytest.mark.exhaustive]

LOCK = REPOSITORY / ".github/actions/wheelkiln/requirements.txt"
SECRET = 'a "quoted" secret\nof two lines $HOME'
TABLES = """
[tool.wheelkiln.tests]
command = "python -c 'from tiny import _C; assert _C.answer() == 42'"
[tool.wheelkiln.examples]
pass-env = ["DATA_TOKEN"]
gpus = 0
[tool.wheelkiln.ci]
runners.gpu = "gpu"
pages-branch = "gh-pages"
repository = "team/tiny"
[tool.wheelkiln.publish]
version-file = "setup.py"
repository-url = "http://127.0.0.1:8080"
"""
# The job that holds the token must not run the package's own code.
NO_TOKEN = "assert os.environ.get('GITHUB_JOB') != 'release'"


class Run(NamedTuple):
    results: dict
    """Each job's result, by its id in the workflow. A matrix has one for each entry."""
    output: str


class GitHub:
    """act, a package index and the repositories, all with no way out of this machine."""

    def __init__(self, folder, inside):
        self.folder, self._inside, self._runs = folder, inside, 0
        self._act = from_conda_forge("act", folder) / "act"
        python = from_conda_forge("runner-python", folder, "python 3.12.*", "pip") / "python"
        (folder / "python3.12").symlink_to(python)
        self._packages = Cache().root / "runner-packages"
        download = [python, "-m", "pip", "download", "-q", "-d", self._packages]
        subprocess.run([*download, "-r", LOCK], check=True)
        subprocess.run([*download, "setuptools", "wheel", "pytest", "pip"], check=True)
        stand_in_actions.install(folder / "actions")
        self._stand_ins = {
            f"{action}@{ref}": folder / action
            for file in (REPOSITORY / ".github").rglob("*.yml")
            for action, ref in re.findall(r"uses: (actions/[\w-]+)\S*@(\w+)", file.read_text())
        }
        self.index = folder / "index"
        self.index.mkdir()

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

    def start_index(self):
        passwords = HtpasswdFile(str(self.folder / "passwords"), new=True)
        passwords.set_password("__token__", TOKEN)
        passwords.save()
        argv = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", "8080"]
        argv += ["-P", passwords.path, "--backend", "simple-dir", "--disable-fallback", self.index]
        return subprocess.Popen([*self._inside, *argv], stderr=subprocess.DEVNULL)

    def run(self, root, event, payload, secrets=(), workflow="wheelkiln.yml", name="team/tiny"):
        self._runs += 1
        shutil.rmtree(self.folder / "artifacts", ignore_errors=True)
        (self.folder / "event.json").write_text(json.dumps(payload))
        argv = [self._act, event, "--json", "--eventpath", self.folder / "event.json"]
        argv += ["--workflows", f".github/workflows/{workflow}", "--concurrent-jobs", "1"]
        argv += ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout"]
        argv += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
        argv += ["--container-daemon-socket", "-"]
        argv += [f"--platform={label}=-self-hosted" for label in ("ubuntu-latest", "gpu")]
        argv += [f"--local-repository={used}={path}" for used, path in self._stand_ins.items()]
        variables = {"GITHUB_REPOSITORY": name, "GITHUB_RUN_ID": self._runs}
        variables["GITHUB_API_URL"] = "http://127.0.0.1:8080"
        argv += [f"--env={key}={value}" for key, value in variables.items()]
        secrets = {"GITHUB_TOKEN": "the-jobs-own-token", **dict(secrets)}
        (self.folder / "secrets.yml").write_text(json.dumps(secrets))
        argv += ["--secret-file", self.folder / "secrets.yml"]
        env = {"PATH": os.defpath, "HOME": self.folder, "STAND_IN_GITHUB": self.folder}
        env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self._packages}
        done = subprocess.run([*self._inside, *argv], cwd=root, env=env, capture_output=True)
        results, lines = defaultdict(list), []
        for line in done.stdout.decode().splitlines():
            entry = json.loads(line) if line.startswith("{") else {"msg": line}
            lines.append(f"[{entry.get('jobID')}] {entry['msg'].rstrip()}")
            if entry.get("jobResult") not in (None, "skipped"):
                results[entry["jobID"]].append(entry["jobResult"])
        print(output := "\n".join([*lines, done.stderr.decode()]))
        return Run({job: sorted(own) for job, own in results.items()}, output)

    def report(self):
        report = self.folder / "artifacts/wheelkiln-1/.wheelkiln/report.json"
        return {job["kind"]: job for job in json.loads(report.read_text())["jobs"]}


@pytest.fixture
def github(tmp_path, project):
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])) or os.geteuid():
        pytest.skip("needs root, util-linux and iproute2, to make a network namespace")
    argv = ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo up; read _"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as namespace:
        if not namespace.stdout.readline():
            pytest.skip("this machine allows no network namespace")
        inside = [shutil.which("nsenter"), f"--target={namespace.pid}", "--net"]
        links = subprocess.check_output([*inside, "ip", "-o", "link", "show", "up"], text=True)
        assert re.findall(r"(?m)^\d+: (\w+)", links) == ["lo"]
        (tmp_path / "github").mkdir()
        github = GitHub(tmp_path / "github", inside)
        github.host("team/tiny", project.root)
        with github.start_index() as index:
            try:
                ports = [*inside, "ss", "-ltn"]
                wait_until(lambda: b":8080" in subprocess.check_output(ports))
                yield github
            finally:
                index.kill()


def set_up(project, *options, kind="c", tables=TABLES):
    # Nothing here stands in for GitHub's API, which builds Pages.
    project.package(kind, NO_TOKEN).configure(tables, top='accept = ["unbuilt-pages"]')
    project.examples({"demo": "true"})
    assert project.invoke("init", *options).returncode == 0
    ignored = (project.root / ".gitignore").read_text() + "__pycache__\n*.whl\n"
    return commit_all(project.write({".gitignore": ignored}).root)


def raise_version(project, example):
    setup = (project.root / "setup.py").read_text().replace('"1.0"', '"1.1"')
    return commit_all(project.write({"setup.py": setup}).examples({"demo": example}).root)


def push(before, after):
    return {"ref": "refs/heads/main", "before": before, "after": after}


def test_a_forks_pull_request_builds_with_no_variable_and_no_secret(github, project):
    base = set_up(project)
    git(project.root, "checkout", "-qb", "bump")
    raise_version(project, 'test -z "$DATA_TOKEN$GH_TOKEN$WHEELKILN_JOB_TOKEN"')
    request = {"number": 7, "base": {"ref": "main", "sha": base}, "head": {"ref": "bump"}}
    request["base"]["repo"] = {"full_name": "team/tiny"}
    request["head"]["repo"] = {"full_name": "someone/tiny"}
    run = github.run(project.root, "pull_request", {"pull_request": request})
    assert run.results == {"plan": ["success"], "first": ["success"] * 2, "report": ["success"]}
    statuses = {kind: job["status"] for kind, job in github.report().items()}
    assert statuses == dict.fromkeys(["wheel", "test", "example"], "passed")
    assert [path.name.split("-")[1] for path in github.folder.glob("caches/*")] == ["proposed"]
    assert list(github.index.iterdir()) == []


def test_a_failing_example_stops_the_release_and_its_fix_publishes(github, project):
    before = set_up(project, "--source", github.host_wheelkiln())
    assert [path.name for path in project.root.glob(".github/*/*")] == ["wheelkiln.yml"]
    secrets = {"PYPI_TOKEN": TOKEN, "DATA_TOKEN": SECRET}

    after = raise_version(project, "exit 3")
    run = github.run(project.root, "push", push(before, after), secrets)
    assert "release" not in run.results and run.results["report"] == ["failure"]
    report = github.report()
    assert (report["example"]["status"], report["publish"]["status"]) == ("failed", "blocked")
    assert report["test"]["status"] == "passed" and list(github.index.iterdir()) == []

    seen = github.folder / "seen"
    example = f'echo "$DATA_TOKEN"; printf %s "$DATA_TOKEN$TWINE_PASSWORD" > "{seen}"'
    run = github.run(project.root, "push", push(before, raise_version(project, example)), secrets)
    once = {job: ["success"] for job in ("plan", "second", "report", "release")}
    assert run.results == once | {"first": ["success"] * 2}
    assert re.search(r"\[first\] .*tiny-1\.1-cp312", run.output)
    assert re.search(r"\[second\] .*tests.*passed", run.output)
    assert github.report()["wheel"]["compiles"]["c++"] == {"hit": 2, "miss": 0}
    sent = digests(github.index.iterdir())
    assert sent == digests(github.folder.glob("artifacts/wheelkiln-release-1/releases/*/tiny-*"))
    assert sorted(name.rpartition(".")[2] for name in sent) == ["gz", "whl"]
    listed = json.loads(git(project.root, "show", "gh-pages:whl/wheels.json"))["wheels"]
    assert [sent[wheel["file"]] for wheel in listed] == [listed[0]["sha256"]]

    assert seen.read_text() == SECRET
    kept = [path.read_bytes() for path in github.folder.glob("artifacts/**/*") if path.is_file()]
    for secret in (TOKEN, *SECRET.splitlines()):
        assert secret not in run.output and not any(secret.encode() in data for data in kept)


def test_another_workflow_calls_for_a_nightly_whose_badges_reach_pages(github, project):
    outer = {"uses": "./.github/workflows/wheelkiln.yml", "with": {"run": "nightly"}}
    project.write({".github/workflows/outer.yml": json.dumps({"on": "push", "jobs": {"a": outer}})})
    tables = TABLES[TABLES.index("[tool.wheelkiln.examples]") :]
    head = set_up(project, kind="pure", tables=tables.replace("runners.gpu", "callable = true\n#"))
    elsewhere = github.run(project.root, "push", push(head, head), name="someone/tiny")
    assert elsewhere.results == {}
    run = github.run(project.root, "push", push(head, head), workflow="outer.yml")
    assert run.results["release"] == ["success"] and list(github.index.iterdir()) == []
    badge = json.loads(git(project.root, "show", "gh-pages:badges/nightly.json"))
    # The example's script is only `true`, so it is skipped.
    assert (badge["schemaVersion"], badge["message"]) == (1, "1/2 passed")


def test_one_runner_publishes_a_tag(github, project):
    set_up(project, "--ci", "github-one-runner", kind="pure", tables=TABLES.split("\n", 3)[3])
    run = github.run(project.root, "push", {"ref": "refs/tags/v1.0"}, {"PYPI_TOKEN": TOKEN})
    assert run.results == {"ci": ["success"]} and len(list(github.index.iterdir())) == 2
