"""Opens the environment where the extension is installed and the examples run."""

import os
import shutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from wheelkiln.commands.secret_variables import inherited_variables
from wheelkiln.config.project import Project
from wheelkiln.environments.cell import cell_environment, environment_step
from wheelkiln.environments.installation import Installation, add_layer, describe
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import install_settings
from wheelkiln.matrix.places import Place
from wheelkiln.model.cell import Cell
from wheelkiln.repo.git import git_line
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.container import mount
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.system.cache_dir import Cache, remove_tree
from wheelkiln.system.hashing import make_key
from wheelkiln.toolchain.python import find_python

from .job_context import JobContext
from .runtimes import Runtimes


class DevEnvironments:
    """The active environment, or one for a cell or an image, which is cached for each checkout."""

    def __init__(self, project: Project, cache: Cache, runtimes: Runtimes) -> None:
        self._project = project
        self._cache = cache
        self._runtimes = runtimes
        self._lock = threading.Lock()
        self._described: dict[Place, Installation] = {}

    def image_of(self, place: Place, job_context: JobContext) -> ContainerImage | None:
        """Return the image to run in, or None for the host."""
        if not (place.cell or place.image):
            return None
        return self._runtimes.choose_image(place.image, place.cell, job_context)

    @contextmanager
    def open(
        self,
        place: Place,
        image: ContainerImage | None,
        job_context: JobContext,
        container_args: Sequence[str] = (),
    ) -> Iterator[tuple[Runtime, Installation]]:
        """Yield the runtime and its Python installation, which is created on first use."""
        mounts = self._project_mounts if image else []
        with self._runtimes.open(image, job_context, [*mounts, *container_args]) as runtime:
            if place.cell or image:
                # The project's own scripts install packages.
                runtime.env |= runtime.indexes.env()
            else:
                runtime.env = {"PATH": os.defpath, **inherited_variables(self._project.config)}
            with self._lock:
                if place not in self._described:
                    python = self._python(place.cell, runtime, job_context)
                    self._described[place] = describe(runtime, python)
            yield runtime, self._described[place]

    def describe_again(self, place: Place, runtime: Runtime) -> Installation:
        """Return a fresh description of the installation, after something was installed in it."""
        self._described[place] = describe(runtime, self._described[place].executable)
        return self._described[place]

    def _python(self, cell: Cell | None, runtime: Runtime, job_context: JobContext) -> str | Path:
        if not (cell or runtime.is_container):
            return _active_python()
        project, cache = self._project, self._cache
        key = make_key(str(project.root), cell, runtime.scope, install_settings(project.config))
        folder = cache.environments / key[:16]

        def make(_: Path) -> None:
            if cell:
                job_context.enter(environment_step(cell))
                python = find_python(runtime, cell.python)
                environment = cell_environment(runtime, project.config, cell, python, folder)
                needs_pip = True
            else:
                own = describe(runtime, _image_python(runtime))
                environment = add_layer(runtime, own, folder)
                needs_pip = not (own.has_pip or own.bundled_pip)
            if needs_pip:
                environment.install(["pip"], "installing pip")
            environment.make_private()

        python = folder / "bin/python"
        if cell and not runtime.is_container and python.is_symlink() and not python.exists():
            # The Python that it was made from is gone.
            remove_tree(folder)
        cache.made_once(folder, make)
        return python

    @cached_property
    def _project_mounts(self) -> list[str]:
        """The mounts of the whole repository, so that git and paths like `../include` work."""
        root = self._project.root
        top = Path(git_line(root, "rev-parse", "--show-toplevel") or root)
        history = (root / (git_line(root, "rev-parse", "--git-common-dir") or ".")).resolve()
        outside = [] if history.is_relative_to(top) else [mount(history, history, "readonly")]
        return [mount(top, top), *outside]


def _active_python() -> str:
    if named := os.environ.get("VIRTUAL_ENV"):
        return f"{named}/bin/python"
    # pipx and `uv tool` give nox an environment that is not the project's.
    if any(Path(sys.prefix, mark).exists() for mark in ("pipx_metadata.json", "uv-receipt.toml")):
        return shutil.which("python3") or sys.executable
    return sys.executable


def _image_python(runtime: Runtime) -> str:
    if found := runtime.which("python") or runtime.which("python3"):
        return found
    raise WheelkilnError(
        "the image has no python on its PATH. Use one that has, or add a cell to the table, such "
        'as cell = { python = "3.12" }, and that Python is brought into the container.'
    )
