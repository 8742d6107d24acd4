"""Running the project's tests against a wheel, installed in a new environment of its cell."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..config.cells import Cell, make_cell
from ..config.request import repeat_command
from ..engine.activity import Activity, Outcome
from ..runtime.base import Runtime
from ..runtime.cuda import find_toolkit
from ..runtime.environment import Environment
from ..runtime.pythons import find_python
from ..workspace import tree
from ..workspace.environments import cell_environment
from ..workspace.manifest import runtime_fields
from ..workspace.script import Command, run_script
from ..workspace.shared import Shared
from .checkout import without_package
from .plan import Suite


def run_tests(shared: Shared, suite: Suite, activity: Activity) -> Outcome:
    job, table = activity.job, suite.table
    cell = make_cell(job.cell)
    activity.repeat = repeat_command(
        "tests", job.name, [*cell.flags, *shared.request.arch_flags, *shared.request.runtime_flags]
    )
    entry = shared.wheels[job.needs[0]]
    wheel = shared.wheelhouse.folder / entry["file"]
    image_name = shared.request.image or table.image or (entry.get("image") or {}).get("name")
    image = shared.choose_image(image_name, cell, activity) if image_name else None

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[Command]:
        with shared.open_runtime(image, activity, container_args) as runtime:
            activity.enter("installing the wheel")
            folder = _copy_project(shared, job.name, wheel, runtime, activity)
            environment = _install(shared, suite, cell, wheel, runtime, folder)
            env = environment.activation()
            if cell.cuda and not cell.torch:
                # Its users have a CUDA of their own.
                env["LD_LIBRARY_PATH"] = find_toolkit(runtime, cell.cuda, {}).library_path
            yield Command(runtime, ["sh", "-ec", table.command], env, folder)
            environment.check_shared_files()

    outcome = run_script(shared, activity, table.command, suite.settings, image, set_up)
    where = runtime_fields(image) | {"gpus": [gpu.name for gpu in activity.reservation.gpus]}
    result = {"status": outcome.status, "attempts": outcome.attempts, "command": table.command}
    shared.wheelhouse.add_test(entry, where, result)
    return outcome


def _copy_project(
    shared: Shared, name: str, wheel: Path, runtime: Runtime, activity: Activity
) -> Path:
    root, copy = shared.project.root, runtime.work / "project"
    table = shared.project.config.wheels.get(name)
    source = os.path.normpath(table.source if table else ".") + "/"
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = archive.namelist()
    files = tree.list_files(root, shared.cache.root, activity.warn)
    copy.mkdir()
    tree.copy_files(root, without_package(files, in_wheel, source.removeprefix("./")), copy)
    return copy


def _install(
    shared: Shared, suite: Suite, cell: Cell, wheel: Path, runtime: Runtime, folder: Path
) -> Environment:
    python = find_python(runtime, cell.python)
    config = shared.project.config
    environment, _ = cell_environment(runtime, config, cell, python, runtime.work / "env")
    # A container sees the work folder, and not the wheelhouse.
    tree.copy_files(wheel.parent, [wheel.name], runtime.work)
    environment.install_wheel(runtime.work / wheel.name)
    environment.install(["pytest", "pip", *suite.table.requires], "installing pytest", cwd=folder)
    environment.make_private()
    return environment
