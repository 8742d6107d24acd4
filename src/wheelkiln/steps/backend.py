"""Calls a package's build backend through `build`, on the host or in a container."""

import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from build import BuildBackendException, BuildException, ProjectBuilder
from pyproject_hooks import BuildBackendWarning

from wheelkiln.errors import Cancelled, WheelkilnError
from wheelkiln.runtime.base import Runtime
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.process import CommandFailed
from wheelkiln.toolchain.venv import Environment

DistributionKind = Literal["wheel", "sdist"]


class BuildBackend:
    """The backend of one source folder, run by the Python of a prepared environment."""

    def __init__(
        self,
        runtime: Runtime,
        environment: Environment,
        env: Mapping[str, str],
        source: Path,
        config_settings: Mapping[str, str | Sequence[str]] = {},
    ) -> None:
        self._settings = config_settings
        self._runtime = runtime
        self._env = env
        with _backend_errors():
            self._builder = ProjectBuilder(source, str(environment.python), self._run_hook)

    def extra_requirements(self, kind: DistributionKind) -> list[str]:
        """Return what the backend needs besides `build-system.requires`."""
        with _backend_errors():
            return sorted(self._builder.get_requires_for_build(kind, self._settings))

    def build(self, kind: DistributionKind) -> Path:
        """Build a wheel or an sdist, and return its path."""
        with _backend_errors():
            return Path(self._builder.build(kind, self._runtime.work / "built", self._settings))

    def _run_hook(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        """Run a hook's command in the runtime.

        The command names a script and a folder for the hook's input and output. A container
        sees neither, so both are copied into the work folder, and the output is copied back.
        """
        python, script, hook, exchange = cmd
        folder = self._runtime.work / "hook"
        remove_tree(folder)
        shutil.copytree(exchange, folder)
        argv = [python, shutil.copy(script, folder), hook, folder]
        env = {**self._env, **(extra_environ or {})}
        finished = self._runtime.run(argv, "the build", env=env, cwd=Path(cwd or "."))
        if not (folder / "output.json").exists():
            raise CommandFailed("the build ended early, and so", finished)
        shutil.copy(folder / "output.json", exchange)


@contextmanager
def _backend_errors() -> Iterator[None]:
    """Turn `build`'s exceptions into ours, and unwrap our own that it has wrapped."""
    try:
        yield
    except BuildBackendException as error:
        if isinstance(error.exception, WheelkilnError | Cancelled | OSError):
            raise error.exception from None
        detail = excerpt(getattr(error.exception, "traceback", ""))
        raise WheelkilnError(
            f"{error} Check [build-system] in the source's pyproject.toml.\n{detail}".strip()
        ) from None
    except BuildException as error:
        raise WheelkilnError(f"the source's pyproject.toml can't be built: {error}") from None


# `build` repeats the backend's warnings in this process, where they would garble the progress.
warnings.filterwarnings("ignore", category=BuildBackendWarning)
