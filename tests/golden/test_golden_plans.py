"""`invoke plan` gives the same jobs, ids, reasons and GitHub outputs."""

import json
import shlex
from contextlib import chdir, redirect_stderr, redirect_stdout
from datetime import UTC, datetime, timedelta
from functools import partial
from io import StringIO
from itertools import groupby

import pytest
from golden import DATA, new_project
from invoke import Collection, Program
from support import commit_all, git, github_event, write_files

from wheelkiln import tasks

# What planning reads of each port, as the first release had it.
PORTS = DATA / "ports"
PORT_FILES = ("pyproject.toml", "matrix.yml", "deepray/version.py")


def one_item_per_line(label, items):
    return [f"{label}:", *(f"  {json.dumps(item)}" for item in items)]


def format_plan(text):
    lines = []
    for key, value in json.loads(text).items():
        if isinstance(value, list):
            lines += one_item_per_line(key, value)
        else:
            lines.append(f"{key}: {json.dumps(value)}")
    return lines


def format_matrix(label, matrix):
    if matrix is None:
        return [f"{label}: null"]
    assert list(matrix) == ["include"]
    return one_item_per_line(label, matrix["include"])


def format_github_outputs(text):
    lines = []
    for line in text.splitlines():
        name, _, value = line.partition("=")
        if name == "matrix":
            lines += format_matrix(name, json.loads(value))
        elif name == "stages":
            for index, stage in enumerate(json.loads(value)):
                lines += format_matrix(f"stages[{index}]", stage)
        else:
            lines.append(line)
    return lines


class Transcript:
    """Changes a project, plans in it, and collects what the plans say."""

    def __init__(self, folder, files, monkeypatch):
        self.folder = folder
        self.monkeypatch = monkeypatch
        # `--github` asks whether the version is released. No index may answer.
        monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
        monkeypatch.setenv("no_proxy", "")
        self.project = new_project(folder, files)
        self.lines = []

    def change(self, *paths):
        """Add a comment to each file and commit, as `change` in the ports' helpers.sh does."""
        for name in paths:
            path = self.project.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write("# edited\n")
        self.lines += [" ".join(["# commit", *paths]), ""]
        return commit_all(self.project.root)

    def event(self, name, **payload):
        github_event(self.monkeypatch, self.folder, name, **payload)
        self.lines += [f"# event {name} {json.dumps(payload)}", ""]

    def upstream(self, name, tag):
        """Create a repository beside the project, for a nightly to pin its refs in."""
        write_files(self.folder / name, {"name.txt": name})
        commit_all(self.folder / name)
        git(self.folder / name, "tag", tag)

    def plan(self, *options):
        self._add(["--json", *options], format_plan)
        output = self.folder / "github-output"
        output.write_text("")
        with self.monkeypatch.context() as patch:
            patch.setenv("GITHUB_OUTPUT", str(output))
            self._add(["--github", *options], lambda _: format_github_outputs(output.read_text()))

    def plain_plan(self, *options):
        self._add(options, str.splitlines)

    def _add(self, options, format_stdout):
        """Run the task in this process, since starting Python would take most of the time."""
        stdout, stderr = StringIO(), StringIO()
        with chdir(self.project.root), redirect_stdout(stdout), redirect_stderr(stderr):
            Program(namespace=Collection(tasks.plan)).run(["invoke", "plan", *options])
        self.lines.append("$ " + shlex.join(["invoke", "plan", *options]))
        self.lines += format_stdout(stdout.getvalue())
        self.lines += [f"stderr: {line}" for line in stderr.getvalue().splitlines()]
        self.lines.append("")

    def text(self):
        text = "\n".join(self.lines).replace(str(self.folder), "FOLDER")
        # A project's time zone, or midnight, can put its date a day away from this one.
        for days in (-1, 0, 1):
            text = text.replace(f"{datetime.now(UTC) + timedelta(days):%Y-%m-%d}", "TODAY")
        return text


def colossalai(run):
    scripts = ["language/gpt", "language/bert", "images/vit"]
    run.change(*(f"examples/{name}/test_ci.sh" for name in scripts))
    run.plan("--all")
    run.change("examples/language/gpt/train.py")
    run.plan()
    run.change("examples/language/README.md")
    run.plan()
    run.change("colossalai/kernel/norm.cu")
    run.plan()


def coreweave_torch_extras(run):
    run.change()
    run.plan("--all")
    run.change("torch/Dockerfile")
    run.plan()
    run.change("torch-extras/Dockerfile")
    run.plan()
    run.plan("--set", "base-image=registry.example.com/team/torch:old")


