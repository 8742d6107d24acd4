"""The second step: builds a wheel with the package's own backend, or with its `build-command`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.library_supply import add_used
from wheelkiln.commands.shell import shell_command
from wheelkiln.environments.cell import environment_step, installed_distributions
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.launcher.api import linked_folder
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.sources import build_system
from wheelkiln.sources.changes import SourceChanges
from wheelkiln.toolchain.venv import Environment

from .backend import BuildBackend
from .base import Progress, SourceCopy, StepOptions
from .build_variables import Build, build_variables
from .cell_system import install_native_programs, write_meson_file
from .constraints import constrained, constraint_variables, naming_limits
from .failed_build import force_build_advice, run_build
from .toolchain import Toolchain

_OPTIONAL_FAILURE = re.compile(r"""building extension ["'](\S+)["'] failed""")


class BuildSetup(NamedTuple):
    """A cell in which a wheel or an sdist can be built, or a shell be opened."""

    target: WheelTarget
    source: SourceCopy
    toolchain: Toolchain
    options: StepOptions
    environment: Environment
    variables: Mapping[str, str]
    original: Path | None = None
    """A folder with the source as it was before its patches."""


class BuiltWheel(NamedTuple):
    """A wheel as its build gave it, with what its repair needs to know of that build."""

    path: Path
    site: Path | None = None
    """Where the build's requirements are installed."""
    library_path: str = ""
    """The build's LD_LIBRARY_PATH."""
    linked: Path | None = None
    """A folder with a copy of each binary that the build linked, if the launcher saw that."""
    package: Path | None = None
    """The folder that it was built in."""
    requirements: Sequence[str] = ()
    """Every package that the build's environment held, as `name==version`."""


def set_up_build(
    target: WheelTarget,
    source: SourceCopy,
    toolchain: Toolchain,
    options: StepOptions,
    progress: Progress,
    callers: Mapping[str, str] = {},
) -> BuildSetup:
    """Install the cell's framework in a new environment, and work out the build's variables.

    `callers` has variables that count like the table's `env`, for the build alone.
    """
    progress.enter(environment_step(target.cell))
    with naming_limits(target):
        limited = toolchain._replace(runtime=constrained(toolchain.runtime, target))
        environment = limited.new_environment(options)

    folders = source.root, environment.path, environment.site
    described = Build(
        target.name,
        msgspec.structs.replace(target.wheel, env={**callers, **target.wheel.env}),
        target.archs,
        *folders,
        environment.activation(),
        target.varying_axes,
    )
    env = {"BUILD_EXT": "1"} | build_variables(described, toolchain, options, progress)
    env |= constraint_variables(toolchain.runtime, target)

    home, framework = toolchain.cuda_home, framework_of(target.cell)
    for name, ours in home.search_variables().items() if home else ():
        if name in callers:
            # A shell sets these for other libraries, and still expects CUDA to be found.
            env[name] = os.pathsep.join(filter(None, [ours, env[name]]))
    if home and not (framework and framework.loads_cuda_runtime):
        # As on a machine with CUDA, the build can link against and run what it has compiled.
        libraries = [env.get("LD_LIBRARY_PATH"), home.library_folder, home.driver_folder]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, filter(None, libraries)))
    return BuildSetup(target, source, toolchain, options, environment, env)


def build(setup: BuildSetup, progress: Progress) -> BuiltWheel:
    """Install the build requirements, and build the wheel."""
    table, toolchain, package = setup.target.wheel, setup.toolchain, setup.source.package
    install_build_requirements(setup, progress)

    log = toolchain.runtime.log
    start = log.size()
    try:
        if table.before_build:
            run_build(partial(_run_before_build, setup, progress), toolchain, package)
        changes = find_changes(setup)
        builder = _run_build_command if table.build_command else _run_backend
        wheel = run_build(partial(builder, setup, progress), toolchain, package)
    finally:
        setup.environment.check_shared_files()
    require_changes(changes, wheel, package)

    for name in dict.fromkeys(_OPTIONAL_FAILURE.findall(log.read_from(start))):
        problem = (
            f"the optional extension {name} failed to compile, so the wheel lacks it. "
            "The job's log has the error."
        )
        setup.options.accept("missing-extension", problem, progress)

    linked = Path(linked_folder(str(toolchain.launcher_folder))) if table.launcher else None
    library_path = setup.variables.get("LD_LIBRARY_PATH", "")
    site = setup.environment.site
    # Read after the build, since its commands may install packages too.
    installed = installed_distributions([str(site)])
    requirements = [f"{name}=={installed[name].version}" for name in sorted(installed)]
    return BuiltWheel(wheel, site, library_path, linked, package, requirements)


def find_changes(setup: BuildSetup) -> SourceChanges | None:
    """Return what `patches` and `before-build` have done to the source, if the wheel has either."""
    table = setup.target.wheel
    if setup.original and (table.patches or table.before_build):
        return SourceChanges(setup.original, setup.source.root)
    return None


