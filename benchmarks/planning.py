"""`invoke plan`, for a large matrix and for a large change."""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .commands import Row, timed

_INVOKE = [sys.executable, "-m", "invoke"]
_GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
_ONE_TASK = "from invoke import task\n@task\ndef nothing(c): pass\n"
_MATRIX = """
[tool.wheelkiln]
wheels = { a = {}, b = {} }
[tool.wheelkiln.matrix]
python = ["3.10", "3.11", "3.12", "3.13", "3.14"]
torch = ["2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1"]
cuda = ["12.6", "13.0"]
platform = ["x86_64", "aarch64"]
"""
# None of these matches, so every path is tried against every pattern.
_WATCHING = """
[tool.wheelkiln]
wheels.ops.paths = ["csrc/**", "setup.py"]
ext.paths = ["csrc/**", "setup.py"]
examples.watch = ["ops/**"]
"""


def many_cells() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as temporary:
        empty, project = make_folders(Path(temporary), _MATRIX)
        commit_all(project)
        plan = [*_INVOKE, "plan", "--all"]
        bare, planned = median_seconds(30, ([*_INVOKE, "--list"], empty), (plan, project))
        jobs = timed(plan, project).output.splitlines()[-1].rstrip(".")
    yield "`invoke --list`, one idle task", _ms(bare), "1x"
    yield f"`invoke plan --all`, {jobs}", _ms(planned), f"{planned / bare:.2f}x"


def large_change() -> Iterator[Row]:
    for files in (25_000, 50_000, 100_000):
        with tempfile.TemporaryDirectory() as temporary:
            empty, project = make_folders(Path(temporary), _WATCHING)
            examples = _fill(project, files)
            plan = [*_INVOKE, "plan"]
            start_up, status, planned = median_seconds(
                9, ([*_INVOKE, "--list"], empty), (["git", "status"], project), (plan, project)
            )
            selected = timed(plan, project).output.count("run   example")
        if selected != examples:
            raise SystemExit(f"{selected} of {examples} examples were selected")
        yield (
            f"{files // 10:,} of {files:,} files changed, {examples} examples",
            f"{_ms(planned)}; `git status` {_ms(status)}, start-up {_ms(start_up)}",
            f"{planned / (3 * status + start_up):.2f} of 3 x status + start-up",
        )


def _fill(project: Path, files: int) -> int:
    """Half of the files lie in examples, and a branch changes every tenth."""
    count = files // 200
    folders = [f"{top}/g{i % 20}/e{i}" for i in range(count) for top in ("examples", "library")]
    names = ["test_ci.sh", *(f"f{i}.py" for i in range(1, 100))]
    paths = [project / folder / name for folder in folders for name in names]
    for folder in folders:
        (project / folder).mkdir(parents=True)
    for path in paths:
        path.write_text("a = 1\n")
    commit_all(project)
    timed([*_GIT, "checkout", "-qb", "work"], project)
    for path in paths[5::10]:
        path.write_text("a = 2\n")
    commit_all(project)
    return count


def make_folders(parent: Path, table: str) -> tuple[Path, Path]:
    """Return a folder with one idle task, for timing start-up, and a project with this table."""
    empty, project = parent / "empty", parent / "project"
    for folder, tasks in ((empty, _ONE_TASK), (project, "from wheelkiln.tasks import *\n")):
        folder.mkdir()
        (folder / "tasks.py").write_text(tasks)
    (project / "pyproject.toml").write_text(table)
    timed([*_GIT, "init", "-qb", "main"], project)
    return empty, project


def commit_all(project: Path) -> None:
    timed([*_GIT, "add", "."], project)
    timed([*_GIT, "commit", "-qm", "change"], project)


def median_seconds(rounds: int, *commands: tuple[list[str], Path]) -> list[float]:
    """Run the commands in turn, `rounds` times, and return each one's median time."""
    times = [[timed(*command).seconds for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms"
