"""`wheelkiln build`, run from outside the environment that it builds for."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from merged_project import FILES, SETUP_PY, User
from small_backend import backend_files
from stand_in_driver import install_driver
from support import STARTED_RUNS, make_wheel, wait_until, write_files

# No index has this version, so the build can only take it from the user's environment.
OWN_TORCH = "2.14.0a0+mine"


@pytest.fixture
def user(tmp_path, monkeypatch):
    files = {
        "torch/__init__.py": f"import helper\n__version__ = {OWN_TORCH!r}\n"
        "compiled_with_cxx11_abi = lambda: True",
        "torch/version.py": "cuda: 'str | None' = None",
    }
    torch = make_wheel(tmp_path / "own", "torch", OWN_TORCH, files, ["own-helper"])
    helper = make_wheel(tmp_path / "own", "own_helper", "1", {"helper.py": ""})
    user = User(tmp_path / "my env", torch, helper)
    monkeypatch.setenv("VIRTUAL_ENV", str(user.folder))
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    return user


@pytest.fixture
def index(server, tmp_path, monkeypatch):
    """Call it with a `setup.py`, to put tiny 1.0 on an index."""
    (server.folder / "tiny").mkdir()
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", server.url)

    def publish(setup=SETUP_PY):
        write_files(tmp_path / "source", FILES | {"setup.py": setup})
        with tarfile.open(server.folder / "tiny/tiny-1.0.tar.gz", "w:gz") as sdist:
            sdist.add(tmp_path / "source", "tiny-1.0")

    return publish


def start(*arguments):
    argv = [sys.executable, "-m", "wheelkiln", "build", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    STARTED_RUNS.append(run := subprocess.Popen(argv, start_new_session=True, **options))
    return run


def build(*arguments, status=0):
    run = start(*arguments)
    output = run.communicate()[0]
    assert run.returncode == status and "Traceback" not in output, output
    return output


def test_it_builds_for_the_users_own_torch_and_installs_nothing_else(user, index):
    index(SETUP_PY.replace('"torch>=2.1"', '"torch>=2.1", "six"'))
    before = user.installed
    output = build("tiny==1.0", "--install")
    assert f"for {user.folder}: Python 3." in output and f"torch {OWN_TORCH}, no CUDA" in output
    assert user.installed == sorted([*before, "tiny-1.0+cputorch2.14"])
    assert user.run("import tiny; print(tiny.minors())") == "{14}"
    assert "some of its requirements are not met" in output and output.rstrip().endswith(" six")
    assert sorted(os.listdir()) == [".wheelkiln", "wheelhouse"]

    output = build("tiny==1.0")
    assert "is up to date" in output and "To install it: uv pip install --python" in output


def test_it_finds_its_wheel_when_a_secret_holds_the_packages_name(user, monkeypatch):
    """Messages hide that name, so the wheel can't be read from one."""
    table = '[project]\nname = "tiktok3n"\nversion = "1.0"\n'
    write_files(Path("ops"), {"pyproject.toml": table, "tiktok3n/__init__.py": ""})
    monkeypatch.setenv("TOKENIZER", "tiktok3n")
    build("./ops", "--cuda", "cpu", "--install")
    assert user.run("import tiktok3n; print(tiktok3n.__name__)") == "tiktok3n"


def recorded_variables():
    [wheel] = Path("wheelhouse").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return json.loads(archive.read("tiny/variables.json"))


def test_the_build_gets_the_callers_variables_and_each_is_an_input(user, monkeypatch):
    table = """
        [tool.wheelkiln.wheels.tiny]
        env = { CHANNELS = "table", WIDTH = "table", DEPTH = "table" }
    """
    record = 'Path("tiny/variables.json").write_text(json.dumps(dict(os.environ)))'
    write_files(Path("ops"), backend_files(record, table))
    command = ["./ops", "--cuda", "cpu", "--set", 'env.DEPTH = "flag"']
    monkeypatch.setenv("CHANNELS", "caller")
    monkeypatch.setenv("DEPTH", "caller")
    monkeypatch.setenv("HF_TOKEN", "only-for-tests")

    for flavour in ("strawberry", "pistachio"):
        monkeypatch.setenv("FLAVOUR", flavour)
        assert "HF_TOKEN" in build(*command)
        seen = recorded_variables()
        assert seen["FLAVOUR"] == flavour
    assert [seen[name] for name in ("WIDTH", "CHANNELS", "DEPTH")] == ["table", "caller", "flag"]
    assert "HF_TOKEN" not in seen and seen["VIRTUAL_ENV"] != str(user.folder)
    assert "pistachio" not in Path("wheelhouse/manifest.json").read_text()

    monkeypatch.setenv("OLDPWD", "/elsewhere")
    assert "is up to date" in build(*command)


