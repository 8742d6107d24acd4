"""The `build` command."""

import os
import re
import shlex
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.devices import capabilities, find_gpus
from wheelkiln.accelerators.cuda.scripts.driver import driver_cuda
from wheelkiln.cli.options import parse_cores
from wheelkiln.config.project import (
    PACKAGE_NAME,
    Project,
    corpus_table,
    normalise,
    project_of_one_wheel,
    recipes,
)
from wheelkiln.config.request import ActiveEnvironment, Request, RunOptions
from wheelkiln.config.sources import Release, guess_name, parse_source
from wheelkiln.environments.cell import can_be_copied
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import InstalledFramework
from wheelkiln.indexes.settings import Indexes, read_indexes
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix.cells import read_matrix
from wheelkiln.model.cell import CPU, this_platform
from wheelkiln.report.terminal import Terminal
from wheelkiln.run import pipeline
from wheelkiln.runtime.host import Host
from wheelkiln.sources.resolve import Source, Sources
from wheelkiln.sources.sdist_download import newest_sdist
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

from .environment import UserEnvironment

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build")
# For a package with no framework: the CUDA to use under each major version that a driver allows.
_CUDA_FOR_DRIVER = {11: "11.8", 12: "12.8", 13: "13.0"}


class BuildOptions(NamedTuple):
    """The command line of `wheelkiln build`."""

    spec: str
    install: bool
    python: str | None
    archs: list[str]
    cuda: str | None
    jobs: str | None
    dry_run: bool


def build_for_environment(root: Path, options: BuildOptions) -> int:
    """Build a wheel into `wheelhouse/` below `root`, and return the exit status."""
    cache, terminal = Cache(), Terminal()
    try:
        with cache.in_use(), tempfile.TemporaryDirectory() as work:
            host = Host(cache, read_indexes(), Log(), Path(work), this_platform())
            return _Build(root, options, host, terminal).run()
    except KeyboardInterrupt:
        terminal.say("Interrupted. The same command goes on from the files that are compiled.")
        return 128 + signal.SIGINT