def coreweave_torch_nccl(run):
    run.change()
    run.plan("--all")
    run.change("matrix.yml")
    run.plan()
    run.change("docs/notes.txt")
    run.plan()
    run.plan("--set", "image-name=trial", "--set", "image-tag-suffix=mine")


def deepray(run):
    run.change()
    run.plan("--all")
    run.change("tools/docker/base_container.Dockerfile")
    run.plan()
    run.change("deepray/version.py")
    run.plan()
    run.project.write({"deepray/version.py": '__version__ = "1.1"\n'})
    run.change("tools/docker/dev_container.Dockerfile")
    run.plan()


def jax_toolbox(run):
    run.change()
    run.plan("--all")
    run.change("rosetta/Dockerfile")
    run.plan()
    run.plan("--set", "ref-te=v1.0")
    # `--github` pins a nightly's refs, so local repositories replace those on GitHub.
    run.upstream("t5x", "v1")
    run.upstream("te", "v0.13")
    run.event("schedule", schedule="30 9 * * *")
    run.plan("--set", "repo-t5x=../t5x", "--set", "repo-te=../te")


def every_kind(run):
    run.upstream("lib", "v1")
    run.change()
    run.plan("--all")
    run.plain_plan("--all")
    run.change("tests/test_ops.py", "docker/release/Dockerfile")
    run.plan()
    before = run.change("docker/dev/Dockerfile")
    run.plan()
    git(run.project.root, "checkout", "-qb", "bump")
    run.project.write({"ops/version.py": '__version__ = "1.1"\n'})
    run.change("csrc/norm.cu", "tf/op.cc", "examples/train/train.py")

    base = {"ref": "main", "sha": before, "repo": {"full_name": "team/ops"}}
    head = {"ref": "bump", "repo": {"full_name": "team/ops"}}
    run.event("pull_request", pull_request={"draft": True, "base": base, "head": head})
    run.plan()
    run.plain_plan()

    git(run.project.root, "checkout", "-qB", "main")
    run.event("push", ref="refs/heads/main", before=before)
    run.plan()
    run.plain_plan()

    run.event("schedule", schedule="30 9 * * *", ref="refs/heads/main")
    run.plan()
    run.plain_plan()


PORT_STEPS = {
    "colossalai": colossalai,
    "coreweave-torch-extras": coreweave_torch_extras,
    "coreweave-torch-nccl": coreweave_torch_nccl,
    "deepray": deepray,
    "jax-toolbox": jax_toolbox,
}


def parse_line(line):
    """Return a line's JSON as data, in which the order of ids means nothing, or else the line."""
    if line.startswith("ticket="):
        # Only the version that made a ticket reads it, so it may gain fields that are unset.
        return {key: value for key, value in json.loads(line[7:]).items() if value}
    if not line.startswith("  {"):
        return line
    item = json.loads(line)
    if "needs" in item:
        item["needs"].sort()
    for key in item.keys() & {"job", "takes"}:
        item[key] = sorted(item[key].strip("{}").split(","))
    return item


def parse_transcript(text):
    """Return a transcript's lines, with each list of jobs or of matrix entries sorted."""
    parsed = []
    for is_item, lines in groupby(text.splitlines(), lambda line: line.startswith(("  {", "run "))):
        items = list(map(parse_line, lines))
        parsed += sorted(items, key=partial(json.dumps, sort_keys=True)) if is_item else items
    return parsed


def assert_matches(transcript, name):
    expected = (DATA / f"plans/{name}.txt").read_text()
    assert parse_transcript(transcript.text()) == parse_transcript(expected)


@pytest.mark.parametrize("port", PORT_STEPS)
def test_a_ports_plans(port, tmp_path, monkeypatch):
    present = [name for name in PORT_FILES if (PORTS / port / name).exists()]
    files = {name: (PORTS / port / name).read_bytes() for name in present}
    transcript = Transcript(tmp_path, files, monkeypatch)
    PORT_STEPS[port](transcript)
    assert_matches(transcript, port)


def test_the_plans_of_a_project_with_every_kind_of_job(tmp_path, monkeypatch):
    files = {
        "pyproject.toml": (DATA / "every-kind.toml").read_bytes(),
        "ops/version.py": '__version__ = "1.0"\n',
        "tf/setup.py": "",
        "examples/train/test_ci.sh": "python train.py\n",
        "examples/serve/test_ci.sh": "python serve.py\n",
        "examples/no-script/notes.py": "",
    }
    transcript = Transcript(tmp_path, files, monkeypatch)
    every_kind(transcript)
    assert_matches(transcript, "every-kind")
