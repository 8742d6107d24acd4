"""Which examples, tests and ext a change selects."""

import json
import os
import random
import shutil

import pytest
from support import REPOSITORY, Project, commit_all, git, write_files

from wheelkiln.errors import ConfigError
from wheelkiln.run.pipeline import plan_change

COMMITS = REPOSITORY.parent / "shared/data/colossalai-commits.json"
TABLE = """
    [tool.wheelkiln]
    wheels.tiny.paths = ["csrc/**"]
    ext.paths = ["csrc/**", "third_party/**/*.h"]
    [tool.wheelkiln.examples]
    watch = ["tiny/**"]
"""
ALL = ["language/bert", "language/gpt", "vision"]


@pytest.fixture
def repository(project):
    project.examples(dict.fromkeys([*ALL, "language/gpt/inner"], "python train.py"))
    project.write({"pyproject.toml": TABLE, "examples/vision/a.py": "a", "examples/fp8/a.py": ""})
    commit_all(project.root)
    git(project.root, "checkout", "-qb", "work")
    return project


def plan(project, base=None):
    return plan_change(project.root, base, False)


def examples(project, base=None):
    return [job.name for job in plan(project, base).jobs if job.kind == "example"]


@pytest.mark.parametrize("index", range(20))
def test_colossalais_commits(tmp_path, index):
    if not COMMITS.exists():
        pytest.skip(f"needs {COMMITS.name}")
    data = json.loads(COMMITS.read_text())
    case = data["cases"][index]
    new = {change[-1] for change in case["changes"] if change[0] in "AR"}
    old = {change[1] for change in case["changes"] if change[0] != "A"}
    table = f"[tool.wheelkiln.ext]\npaths = {data['ext_paths']}"
    write_files(tmp_path, {path: path for path in ({*case["scripts"]} - new) | old})
    write_files(tmp_path, {"pyproject.toml": table})
    commit_all(tmp_path)
    for status, *paths in case["changes"]:
        write_files(tmp_path, {} if status == "D" else {paths[-1]: "edited"})
        if status == "R":
            (tmp_path / paths[0]).replace(tmp_path / paths[1])
        elif status == "D":
            (tmp_path / paths[0]).unlink()
    commit_all(tmp_path)
    jobs = plan_change(tmp_path, None, False).jobs
    assert [job.name for job in jobs if job.kind == "example"] == case["expected"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("examples/language/gpt/inner/deep/x.py", ["language/gpt"]),
        ("examples/language/utils.py", ALL[:2]),
        ("examples/requirements.txt", ALL),
        ("examples/test_ci.sh", ALL),
        ("csrc/k.cu", ALL),
        ("tiny/ops.py", ALL),
        ("examples/vision/README.md", []),
        ("examples/vision2/x.py", []),
        ("examples.py", []),
    ],
)
def test_the_rules(repository, path, expected):
    jobs = plan(repository.write({path: ""})).jobs
    assert {j.name: j.reason for j in jobs if j.kind == "example"} == dict.fromkeys(
        expected, f"{path} changed"
    )
    assert [job.id for job in jobs if job.kind == "ext"] == ["ext"] * bool(expected)
    assert all(job.needs == ["ext"] for job in jobs if job.kind == "example")


def test_random_trees_agree_with_a_plain_reading_of_the_rules(tmp_path):
    for seed in range(15):
        chance, root = random.Random(seed), tmp_path / str(seed)

        def folder(least, chance=chance):
            return "".join(
                chance.choice(["a/", "ab/", "b/"]) for _ in range(chance.randint(least, 4))
            )

        scripts = {folder(1) for _ in range(6)}
        write_files(root, {"setup.py": ""} | {f"examples/{f}test_ci.sh": "" for f in scripts})
        commit_all(root)
        changed = {folder(1) for _ in range(3)}
        write_files(root, {f"examples/{f}x.py": "" for f in changed})
        outermost = [s for s in scripts if not any(s.startswith(o) for o in scripts - {s})]
        expected = [
            e for e in outermost if any(c.startswith(e) or e.startswith(c) for c in changed)
        ]
        jobs = plan_change(root, "HEAD", False).jobs
        assert {job.name + "/" for job in jobs if job.kind == "example"} == set(expected), seed