class _Build:
    """One run of the command."""

    def __init__(self, root: Path, options: BuildOptions, host: Host, terminal: Terminal) -> None:
        self._root = root
        self._options = options
        self._host = host
        self._terminal = terminal
        self._environment = UserEnvironment(host, options.python)

    def run(self) -> int:
        options, environment = self._options, self._environment
        if options.install:
            environment.check_writable()
        with process.supervision():
            project, request = self._plan()
        if options.dry_run:
            return 0

        pipeline.discard_last_results("wheels", self._root)
        result = pipeline.run_project("wheels", project, request)
        if not result.succeeded:
            return 1

        [wheel] = result.wheels.values()
        shown = os.path.relpath(wheel)
        if options.install:
            environment.install(wheel)
            self._terminal.say(f"Installed {shown} into {environment.installation.prefix}.")
        else:
            self._terminal.say(f"To install it: {environment.install_command(shown)}")
        if options.install and (unmet := environment.unmet_requirements(wheel)):
            self._terminal.warn(
                "nothing else was changed, so some of its requirements are not met. To meet them: "
                + environment.install_command(*unmet)
            )
        return 0

    def _plan(self) -> tuple[Project, Request]:
        """Return the configuration and the request of the one cell, and say what that is."""
        options, host, say = self._options, self._host, self._terminal.say
        installation = self._environment.installation
        request = Request(run=RunOptions(jobs=parse_cores(options.jobs) if options.jobs else None))
        name, table = _read_spec(options.spec, self._root, host.indexes)
        sources = Sources(host.cache, host.indexes, self._root)
        source = sources.get(parse_source(table["source"], self._root, "SPEC"), host.log)
        framework = self._choose_framework(name, source)
        version = self._choose_cuda(framework)

        matrix = {"python": [self._environment.python], "cuda": [version]}
        compat: dict[str, Any] = {}
        built_for = [f"Python {installation.version}"]
        if framework:
            release = Version(framework.version or "0")
            matrix[framework.name] = [release.public]
            # It is installed, so this combination exists, whatever our own data says.
            exists = {"python": matrix["python"], "cuda": [version], "aarch64-cuda": [version]}
            compat[framework.name] = {f"{release.major}.{release.minor}": exists}
            built_for.append(f"{framework.name} {release}")
        built_for.append("no CUDA" if version == CPU else f"CUDA {version}")
        project = project_of_one_wheel(self._root, name, table | {"matrix": matrix}, compat)
        say(f"Building {table['source']} for {installation.prefix}: {', '.join(built_for)}")

        if version != CPU:
            archs, why = self._choose_archs(project, version)
            request.archs = list(map(str, archs))
            say(f"GPU architectures: {' '.join(request.archs)} ({why})")
        is_copied = framework and can_be_copied(framework.name, installation.sites)
        if framework and not is_copied:
            say(f"This {framework.name} can't be copied, so the build downloads the same version.")
        command = shlex.join(["wheelkiln", *sys.argv[1:]])
        request.active = ActiveEnvironment(
            command=command, sites=installation.sites if is_copied else []
        )
        return project, request

    def _choose_framework(self, name: str, source: Source) -> InstalledFramework | None:
        """Return the installed framework that the package is for, if it is for one."""
        installed = {found.name: found for found in self._environment.frameworks()}
        named = _named_frameworks(source)
        if found := next((installed[other] for other in named if other in installed), None):
            return found
        if needed := next((other for other in named if _imports_when_built(source, other)), None):
            raise ConfigError(
                f"{name} is built against {needed}, which {self._environment.installation.prefix} "
                f"doesn't have. Install the {needed} that you want first, activate the "
                "environment that has it, or name that with --python."
            )
        return None

    def _choose_cuda(self, framework: InstalledFramework | None) -> str:
        asked = self._options.cuda
        if asked:
            asked = read_matrix({}, "--cuda", {"cuda": [asked]})[0].values["cuda"]
        if framework and FRAMEWORKS[framework.name].loads_cuda_runtime:
            own = framework.cuda or CPU
            if asked and asked.partition(".")[0] not in (own.partition(".")[0], CPU):
                raise ConfigError(
                    f"--cuda {asked} doesn't fit the installed {framework.name}, which is built "
                    f"for {own}. Leave the option out, or install another {framework.name}."
                )
            return asked or own
        default = _CUDA_FOR_DRIVER[driver_cuda() or max(_CUDA_FOR_DRIVER)]
        return asked or (framework and framework.cuda) or default

    def _choose_archs(self, project: Project, version: str) -> tuple[list[Arch], str]:
        """Return the architectures to build for, and where they come from."""
        variable = cuda.ARCH_LIST_VARIABLE
        choices = {
            "--archs": self._options.archs,
            variable: list(filter(None, [os.environ.get(variable)])),
            "this machine's GPUs": capabilities(find_gpus().gpus),
        }
        for where, listed in choices.items():
            if listed:
                archs = cuda.read_archs(listed, where)
                cuda.check_archs(archs, version, project.config, where)
                return archs, f"from {where}"
        return cuda.default_archs(version), "no GPU was found; --archs names fewer"


def _read_spec(spec: str, root: Path, indexes: Indexes) -> tuple[str, dict[str, Any]]:
    """Return the name of the wheel, and its table without a matrix.

    As under pip, a bare name is that of a package on the index, even if a folder has it too.
    """
    spec = spec.strip()
    if PACKAGE_NAME.fullmatch(spec) and not (root / spec).is_file():
        name = normalise(spec)
        known = recipes().get(name, {})
        spec = known.get("source") or f"{name}=={newest_sdist(name, indexes)}"
    else:
        name = guess_name(parse_source(spec, root, "SPEC"))
    is_release = isinstance(parse_source(spec, root, "SPEC"), Release)
    table = corpus_table(name) if is_release else {}
    return name, table | {"source": spec}


def _named_frameworks(source: Source) -> list[str]:
    """Return the frameworks that a package's build files name, the most often named first."""
    folder = source.root / source.subdirectory
    files = filter(Path.is_file, (folder / name for name in _BUILD_FILES))
    text = b"\n".join(file.read_bytes() for file in files).lower()
    counts = {
        name: len(re.findall(rb"(?<![a-z])%b(?![a-z])" % name.encode(), text))
        for name in FRAMEWORKS
    }
    return sorted(filter(counts.__getitem__, counts), key=counts.__getitem__, reverse=True)


def _imports_when_built(source: Source, framework: str) -> bool:
    """Return whether a package's `setup.py` imports a framework."""
    setup = source.root / source.subdirectory / "setup.py"
    statement = rb"(?m)^\s*(?:from|import(?: [\w. ]+,)*) +%b\b" % framework.encode()
    return setup.is_file() and re.search(statement, setup.read_bytes()) is not None
