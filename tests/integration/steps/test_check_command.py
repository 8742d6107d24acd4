"""`wheelkiln check`, on wheels that wheelkiln did not build."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from sample_wheels import CALLS_HELPER, CP, HELPER, MODULE, kernels, library, module, sample
from stand_in_driver import install_driver
from support import OTHER_PYTHON, PYTHON, make_wheel, stand_in_torch, write_files


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in an empty folder, with an empty environment active."""
    (tmp_path / "here").mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def command(*arguments, status=0):
        argv = [sys.executable, "-P", "-m", "wheelkiln", "check", *map(str, arguments)]
        done = subprocess.run(argv, cwd=tmp_path / "here", capture_output=True, text=True)
        assert done.returncode == status and "a bug in" not in done.stderr, done
        return (
            json.loads(done.stdout)["wheels"]
            if "--json" in arguments
            else done.stdout + done.stderr
        )

    return command


def test_every_wheel_gets_every_check_and_one_failure_fails_the_command(run, tmp_path):
    good = sample(tmp_path / "good", {MODULE: module()})
    files = {"tests/__init__.py": "", "tiny/__init__.py": "import six"}
    bad = sample(tmp_path / "bad", files)
    (tmp_path / good.name).write_text("no zip")

    first, second, third = run(
        bad, tmp_path / good.name, good, "--json", "--skip", "twine", status=1
    )

    failed = [name for name, found in first["checks"].items() if found["status"] == "failed"]
    assert failed == ["names", "import"] and "ModuleNotFoundError" in Path(first["log"]).read_text()
    assert second["status"] == "failed" and "is damaged" in second["error"]
    assert (third["status"], third["cell"]["python"]) == ("passed", PYTHON) and "log" not in third
    assert third["checks"]["twine"]["status"] == "skipped"
    assert os.listdir(tmp_path / "here") == []


def test_the_architectures_are_listed_and_can_be_required(run, tmp_path, toolkit):
    wheel = sample(tmp_path, {"tiny/libk.so": kernels(toolkit, 80)})
    assert "passed   archs         8.0\n" in run(wheel)
    assert "has no code for sm_90" in run(wheel, "--archs", "9.0", status=1)


def test_without_a_gpu_it_says_where_the_wheel_runs_and_skips_the_driver(
    run, tmp_path, toolkit, monkeypatch
):
    install_driver(monkeypatch, tmp_path, "13.0", [])
    output = run(sample(tmp_path, {"tiny/libk.so": kernels(toolkit, 80)}), "--skip", "twine")
    assert "skipped  driver        there is no GPU" in output
    assert "It runs on driver 580+, GPUs: A100, A10" in output


@pytest.mark.parametrize(
    ("driver", "status", "detail"),
    [
        (("13.0", [86, 86, 75]), "passed", "compute capability 8.6: 2 of 2 modules loaded"),
        (("13.0", [86], 222), "failed", "tiny/libk.so: CUDA_ERROR_UNSUPPORTED_PTX_VERSION"),
        (("13.0", [86], 209), "failed", "the driver refuses device code of tiny/libk.so"),
        (("13.0", [75]), "skipped", "doesn't serve this GPU, of compute capability 7.5"),
        (("12.8", [86]), "skipped", "this driver for CUDA 12 at most"),
    ],
)
def test_the_driver_loads_the_device_code(
    run, tmp_path, toolkit, monkeypatch, driver, status, detail
):
    install_driver(monkeypatch, tmp_path, *driver)
    wheel = sample(tmp_path, {"tiny/libk.so": kernels(toolkit, 80)})
    skips = [f"--skip={name}" for name in ("twine", "import", "modules", "symbols")]
    [report] = run(wheel, "--json", *skips, status=int(status == "failed"))
    assert report["checks"]["driver"]["status"] == status
    assert detail in report["checks"]["driver"]["detail"]
    assert report["runs_on"]["cubins"] == ["8.0"]