def require_changes(changes: SourceChanges | None, wheel: Path, package: Path) -> None:
    """Raise if a wheel holds a file as it was before `patches` or `before-build` changed it."""
    if changes and (missing := changes.missing_from(wheel)):
        raise WheelkilnError(
            f"the wheel holds {missing[0]} as it was before patches or before-build changed it, so "
            "it was downloaded, or its build wrote that file again. "
            f"{force_build_advice(package)}"
        )


def install_build_requirements(
    setup: BuildSetup, progress: Progress, more_tools: Sequence[str] = ()
) -> None:
    """Install what the package declares, what its table adds, and the usual build tools."""
    progress.enter("installing build requirements")
    with naming_limits(setup.target):
        setup.environment.install_pinned_wheels(setup.options.needed_wheels)

    runtime = setup.toolchain.runtime
    tools = dict.fromkeys([*_undeclared_tools(setup), *more_tools])
    if "cmake" in tools and runtime.is_container and runtime.which("cmake"):
        # An image's own tools are the ones that its user chose.
        del tools["cmake"]
    declared = build_system.build_requirements(setup.source.package)
    _install(setup, [*declared, *tools, *setup.target.wheel.requires])


def _undeclared_tools(setup: BuildSetup) -> list[str]:
    """Return the tools that a build may use without declaring them."""
    table, framework = setup.target.wheel, framework_of(setup.target.cell)
    commands = table.before_build + table.build_command
    tools = list(framework.build_helpers if framework else ())
    if setup.target.cell.cuda:
        tools.append("ninja")
    if build_system.uses_cmake(setup.source.package, commands):
        tools += ["cmake", "ninja"]
    # Without its own pip, a command would run the caller's, and install outside the cell.
    return [*tools, "pip"] if commands else tools


def _install(setup: BuildSetup, requirements: Iterable[str]) -> None:
    """Install build requirements. The cell's framework replaces any requirement on it."""
    axis, environment, to_install = setup.target.cell.framework, setup.environment, []
    for text in requirements:
        if axis and build_system.package_of(text) == axis.name:
            version = environment.version_of(axis.name)
            setup.toolchain.runtime.log.write(f"the cell's {axis.name} {version} replaces {text!r}")
        else:
            to_install.append(text)

    with naming_limits(setup.target):
        what = "installing the build requirements"
        environment.install(to_install, what, cwd=setup.source.package)
        if setup.toolchain.emulator:
            install_native_programs(setup.toolchain, environment)
    environment.make_private()
    environment.keep_bytecode_of(["setuptools"])
    if home := setup.toolchain.cuda_home:
        # The requirements may have brought more of CUDA's libraries.
        home.assemble(sorted(environment.site.glob(cuda.PACKAGE_FOLDERS)))
        add_used(home, setup.target.wheel.cuda_libraries, setup.source.package)


def _run_before_build(setup: BuildSetup, progress: Progress) -> None:
    progress.enter("running before-build")
    runtime, folder = setup.toolchain.runtime, setup.source.package
    argv = shell_command(runtime, setup.target.wheel.before_build, folder)
    credentials = runtime.indexes.env() if setup.options.is_own_source else {}
    runtime.run(argv, "before-build", env={**credentials, **setup.variables}, cwd=folder)


def _run_backend(setup: BuildSetup, progress: Progress) -> Path:
    folder, environment = setup.source.package, setup.environment
    settings = build_system.default_config_settings(folder) | setup.target.wheel.config_settings
    if setup.toolchain.emulator and build_system.backend_of(folder) == "mesonpy":
        own = settings.get("setup-args", [])
        cross_file = f"--cross-file={write_meson_file(setup.toolchain)}"
        settings["setup-args"] = [cross_file, *([own] if isinstance(own, str) else own)]
    backend = BuildBackend(setup.toolchain.runtime, environment, setup.variables, folder, settings)
    must_ask = build_system.may_require_more(folder, environment.site)
    if must_ask and (more := backend.extra_requirements("wheel")):
        _install(setup, more)

    progress.enter("building", compiles=True)
    return backend.build("wheel")


def _run_build_command(setup: BuildSetup, progress: Progress) -> Path:
    target, runtime, folder = setup.target, setup.toolchain.runtime, setup.source.package
    output, build_cache = (
        runtime.work / "built",
        runtime.cache.used(runtime.cache.builds / target.name),
    )
    output.mkdir(exist_ok=True)
    env = {"WHEELKILN_OUTPUT": str(output), "WHEELKILN_BUILD_CACHE": str(build_cache)}
    if target.nightly:
        env["NIGHTLY_TIME"] = target.nightly.time

    progress.enter("building", compiles=True)
    argv = shell_command(runtime, target.wheel.build_command, folder)
    runtime.run(argv, "build-command", env={**env, **setup.variables}, cwd=folder)

    found = list(output.glob("*.whl"))
    if len(found) != 1:
        raise WheelkilnError(
            f"build-command left {len(found)} wheels in $WHEELKILN_OUTPUT, not one."
        )
    return found[0]
