import json
import subprocess
import sys

import pytest
from support import PYTHON, commit_all, write_files

import wheelkiln
from wheelkiln.launcher.store import Store
from wheelkiln.model.cell import this_platform
from wheelkiln.system.cache_dir import Cache

EVERY_KIND_BUT_PUBLISH = """
matrix = { python = ["3.12"], torch = ["2.14.1"], cuda = ["13.0"] }
[tool.wheelkiln.wheels.tf-ops]
source = "git+https://example.com/tf-ops@v1"
builder = "dev"
matrix = { python = ["3.11"], tensorflow = ["2.15.1"], cuda = ["12.2"] }
[tool.wheelkiln.images]
dev.context = "docker"
release = { wheel = "tiny", test.command = "true" }
[tool.wheelkiln.tests]
[tool.wheelkiln.ext]
[tool.wheelkiln.examples]
"""
# Invoke has imported its own modules by the time that it reads tasks.py.
RECORD_IMPORTS = """
import atexit, pathlib, sys
before = {*sys.modules, "tasks"}
record = pathlib.Path("imported.txt")
atexit.register(lambda: record.write_text(" ".join(sys.modules.keys() - before)))
"""


def test_the_plan_as_json_from_a_subfolder(project):
    head = commit_all(project.package("c").configure('matrix = { torch = ["2.40.0"] }').root)
    done = project.invoke("plan", "--all", "--json", cwd=project.root / "csrc")
    plan = json.loads(done.stdout)
    assert plan["jobs"][0].pop("id")
    cell = {"python": PYTHON, "torch": "2.40.0", "platform": this_platform()}
    job = {"kind": "wheel", "name": "tiny", "cell": cell, "needs": [], "reason": "--all was given"}
    assert plan == {"schema": 1, "base": None, "head": head, "jobs": [job], "skipped": []}
    assert "no compatibility data" in done.stderr


def test_bad_configuration_exits_2_under_invoke_and_fails_under_nox(project):
    project.configure('arch = ["8.0"]')
    assert project.invoke("plan").returncode == 2
    assert project.invoke("doctor").returncode == 1
    assert "Did you mean 'archs'?" in project.fail()
    assert "Did you mean '--python'?" in project.fail("--pyton", "3.12")


def test_the_users_own_tasks_and_sessions_keep_working(project):
    with (project.root / "tasks.py").open("a") as file:
        file.write("from invoke import task\n@task\ndef mine(c): print('mine ran')\n")
    with (project.root / "noxfile.py").open("a") as file:
        file.write("import nox\n@nox.session(python=False)\ndef mine(s): print('mine ran')\n")
    assert project.invoke("mine").stdout == "mine ran\n"
    bare = subprocess.run([sys.executable, "-m", "nox"], cwd=project.root, capture_output=True)
    assert bare.stdout == b"mine ran\n" and b"wheels" not in bare.stderr


def test_doctor_tells_a_problem_from_a_note(project, monkeypatch):
    monkeypatch.setenv("WHEELKILN_ENGINE", "no-such-engine")
    assert project.configure().invoke("doctor").returncode == 0
    done = project.configure(runtime="container").invoke("doctor")
    assert done.returncode == 1 and "no-such-engine is not installed" in done.stdout


def test_cache_shows_prunes_and_clears_only_what_is_ours(project, tmp_path, monkeypatch):
    cache, key = tmp_path / "cache", "a" * 64
    monkeypatch.setenv("WHEELKILN_CACHE", str(cache))
    store = Store(str(cache / "compile"))
    store.put(key, {"object": b"x"})
    mine = ["compile/mine", "sources/thesis/mine", "work/thesis/mine"]
    write_files(cache, dict.fromkeys([*mine, "packages/uv/a", "work/wheel-a-py3.12-x86_64/a"], ""))
    Cache().made_once(cache / "toolchains/cuda", lambda folder: (folder / "nvcc").touch())

    project.configure().invoke("--dry", "cache", "--clear")
    assert "compile" in project.invoke("cache", "--prune").stdout and store.get(key)
    project.invoke("cache", "--prune", "--max-size", "0")
    assert store.get(key) is None
    with Cache().in_use():
        assert "a build is using the cache" in project.invoke("cache", "--clear").stderr
    project.invoke("cache", "--clear")
    left = sorted(str(path.relative_to(cache)) for path in cache.rglob("*") if path.is_file())
    assert left == sorted([*mine, "in-use"])


def packages_imported_by(project, *arguments):
    """Run Invoke, and return its output and the packages that it had imported by its exit."""
    tasks = project.root / "tasks.py"
    tasks.write_text(RECORD_IMPORTS + tasks.read_text())
    # In a new Python, since a fork has wheelkiln imported.
    argv = [sys.executable, "-m", "invoke", *arguments]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    modules = (project.root / "imported.txt").read_text().split()
    return done.stdout, {name.partition(".")[0] for name in modules} - sys.stdlib_module_names


@pytest.mark.parametrize("publishes", [False, True], ids=["no-publish", "publish"])
def test_planning_imports_nothing_heavy(project, publishes):
    tables, kinds = EVERY_KIND_BUT_PUBLISH, {"wheel", "image", "test", "ext", "example"}
    allowed = {"wheelkiln", "msgspec", "typing_extensions"}
    if publishes:
        tables += '[tool.wheelkiln.publish]\nversion-file = "VERSION"\n'
        kinds.add("publish")
        allowed.add("packaging")
    project.configure(tables).examples({"a": "ls"}).write({"VERSION": "1.0"})
    commit_all(project.write({".gitignore": "__pycache__\ntasks.py\n"}).root)

    output, imported = packages_imported_by(project, "plan", "--all")

    assert {line.split()[1] for line in output.splitlines() if line.startswith("run ")} == kinds
    assert "wheelkiln" in imported and not imported - allowed


def test_a_session_that_the_user_has_keeps_its_name(project):
    own = "import nox\n@nox.session(python=False)\ndef tests(s): print('mine ran')\n"
    register = "from wheelkiln import sessions\nsessions.register()\nsessions.register('kiln-')\n"
    project.configure().write({"noxfile.py": own + register})
    assert "mine ran" in project.nox("tests") and "--retries" in project.nox("kiln-tests", "--help")


def test_the_version_flag():
    printed = subprocess.check_output([sys.executable, "-m", "wheelkiln", "--version"], text=True)
    assert printed == f"wheelkiln {wheelkiln.__version__}\n"


@pytest.mark.parametrize(
    "command", [["invoke", "plan"], ["nox", "-s", "wheels"], ["wheelkiln", "init", "--ci", "x"]]
)
def test_a_traceback_is_shown_only_on_request(project, monkeypatch, command):
    def errors():
        argv = [sys.executable, "-m", *command]
        done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True)
        assert done.returncode
        return done.stderr

    project.configure('arch = ["8.0"]')
    assert "Traceback" not in errors()
    monkeypatch.setenv("WHEELKILN_DEBUG", "1")
    assert "Traceback" in errors() and "ConfigError" in errors()


def test_a_failed_jobs_log_has_a_traceback_only_on_request(project, monkeypatch):
    project.configure('source = "docs"').write({"docs/index.md": ""})
    assert "Traceback" not in project.fail() + project.log("tiny")
    monkeypatch.setenv("WHEELKILN_DEBUG", "1")
    assert "Traceback" in project.fail() and "Traceback" in project.log("tiny")