def test_the_framework_comes_from_a_flag_or_the_wheel_or_the_active_environment(
    run, tmp_path, monkeypatch
):
    for version in ("2.12.99", "2.13.99", "2.14.99"):
        stand_in_torch(tmp_path / "torches", version, None)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "torches"))
    open_ended = sample(tmp_path, {}, ["torch>=2.12,<2.15"])
    labelled = sample(tmp_path, {}, ["torch"], version="1.0+torch2.13")

    def torches(*arguments):
        return [report["cell"]["torch"] for report in run(*arguments, "--json", "--skip", "twine")]

    assert torches(open_ended, "--torch", "2.13.99") == ["2.13.99"]
    assert torches(open_ended) == ["2.14.99"]

    # No index has this build, so it must be copied.
    own = make_wheel(
        tmp_path, "torch", "2.12.98", {"torch/__init__.py": "compiled_with_cxx11_abi = int"}
    )
    shutil.unpack_archive(own, next(tmp_path.glob("env/lib/*/site-packages")), "zip")
    assert torches(open_ended, labelled) == ["2.12.98", "2.13.99"]


def test_a_framework_that_is_only_an_extra_counts_if_it_is_linked(run, tmp_path, monkeypatch):
    soname = "libtensorflow_framework.so.2"
    loads = f"import ctypes; ctypes.CDLL(__path__[0] + '/{soname}')\n"
    api = "class sysconfig: CXX11_ABI_FLAG = 1\nload_op_library = ctypes.CDLL"
    files = {
        "tensorflow/__init__.py": loads + api,
        f"tensorflow/{soname}": library(HELPER, f"-Wl,-soname,{soname}"),
    }
    make_wheel(tmp_path, "tensorflow", "2.15.99", files)
    write_files(tmp_path, files)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    op = library(CALLS_HELPER, f"-L{tmp_path}/tensorflow", f"-l:{soname}")
    requires = ["tensorflow<2.16; extra == 'tf'"]
    wheels = [sample(tmp_path, files, requires) for files in ({"tiny/_op.so": op}, {})]

    linked, pure = run(*wheels, "--json")
    assert linked["cell"]["tensorflow"] == "2.15.99" and "tensorflow" not in pure["cell"]


def test_the_python_is_the_wheels(run, tmp_path):
    other = "cp" + OTHER_PYTHON.replace(".", "")
    wheel = sample(tmp_path, {}, tags=f"{other}-none-any")
    assert run(wheel, "--json")[0]["cell"]["python"] == OTHER_PYTHON
    assert f"don't allow Python {PYTHON}" in run(wheel, "--python", PYTHON, status=1)


def test_a_test_command_cannot_import_the_source_and_the_source_stays(run, tmp_path):
    wheel = sample(tmp_path, {"tiny/__init__.py": "built = True"})
    files = {"tiny/__init__.py": "built = False", "test.py": "import six, tiny; assert tiny.built"}
    write_files(tmp_path / "here", files)
    output = run(wheel, "--test-command", "python test.py", "--test-requires", "six")
    assert "passed   test-command" in output and (tmp_path / "here/tiny/__init__.py").exists()


@pytest.mark.parametrize("platform", ["win_amd64", "linux_s390x", "musllinux_1_2_x86_64"])
def test_a_wheel_for_another_machine_never_passes(run, tmp_path, platform):
    assert f"it is for {platform}" in run(
        sample(tmp_path, {}, tags=f"{CP}-{CP}-{platform}"), status=1
    )


def test_a_wrong_command_line_is_refused_before_any_work(run, tmp_path):
    wheel = sample(tmp_path, {})
    assert "is no file" in run("absent.whl", status=2)
    assert "not named like a wheel" in run(shutil.copy(wheel, tmp_path / "tiny (1).whl"), status=2)
    assert "Did you mean 'import'" in run(wheel, "--skip", "imports", status=2)
    assert "--cuda can't be 'new'" in run(wheel, "--cuda", "new", status=2)
