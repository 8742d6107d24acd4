"""The `build` command."""

import os
import re
import shlex
import signal
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.devices import capabilities, find_gpus
from wheelkiln.accelerators.cuda.scripts.driver import Driver
from wheelkiln.cli.options import parse_cores
from wheelkiln.commands.secret_variables import hide_configured_secrets
from wheelkiln.config.project import (
    PACKAGE_NAME,
    TABLE,
    Project,
    corpus_table,
    normalise,
    overlay,
    project_of_one_wheel,
    recipes,
)
from wheelkiln.config.request import ActiveEnvironment, Request, RunOptions
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import Folder, Release, SourceSpec, guess_name, parse_source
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
from .table import Keys, OwnTable, find_own_table, how_to_set, read_flags
from .variables import callers_variables, fit_to_cuda

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build")
# For a package with no framework, the first of these that fits the driver and the GPUs is used.
_CUDAS = ("13.0", "12.8", "12.9", "11.8")


class BuildOptions(NamedTuple):
    """The command line of `wheelkiln build`."""

    spec: str
    install: bool
    python: str | None
    archs: list[str]
    cuda: str | None
    settings: list[str]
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
    except ConfigError as error:
        if TABLE not in str(error):
            raise
        raise ConfigError(f"{error}\n{how_to_set(str(error))}") from error


