import errno
import json
import resource
import subprocess
import sys
import tomllib
from pathlib import Path

import jsonschema
import pytest
import uv
from support import REPOSITORY, Project, write_files

from wheelkiln.__main__ import main
from wheelkiln.cli.json_schema import schema_text

SETUP_PY = """
import os
import packaging.version
from setuptools import setup
NAME = "My_Ops"
if os.getenv("BUILD_EXT"):
    import torch
setup(name=NAME, version=open("version.txt").read(), packages=["my_ops"])
"""


@pytest.fixture
def init(monkeypatch, capsys):
    def run(folder, *arguments, status=0):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["wheelkiln", "init", *arguments])
        with pytest.raises(SystemExit) as ended:
            sys.exit(main())
        output = "".join(capsys.readouterr())
        assert ended.value.code == status, output
        return output

    return run


def invoke(folder, *arguments):
    argv = [sys.executable, "-m", "invoke", *arguments]
    return subprocess.check_output(argv, cwd=folder, text=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.downloads
def test_it_reads_the_repository_and_leaves_pip_install_working(init, tmp_path):
    files = {"setup.py": SETUP_PY, "version.txt": "1.2", "requirements.txt": "torch>=2.2,<=2.5.1"}
    empty = "my_ops/__init__.py csrc/a.cu tests/test_a.py demos/a/test_ci.sh docker/Dockerfile"
    write_files(root := tmp_path / "my project", files | dict.fromkeys(empty.split(), ""))
    init(root)
    table = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["wheelkiln"]
    assert (table["matrix"]["torch"], table["matrix"]["cuda"]) == (["2.5.1"], ["12.4"])
    assert table["publish"] == {"version-file": "version.txt"}
    written = contents(root)
    assert "has its table already" in init(root) and contents(root) == written
    jsonschema.validate(table, json.loads(schema_text()))

    plan = json.loads(Project(root).invoke("plan", "--all", "--json").stdout)
    jobs = {job["kind"]: job["name"] for job in plan["jobs"]}
    assert jobs == {
        "wheel": "my-ops",
        "test": "my-ops",
        "ext": "ext",
        "example": "a",
        "image": "docker",
    }
    install = [uv.find_uv_bin(), "pip", "install", "-q", "--python", sys.executable]
    subprocess.run([*install, "--target", tmp_path / "site", root], check=True)


def test_it_appends_and_reports_clashes(init, tmp_path):
    before = {
        "pyproject.toml": b'[project]\r\nname = "a"\r\nversion = "1"',
        "noxfile.py": b"import nox\nsessions = 1\n@nox.session\ndef ci(s): print('mine')",
        "tasks.py": b"from invoke import *\n@task\ndef publish(c): print('mine')\n"
        b"ns = Collection(publish)",
    }
    write_files(tmp_path, before)
    output = init(tmp_path, "--ci", "gitlab")
    assert "ours is kiln-ci" in output and "ours is kiln-publish" in output
    assert all((tmp_path / name).read_bytes().startswith(old) for name, old in before.items())
    assert b"\n" not in (tmp_path / "pyproject.toml").read_bytes().replace(b"\r\n", b"")
    assert "nox -s kiln-ci" in (tmp_path / ".gitlab-ci.yml").read_text()
    for command, said in [
        ("invoke publish", "mine"),
        ("invoke kiln-publish --help", "--resume"),
        ("invoke plan --all", "1 job"),
        ("nox --no-venv -s ci", "mine"),
        ("nox -s kiln-ci -- --help", "--gather"),
    ]:
        argv = [sys.executable, "-m", *command.split()]
        assert said in subprocess.check_output(argv, cwd=tmp_path, text=True)


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, [], "has no pyproject.toml or setup.py"),
        ({"setup.py": "", "noxfile.py": "def ("}, [], "noxfile.py is not valid Python"),
        ({"pyproject.toml": "tool = {}"}, [], "not valid TOML"),
        ({"pyproject.toml": "tool = 1"}, [], "tool must be a table"),
        ({"setup.py": "", ".gitlab-ci.yml": "{a: {script: [b]}}"}, [], "no job can be added"),
        ({"setup.py": "", ".gitlab-ci.yml": "a:\n\tscript: [b]"}, [], "line 2"),
        ({"setup.py": "", ".gitlab-ci.yml": "a: {script: [b]}\n..."}, [], "no job can be added"),
        ({"setup.py": ""}, ["--ci", "githb"], "Did you mean 'github'?"),
        ({"setup.py": ""}, ["--source", "git+https://a:b@example.com/c"], "credentials"),
    ],
)
def test_on_an_error_nothing_is_written(init, tmp_path, files, arguments, message):
    write_files(tmp_path, files)
    before = contents(tmp_path)
    assert message in init(tmp_path, *arguments, status=2) and contents(tmp_path) == before


