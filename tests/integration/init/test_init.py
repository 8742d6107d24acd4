import json
import subprocess
import sys
import tomllib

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


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.downloads
def test_it_reads_the_repository_and_leaves_pip_install_working(init, tmp_path):
    files = {"setup.py": SETUP_PY, "version.txt": "1.2", "requirements.txt": "torch>=2.2,<=2.5.1"}
    empty = "my_ops/__init__.py csrc/a.cu tests/test_a.py demos/a/test_ci.sh docker/Dockerfile"
    write_files(root := tmp_path / "my project", files | dict.fromkeys(empty.split(), ""))
    init(root)
    table = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["wheelkiln"]
    assert (table["matrix"]["torch"], table["matrix"]["cuda"]) == (["2.5"], ["12.4"])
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
        ({"setup.py": ""}, ["--ci", "githb"], "Did you mean 'github'?"),
        ({"setup.py": ""}, ["--source", "git+https://a:b@example.com/c"], "credentials"),
    ],
)
def test_on_an_error_nothing_is_written(init, tmp_path, files, arguments, message):
    write_files(tmp_path, files)
    before = contents(tmp_path)
    assert message in init(tmp_path, *arguments, status=2) and contents(tmp_path) == before


def test_someone_elses_tasks_py_is_left_alone(init, tmp_path):
    write_files(tmp_path, {"setup.py": "", "tasks.py": "import celery"})
    assert (
        "is left alone" in init(tmp_path) and (tmp_path / "tasks.py").read_text() == "import celery"
    )


def test_the_schema_knows_a_wrong_key():
    schema = json.loads(subprocess.check_output([sys.executable, "-m", "wheelkiln", "schema"]))
    own = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["wheelkiln"]
    jsonschema.validate(own, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"wheels": {"a": {"arch": ["8.0"]}}}, schema)
