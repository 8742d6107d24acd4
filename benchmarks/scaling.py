"""How planning grows with its input, up to ten times the largest projects that we know of."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .commands import Row, timed
from .planning import commit_all, make_folders, median_seconds

_PLAN = [sys.executable, "-m", "invoke", "plan"]
_SCALES = (1, 3, 10)
_ROUNDS = 3
_PYTHONS = json.dumps([f"3.{minor}" for minor in range(10, 20)])

Commands = tuple[list[str], list[str]]
"""The plain plan, and the plan with the feature whose cost is measured."""


def scaling() -> Iterator[Row]:
    cases: list[tuple[str, int, Callable[[Path, int], Commands]]] = [
        ("images, each with 20 changed files elsewhere", 500, _images_and_changes),
        ("cells with `--github`", 1_000, _cells_for_github),
        ("cells with a release", 1_000, _cells_with_a_release),
        ("cells, each with a builder and a needed wheel", 1_000, _cells_with_links),
    ]
    for label, size, prepare in cases:
        first = 0.0
        for scale in _SCALES:
            with tempfile.TemporaryDirectory() as temporary:
                empty, project = make_folders(Path(temporary), "")
                plain, full = prepare(project, size * scale)
                start_up, plain_time, full_time = median_seconds(
                    _ROUNDS, ([*_PLAN[:-1], "--list"], empty), (plain, project), (full, project)
                )
            per_item = (full_time - start_up) / scale
            first = first or per_item
            yield (
                f"{size * scale:,} {label}",
                f"{full_time:.2f} s, {full_time / plain_time:.2f}x the plain plan",
                f"{per_item / first:.2f}x the first row's time for each",
            )


def _images_and_changes(project: Path, count: int) -> Commands:
    """No image watches a changed file, so that every image has to rule out every file."""
    tables = (f'images.i{n} = {{ context = "docker/i{n}" }}' for n in range(count))
    (project / "pyproject.toml").write_text("\n".join(["[tool.wheelkiln]", *tables]))
    commit_all(project)
    for n in range(count):
        folder = project / f"library/p{n}"
        folder.mkdir(parents=True)
        for file in range(20):
            (folder / f"f{file}.py").touch()
    commit_all(project)
    return [*_PLAN, "--all"], _PLAN


def _cells_for_github(project: Path, count: int) -> Commands:
    """Each group of ten cells shares kernels, so the groups must be packed into 256 runners."""
    (project / "pyproject.toml").write_text(_wheels(count))
    commit_all(project)
    return [*_PLAN, "--all"], ["env", f"GITHUB_OUTPUT={os.devnull}", *_PLAN, "--all", "--github"]


def _cells_with_a_release(project: Path, count: int) -> Commands:
    """The plain plan is that of a copy with no publish table."""
    plain = _plain_plan(project, _wheels(count))
    table = '[tool.wheelkiln.publish]\nversion-file = "VERSION"\n'
    (project / "pyproject.toml").write_text(_wheels(count) + table)
    (project / ".gitignore").write_text("__pycache__\n")
    for version in ("1.0", "1.1"):
        (project / "VERSION").write_text(version)
        commit_all(project)
    if "run   publish" not in timed(_PLAN, project).output:
        raise SystemExit("no release was planned")
    return plain, _PLAN


def _cells_with_links(project: Path, count: int) -> Commands:
    """Each cell is matched with one of ten images, and with one of another wheel's ten cells."""
    image = f'images.dev = {{ matrix.python = {_PYTHONS}, tag = "{{python}}" }}\n'
    tables = _wheels(count - 10, 'builder = "dev", needs = ["core"]') + "wheels.core = {}\n"
    (project / "pyproject.toml").write_text(tables + image)
    commit_all(project)
    return _plain_plan(project, _wheels(count)), [*_PLAN, "--all"]


def _plain_plan(project: Path, table: str) -> list[str]:
    """Return the command that plans everything in a project beside this one, with this table."""
    plain = project.with_name("plain")
    plain.mkdir()
    (plain / "tasks.py").write_text((project / "tasks.py").read_text())
    (plain / "pyproject.toml").write_text(table)
    return [*_PLAN[:-1], "--search-root", str(plain), "plan", "--all"]


def _wheels(cells: int, keys: str = "") -> str:
    tables = (f"wheels.w{n} = {{ {keys} }}" for n in range(cells // 10))
    return "\n".join(["[tool.wheelkiln]", f"matrix.python = {_PYTHONS}", *tables, ""])