def test_a_folder_without_a_script_is_listed_while_it_exists(repository):
    skipped = plan(repository.write({"examples/fp8/a.py": "edited"})).to_json()["skipped"]
    assert {"kind": "example", "name": "fp8", "reason": "has no test_ci.sh"} in skipped
    shutil.rmtree(repository.root / "examples/fp8")
    shutil.rmtree(repository.root / "examples/vision")
    assert plan(repository).jobs == [] and [s.kind for s in plan(repository).skipped] == ["wheel"]


def test_both_sides_of_a_rename_count_whatever_git_is_configured_to_do(repository):
    settings = {"diff.renames": "copies", "core.quotePath": "true", "color.ui": "always"}
    settings |= {"diff.orderFile": "missing", "diff.autoRefreshIndex": "false"}
    settings |= {"diff.external": "false", "status.showUntrackedFiles": "no"}
    for name, value in settings.items():
        git(repository.root, "config", name, value)
    git(repository.root, "mv", "examples/vision/a.py", "examples/language/bert/é.py")
    os.utime(repository.root / "examples/language/gpt/test_ci.sh", (1, 1))
    assert examples(repository) == ["language/bert", "vision"]


@pytest.mark.parametrize("name", ["a b", 'it\'s "x"', "例/пример", "a\nb", ":(x)*", "-n", "\udcff"])
def test_any_name_is_selected_once_and_intact(repository, name):
    commit_all(repository.examples({name: ""}).write({f"examples/{name}/b.py": ""}).root)
    done = repository.invoke("plan", "--json")
    assert [job["name"] for job in json.loads(done.stdout)["jobs"]] == ["ext", name]


def test_what_git_ignores_is_no_example_unless_it_is_tracked(repository):
    repository.examples({"out/a": "", "out/b": ""}).write({".gitignore": "out/"})
    git(repository.root, "add", "--force", "examples/out/b")
    assert examples(repository.write({"csrc/k.cu": ""})) == [*ALL[:2], "out/b", "vision"]


def test_submodules(repository, tmp_path):
    write_files(tmp_path / "other", {"include/a.h": "", "one/test_ci.sh": ""})
    commit_all(tmp_path / "other")
    add = ["-c", "protocol.file.allow=always", "submodule", "add", "-q", tmp_path / "other"]
    git(repository.root, *add, "examples/vendor")
    assert examples(repository) == ["vendor/one"]
    git(repository.root, *add, "third_party/lib")
    git(repository.root, "config", "diff.ignoreSubmodules", "all")
    base = commit_all(repository.root)
    commit_all(repository.root / "third_party/lib")
    assert examples(repository, base) == [*ALL[:2], "vendor/one", "vision"]


def test_a_project_in_a_subfolder_of_a_worktree(tmp_path):
    Project(tmp_path / "main/sub dir").configure().examples({"a": "", "b": ""})
    commit_all(tmp_path / "main")
    git(tmp_path / "main", "worktree", "add", "-qb", "work", tmp_path / "tree")
    write_files(tmp_path / "tree", {"examples/b/x.py": "", "sub dir/examples/a/x.py": ""})
    assert examples(Project(tmp_path / "tree/sub dir")) == ["a"]


def test_an_edit_to_a_table_selects_what_it_affects(repository):
    assert examples(repository.write({"pyproject.toml": TABLE + "    # a comment"})) == []
    repository.write({"pyproject.toml": TABLE + "    overrides.vision.gpus = 4"})
    assert examples(repository) == ["vision"]
    assert examples(repository.write({"pyproject.toml": TABLE + '    timeout = "1h"'})) == ALL
    edited = TABLE.replace("ext.paths", 'ext.env.A = "1"\n    ext.paths')
    assert examples(repository.write({"pyproject.toml": edited})) == ALL


