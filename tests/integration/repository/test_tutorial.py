"""Runs the commands of docs/tutorial.md, with a wheelkiln installed outside the checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from support import REPOSITORY, commit_all, free_port


def tutorial_as_script():
    """Return the `sh` blocks, and a command that writes each block that names its file."""
    page = (REPOSITORY / "docs/tutorial.md").read_text().replace("8080", str(free_port()))
    commands = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S):
        if language == "sh":
            commands.append(block)
            continue
        appends, file = re.match(r"(?:#|//) (at the end of )?(\S+)\n", block).groups()
        commands.append(f"cat {'>>' if appends else '>'} {file} <<'END'\n{block}END\n")
    return "".join(commands)


def copy_of_the_package(folder):
    shutil.copytree(REPOSITORY / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, folder)
    commit_all(folder)
    return folder


def as_wheel(source):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "."], cwd=source, check=True)
    [wheel] = source.glob("*.whl")
    return str(wheel)


def as_git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    "requirement", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.exhaustive)]
)
def test_the_tutorial_ends_in_an_installed_release(tmp_path, requirement):
    env = {**os.environ, "WHEELKILN": requirement(copy_of_the_package(tmp_path / "wheelkiln"))}
    # The value is that of --compile. Most of what pip would compile is never imported.
    env["PIP_COMPILE"] = "0"
    log = tmp_path / "output"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", tutorial_as_script()],
            cwd=tmp_path,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0, log.read_text()
    finally:
        # After a failure, the tutorial's index is still running.
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    assert "0 GPUs" in log.read_text()
    wheel, sdist = sorted(file.name for file in (tmp_path / "index").iterdir())
    assert wheel.startswith("saxpy-0.1.0-") and "manylinux" in wheel
    assert sdist == "saxpy-0.1.0.tar.gz"
    assert len(list((tmp_path / "saxpy/wheelhouse").glob("saxpy-0.1.0+cu130-*.whl"))) == 1