def test_a_write_that_fails_half_way_changes_nothing(tmp_path):
    write_files(root := tmp_path / "a", {"pyproject.toml": '[project]\nname = "a"\nversion = "1"'})
    before = contents(root)

    # The workflow, which is written last, is the first file that is too large.
    finished = subprocess.run(
        [sys.executable, "-B", "-m", "wheelkiln", "init", "--source", "wheelkiln"],
        cwd=root,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert finished.returncode == 1 and "No file was changed" in finished.stderr
    assert contents(root) == before and list(root.iterdir()) == list(before)


def test_a_rename_that_fails_puts_the_earlier_files_back(init, tmp_path, monkeypatch):
    write_files(tmp_path, {"pyproject.toml": '[project]\nname = "a"', ".gitignore": "a"})
    before, replace = contents(tmp_path), Path.replace

    def refuse_gitignore(source, target):
        if Path(target).name == ".gitignore":
            raise OSError(errno.EBUSY, "Device or resource busy")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_gitignore)
    assert ".gitignore can't be written" in init(tmp_path, "--ci", "none", status=1)
    assert contents(tmp_path) == before


def test_a_link_and_a_mode_are_kept(init, tmp_path):
    write_files(tmp_path, {"setup.py": "", "tools/nox.py": "import nox  # not wheelkiln yet"})
    (tmp_path / "tools/nox.py").chmod(0o750)
    (tmp_path / "noxfile.py").symlink_to("tools/nox.py")
    init(tmp_path, "--ci", "none")
    assert "register()" in (tmp_path / "tools/nox.py").read_text()
    assert (tmp_path / "noxfile.py").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    "files",
    [
        {"tasks.py": "import celery  # workers invoke these"},
        {"tasks.py": "import invoke\ninvoke.run('true')"},
        {"tasks.py": "from invoke import task\nfrom ours import *"},
        {"tasks/__init__.py": ""},
        {"tasks/glue.py": "X = 1"},
        {"src/tasks/__init__.py": ""},
    ],
)
def test_a_module_named_tasks_is_left_alone_unless_it_is_invokes(init, tmp_path, files):
    write_files(tmp_path, {"setup.py": "", **files})
    before = contents(tmp_path)
    assert "Next: `invoke -c _kiln plan --all`" in init(tmp_path, "--ci", "none")
    assert before.items() < contents(tmp_path).items()
    assert (tmp_path / "tasks.py").exists() == ("tasks.py" in files)
    assert "Nothing has changed" in init(tmp_path, "--ci", "none", "--update")


def test_the_tasks_work_from_the_other_module(init, tmp_path):
    write_files(tmp_path, {"setup.py": "", "tasks/glue.py": ""})
    init(tmp_path, "--ci", "none")
    assert "1 job" in invoke(tmp_path, "-c", "_kiln", "plan", "--all")


def test_a_variable_named_like_a_collection_gets_no_tasks(init, tmp_path):
    tasks = "from invoke import task\nnamespace = 'staging'\nif True:\n    plan = task(lambda c: 1)"
    write_files(tmp_path, {"setup.py": "", "tasks.py": tasks})
    assert "Next: `invoke kiln-plan --all`" in init(tmp_path, "--ci", "none")
    assert "1 job" in invoke(tmp_path, "kiln-plan", "--all")


def test_the_schema_knows_a_wrong_key():
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "wheelkiln", "schema"]))
    own = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["wheelkiln"]
    jsonschema.validate(own, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"wheels": {"a": {"arch": ["8.0"]}}}, schema)