def test_ext_watches_native_code_by_default(repository):
    commit_all(repository.write({"pyproject.toml": "[tool.wheelkiln.ext]"}).root)
    repository.write({"tiny/ops.py": "", "examples/vision/k.cu": ""})
    assert examples(repository, "HEAD") == ["vision"]
    assert examples(repository.write({"include/k.cuh": ""}), "HEAD") == ALL


def test_tests_follow_their_wheels_and_bring_them_in(repository):
    others = 'paths = ["csrc/**"]\n[tool.wheelkiln.wheels.other]\nsource = "other==1"\n'
    commit_all(repository.configure(others + "[tool.wheelkiln.tests]").root)
    assert plan(repository, "HEAD").jobs == []
    wheel, test = plan(repository.write({"tests/test_a.py": ""}), "HEAD").jobs
    assert (wheel.name, wheel.reason) == ("tiny", "its tests need it")
    assert (test.kind, test.needs, test.cell) == ("test", [wheel.id], wheel.cell)
    everything = plan_change(repository.root, None, True).jobs
    assert [job.name for job in everything if job.kind == "test"] == ["tiny"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("examples.gpus = -1", "can't be negative"),
        ("examples.gpus = { min = 4, max = 2 }", "min above its max"),
        ('examples.gpus = "all"', "must be a whole number"),
        ("examples.timeout = 30", "'30' is not a duration"),
        ('examples.overrides.vision.time-out = "1m"', "Did you mean 'timeout'"),
        ('examples.volumes = ["data"]', "not a volume"),
        ('examples.root = "../x"', "a folder in the project"),
        ('examples.cell = { pyton = "3.12" }', "Did you mean 'python'"),
        ('ext.variable = "A B"', "not the name of an environment variable"),
        ('tests.command = ""', "would always pass"),
        ('tests.wheels = ["nope"]', "no wheel is named 'nope'"),
    ],
)
def test_bad_settings_name_the_fix(repository, table, message):
    with pytest.raises(ConfigError, match=message):
        plan(repository.write({"pyproject.toml": f"[tool.wheelkiln]\n{table}"}))


def github_outputs(project, monkeypatch, *arguments):
    file = project.root / ".git/outputs"
    monkeypatch.setenv("GITHUB_OUTPUT", str(file))
    assert project.invoke("plan", "--github", *arguments).returncode == 0
    pairs = (line.partition("=") for line in file.read_text().splitlines())
    return {name: json.loads(value) for name, _, value in pairs}


def test_no_change_gives_no_jobs_and_a_guard_that_skips_the_matrix(repository, monkeypatch):
    outputs = github_outputs(repository, monkeypatch)
    assert (outputs["any"], outputs["matrix"], outputs["stages"]) == (
        False,
        {"include": []},
        [None] * 3,
    )
    assert "No job was selected" in repository.nox("examples") and repository.jobs == []


def test_257_jobs_are_packed_into_256(project, monkeypatch):
    project.configure().examples({f"e {i}": "" for i in range(256)})
    commit_all(project.root)
    entries = github_outputs(project, monkeypatch, "--all")["matrix"]["include"]
    ids = [job.id for job in plan_change(project.root, None, True).jobs]
    assert len(ids) == 257 and len(entries) == 256
    assert [id for entry in entries for id in entry["job"].split(",")] == ids
    project.nox("ci", "--job", entries[-1]["job"])
    assert [job["id"] for job in project.jobs] == entries[-1]["job"].split(",")


def test_examples_share_a_runner_with_their_ext(repository, monkeypatch):
    entries = github_outputs(repository, monkeypatch, "--all")["matrix"]["include"]
    assert [entry["job"].count(",") + 1 for entry in entries] == [1, 4]