class _Build:
    """One run of the command."""

    def __init__(self, root: Path, options: BuildOptions, host: Host, terminal: Terminal) -> None:
        self._root = root
        self._options = options
        self._host = host
        self._terminal = terminal
        self._flags = read_flags(options.settings, root)
        self._environment = UserEnvironment(host, options.python)

    @cached_property
    def _capabilities(self) -> list[str]:
        """Those of this machine's GPUs. A container may have the driver without nvidia-smi."""
        listed = capabilities(find_gpus().gpus)
        return listed or sorted({f"{major}.{minor}" for major, minor in Driver().gpus()})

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
            self._terminal.say(how_to_set("\n".join(record.detail for _, record in result.jobs)))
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
        spec = parse_source(table["source"], self._root, "SPEC")
        keys = Keys(table, {})
        if own := self._find_own_table(spec):
            name, keys = own.name, keys.extended(own.keys)
        keys = keys.extended(self._flags)
        own_archs = keys.wheel.pop("archs", [])

        # Only the build files are read here, so none of a folder's files need be listed as inputs.
        source = Sources(host.cache, host.indexes, self._root).get(spec, host.log, paths=())
        framework = self._choose_framework(name, source)
        version = self._choose_cuda(framework, own_archs)
        project = self._project(name, keys, framework, version)

        if version != CPU:
            archs, why = self._choose_archs(project, version, own_archs)
            request.archs = list(map(str, archs))
            say(f"GPU architectures: {' '.join(request.archs)} ({why})")
        is_copied = framework and can_be_copied(framework.name, installation.sites)
        if framework and not is_copied:
            say(f"This {framework.name} can't be copied, so the build downloads the same version.")
        request.active = ActiveEnvironment(
            command=shlex.join(["wheelkiln", *sys.argv[1:]]),
            sites=installation.sites if is_copied else [],
            variables=self._choose_variables(project.config.wheels[name], own, version),
            root=str(own.root if own else _root_of_paths(spec, self._root)),
        )
        return project, request

    def _find_own_table(self, spec: SourceSpec) -> OwnTable | None:
        """Return a folder's table. That of a download is for its authors' CI, and is not read."""
        own = find_own_table(spec.path, self._root) if isinstance(spec, Folder) else None
        if own:
            hide_configured_secrets(own.config)
            file = os.path.relpath(own.root / "pyproject.toml")
            self._terminal.say(f"Using the keys of {own.name} in {file}")
            if own.unused:
                self._terminal.warn(f"only `nox -s wheels` uses its {' and '.join(own.unused)}")
        return own

    def _project(
        self, name: str, keys: Keys, framework: InstalledFramework | None, version: str
    ) -> Project:
        """Return the configuration of the one cell, and say what that is built for."""
        installation = self._environment.installation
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

        top = overlay(keys.top, {"compat": compat})
        # The wheel is for this machine, and may use its libraries.
        table = {"compiler": "installed"} | keys.wheel | {"matrix": matrix}
        project = project_of_one_wheel(self._root, name, table, top)
        hide_configured_secrets(project.config)
        source = keys.wheel["source"]
        self._terminal.say(f"Building {source} for {installation.prefix}: {', '.join(built_for)}")
        return project

    def _choose_variables(self, wheel: Wheel, own: OwnTable | None, version: str) -> dict[str, str]:
        """Return the caller's variables for the build, and remove from `env` what they outrank."""
        say = self._terminal.say
        variables, secrets = callers_variables(own.config if own else Config(), wheel.pass_env)
        if withheld := [name for name in secrets if name not in wheel.env]:
            say(f"Kept from the build as secrets, unless pass-env names them: {' '.join(withheld)}")
        if "CUDA_HOME" not in wheel.env:
            variables = fit_to_cuda(variables, version, self._host, say)
        if home := variables.pop("CUDA_HOME", None):
            wheel.env["CUDA_HOME"] = home

        # Every shell has a PATH, so having one is no choice against the table's.
        for name in sorted(wheel.env.keys() - self._flags.wheel.get("env", {}).keys() - {"PATH"}):
            if variables.get(name, wheel.env[name]) != wheel.env[name]:
                say(f"Your {name} replaces the one in the wheel's env.")
                del wheel.env[name]
                wheel.pass_env.append(name)
        return variables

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

    def _choose_cuda(self, framework: InstalledFramework | None, own_archs: list[str]) -> str:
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
        return asked or (framework and framework.cuda) or self._cuda_for_gpus(own_archs)

    def _cuda_for_gpus(self, own_archs: list[str]) -> str:
        """Return the newest CUDA that the driver runs, and that compiles for the chosen GPUs."""
        newest = Driver().cuda()
        runnable = [v for v in _CUDAS if not newest or Version(v).major <= newest[0]] or _CUDAS[-1:]
        listed, where = self._listed_archs(own_archs)
        codes = {arch.code for arch in cuda.read_archs(listed, where)} if listed else set()
        for version in runnable:
            if codes.issubset(cuda.release_of(version, Config()).archs.split()):
                return version
        # `_choose_archs` then says which GPU this one lacks.
        return runnable[0]

    def _choose_archs(
        self, project: Project, version: str, own: list[str]
    ) -> tuple[list[Arch], str]:
        """Return the architectures to build for, and where they come from."""
        listed, where = self._listed_archs(own)
        if not listed:
            return cuda.default_archs(version), "no GPU was found; --archs names fewer"
        archs = cuda.read_archs(listed, where)
        cuda.check_archs(archs, version, project.config, where)
        return archs, f"from {where}"

    def _listed_archs(self, own: list[str]) -> tuple[list[str], str]:
        """Return the first list of architectures that there is, and where it comes from.

        `own` is the list in the wheel's table, which is for all the GPUs of the package's users.
        """
        variable = cuda.ARCH_LIST_VARIABLE
        choices = {
            "--archs": self._options.archs,
            "--set archs": self._flags.wheel.get("archs"),
            variable: list(filter(None, [os.environ.get(variable)])),
            "this machine's GPUs": self._capabilities,
            "the table's archs": own,
        }
        return next(((listed, where) for where, listed in choices.items() if listed), ([], ""))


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


def _root_of_paths(spec: SourceSpec, current: Path) -> Path:
    """Return the folder that `paths` start at, for a source that has no table."""
    if isinstance(spec, Folder) and not spec.path.is_relative_to(current.resolve()):
        return spec.path
    return current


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