def test_the_flag_that_a_failed_check_gives_builds_nothing_again(user, tmp_path):
    builds = tmp_path / "builds"
    files = backend_files(f"open({str(builds)!r}, 'a').write('x')")
    write_files(tmp_path / "ops", files | {"tiny/__init__.py": "import os; os._exit(3)"})
    command = [str(tmp_path / "ops"), "--cuda", "cpu"]
    skip = ["--set", 'skip-checks = ["import"]']

    assert f"run the command again with {shlex.join(skip)}" in build(*command, status=1)
    build(*command, *skip, "--install")
    assert builds.read_text() == "x" and "tiny-1.0" in " ".join(user.installed)

    build(*command, status=1)
    (tmp_path / "ops/tiny/__init__.py").write_text("EDITED = True")
    build(*command, *skip)
    assert builds.read_text() == "xxx"


def test_it_goes_on_after_ctrl_c(user, index, tmp_path):
    reached, go_on = tmp_path / "reached", tmp_path / "go on"
    pause = f"""super().run()
        open({str(reached)!r}, "w")
        if not os.path.exists({str(go_on)!r}): __import__("time").sleep(200)"""
    index(SETUP_PY.replace("super().run()", pause))
    run = start("tiny==1.0")
    wait_until(reached.exists)
    os.killpg(run.pid, signal.SIGINT)
    output = run.communicate()[0]
    assert run.returncode == 130 and "The same command goes on" in output
    assert "Traceback" not in output
    go_on.touch()
    assert "c++ 4/4" in build("tiny==1.0")


def test_it_takes_the_cuda_from_torch_and_the_archs_from_the_gpus(user, index, gpus):
    index()
    gpus(2)
    (user.site / "torch/version.py").write_text("cuda = '12.9'")
    output = build("tiny==1.0", "--dry-run")
    assert "CUDA 12.9" in output and "(from this machine's GPUs)" in output and not os.listdir()


@pytest.mark.parametrize(
    ("driver", "gpu", "cuda"),
    [("13.0", 90, "13.0"), ("13.0", 70, "12.8"), ("12.4", 90, "12.8"), ("12.9", 103, "12.9")],
)
def test_without_a_framework_the_cuda_fits_the_driver_and_the_gpu(
    user, tmp_path, monkeypatch, driver, gpu, cuda
):
    install_driver(monkeypatch, tmp_path, driver, [gpu])
    write_files(tmp_path, {"plain/setup.py": ""})
    argv = [sys.executable, "-m", "wheelkiln", "build", tmp_path / "plain", "--dry-run"]
    output = subprocess.check_output(argv, text=True, stderr=subprocess.STDOUT)
    assert f"CUDA {cuda}" in output and f"GPU architectures: {gpu / 10} (from this" in output


def test_a_bare_name_is_the_newest_release_that_has_an_sdist(user, index, server, monkeypatch):
    index()
    for name in ("tiny-0.9.tar.gz", "tiny-1.1rc1.tar.gz", "tiny-2.0-py3-none-any.whl"):
        (server.folder / "tiny" / name).touch()
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
    assert "Building tiny==1.0 for" in build("Tiny", "--dry-run")
    assert "the index has no sdist of other" in build("other", status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tiny==1.0", "--python", "nowhere"], "is neither a Python nor an environment"),
        (["tiny==1.0", "--python", sys.executable], "tiny is built against torch, which"),
        (["tiny==1.0", "--cuda", "13.0"], "doesn't fit the installed torch"),
        (["tiny==1.0", "--cuda", "new"], "--cuda can't be 'new'"),
        (["tiny==1.0", "--set", 'skip-checks = ["imprt"]'], "again with --set 'KEY"),
        (["tiny>=1"], "A source is a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_built(user, index, arguments, message):
    index()
    assert message in build(*arguments, status=2) and not os.listdir()
