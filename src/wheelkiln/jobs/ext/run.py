"""Runs the editable install through the launcher, unless it is up to date."""

import os
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.accelerators.cuda.library_supply import add_used
from wheelkiln.commands.shell import shell_command
from wheelkiln.commands.variables import input_variables
from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import project_name
from wheelkiln.config.request import repeat_command
from wheelkiln.environments.installation import Installation, pip_commands, write_commands
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import InstalledFramework
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.results import Outcome
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.host import BUILD_VARIABLES
from wheelkiln.sources import file_copies
from wheelkiln.sources.build_system import package_of
from wheelkiln.sources.listing import list_files, outermost_folder
from wheelkiln.steps.build_variables import Build, build_variables
from wheelkiln.steps.failed_build import run_build
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.system.process import CommandFailed

from .extension import NATIVE_SUFFIXES, WHERE, Extension, default_paths
from .stamp import InstallStamp
from .toolchain import ExtToolchain, declared_requirements, find_framework, fitting_toolchain

# In an isolated build the extension would be compiled against another torch.
_DEFAULT_COMMAND = "pip install --verbose --no-build-isolation --editable ."


def run_ext(run_context: RunContext, extension: Extension, job_context: JobContext) -> Outcome:
    """Install the project editable, with its extension compiled."""
    request, root, place = run_context.request, run_context.project.root, extension.place
    job_context.repeat = repeat_command(
        "ext",
        None,
        [*request.build_flags, ("verify-cache", request.run.verify_cache)],
    )
    source, environments = root / extension.source, run_context.dev_environments
    if not source.is_dir() or not (file_copies.is_package(source) or extension.table.command):
        raise WheelkilnError(
            f"{source} has no pyproject.toml or setup.py. Point {WHERE}.source at "
            "the folder that holds one."
        )
    with (
        run_context.cache.locked(
            root / OUTPUT_FOLDER / "ext", lambda: job_context.enter("waiting for another run")
        ),
        environments.open(place, environments.image_of(place, job_context), job_context) as (
            runtime,
            installation,
        ),
    ):
        return _Install(run_context, extension, job_context, runtime, installation).run()


def _is_linked(path: Path) -> bool:
    return path.is_symlink() and path.is_file()


class _Install:
    """One editable install into one environment."""

    def __init__(
        self,
        run_context: RunContext,
        extension: Extension,
        job_context: JobContext,
        runtime: Runtime,
        installation: Installation,
    ) -> None:
        self._run_context = run_context
        self._extension = extension
        self._job_context = job_context
        self._runtime = runtime
        self._installation = installation
        self._root = run_context.project.root
        self._source = self._root / extension.source
        self._stamp = InstallStamp(self._root)
        self._imports = runtime.work / "imports"

    @property
    def _framework(self) -> InstalledFramework | None:
        """The framework to build against. Installing requirements may add one."""
        return find_framework(self._run_context.project, self._extension, self._installation)

    def run(self) -> Outcome:
        inputs = self._inputs()
        where = "the active environment"
        if self._extension.place.cell or self._runtime.is_container:
            where = self._installation.prefix
        if self._is_current(inputs):
            return Outcome("skipped", f"it is up to date in {where}", up_to_date=True)
        last_packages = self._stamp.packages
        with self._stamp.rebuilding(self._source, self._run_context.cache.root):
            self._install_requirements(last_packages)
            self._job_context.enter("finding the toolchain")
            toolchain = self._find_toolchain()
            self._build(toolchain)
        self._reread_installation()
        files_read = self._files_read()
        wrote_library = any(".so" in Path(name).suffixes for name in self._stamp.written)
        compile_stats = self._job_context.compile_stats
        has_compiled = wrote_library or (compile_stats and compile_stats.files_done)
        if not has_compiled and not self._may_have_native_code():
            where += ", with no source to compile"
        elif not has_compiled:
            variable = self._extension.table.variable
            problem = f"the install compiled nothing. Does the build read {variable}?"
            self._run_context.accept("nothing-compiled", problem, self._job_context)
        key = f"{inputs} {self._environment_key(toolchain)}"
        self._stamp.passed(key, files_read, self._packages_key())
        return Outcome("passed", f"installed in {where}")

    def _may_have_native_code(self) -> bool:
        """Return whether the repository has native code, or a submodule that may hold some."""
        top = outermost_folder(self._source, self._root)
        files = list_files(top, self._run_context.cache.root)
        return any(name.endswith((*NATIVE_SUFFIXES, ".rs", ".gitmodules")) for name in files)

    def _is_current(self, inputs: str) -> bool:
        recorded_inputs, _, environment_key = self._stamp.key.partition(" ")
        return (
            not self._run_context.request.run.verify_cache
            and recorded_inputs == inputs
            and self._stamp.files_are_unchanged()
            and environment_key == self._environment_key(self._find_toolchain())
        )

    def _inputs(self) -> str:
        """Return a digest of the settings and of the watched files.

        `paths` may be too narrow, so native code and build files count whatever it says.
        """
        table = self._extension.table
        filters = [
            PathFilter(table.paths or []),
            PathFilter(default_paths(self._run_context.project.config)),
        ]
        written = self._stamp.written
        files = [
            name
            for name in list_files(self._root, self._run_context.cache.root)
            if name not in written and any(paths.matches(name) for paths in filters)
        ]
        settings = msgspec.to_builtins(msgspec.structs.replace(table, paths=None, archs=None))
        settings["env"] = input_variables(table, self._run_context.cache)
        # The build runs in the checkout, where it reads through links.
        linked = [file_digest(path) for path in map(self._root.joinpath, files) if _is_linked(path)]
        content = file_copies.hash_files(self._root, files)
        return make_key(__version__, str(self._root), settings, content, linked)

    def _environment_key(self, toolchain: ExtToolchain) -> str:
        """Return a digest of the Python environment, the framework and the toolchain."""
        installation, tools = self._installation, toolchain.tools
        source = (str(self._source), self._source.as_uri())
        return make_key(
            [installation.prefix, installation.version, installation.abi, self._runtime.scope],
            self._framework,
            # So that an uninstall, or a new environment in the same folder, shows.
            [text for text in installation.local_installs if any(s in text for s in source)],
            [tools.gcc, tools.cuda_home and tools.cuda_home.toolkit, toolchain.archs],
            [self._runtime.env.get(name) for name in BUILD_VARIABLES],
        )

    def _find_toolchain(self) -> ExtToolchain:
        config = self._run_context.project.config
        return fitting_toolchain(
            config, self._extension, self._runtime, self._installation, self._framework
        )

    def _reread_installation(self) -> None:
        self._installation = self._run_context.dev_environments.describe_again(
            self._extension.place, self._runtime
        )

    def _requirements(self) -> list[str]:
        """Return the build requirements. An installed framework is left as it is."""
        installed = self._framework
        declared = declared_requirements(self._run_context.project, self._extension)
        requirements = [
            text for text in declared if not (installed and package_of(text) == installed.name)
        ]
        packages = {*map(package_of, declared), installed.name if installed else None}
        for name, framework in FRAMEWORKS.items():
            if name in packages:
                requirements += framework.build_helpers
        return [*requirements, *self._extension.table.requires]

    def _packages_key(self) -> str:
        """Return a digest of the build requirements, and of the packages that are installed."""
        sites = map(Path, self._installation.sites)
        packages = sorted(str(path) for site in sites for path in site.glob("*-info"))
        return make_key(self._requirements(), packages, self._runtime.scope)

    def _install_requirements(self, last_packages: str) -> None:
        """Install the build requirements, unless the last build left all as it is now."""
        requirements = self._requirements()
        # pip installs a folder or a URL anew each time, and its content may have changed.
        are_named = not any("/" in text or text.startswith(".") for text in requirements)
        if not requirements or (are_named and last_packages == self._packages_key()):
            return
        self._job_context.enter("installing build requirements")
        argv = [self._installation.executable, "-m", "pip", "install", "--", *requirements]
        what = "installing the build requirements"
        self._runtime.run(argv, what, env=self._activation(), cwd=self._source)
        self._reread_installation()

    def _activation(self) -> dict[str, str]:
        """Return the variables that make `python` and `pip` those of the environment."""
        installation, runtime = self._installation, self._runtime
        commands: dict[str, list[str]] = {"python": [], "python3": [], **pip_commands(installation)}
        write_commands(runtime.work / "bin", installation.executable, commands)
        env = {"PATH": installation.search_path(runtime.work / "bin", runtime.env["PATH"])}
        if os.path.exists(f"{installation.prefix}/pyvenv.cfg"):
            env["VIRTUAL_ENV"] = installation.prefix
        if installation.bundled_pip:
            env["PYTHONPATH"] = self._prepend("PYTHONPATH", installation.bundled_pip, os.pathsep)
        if (installed := self._framework) and installed.version:
            # If the project's requirements replaced the framework, the binaries would not load.
            constraints = runtime.work / "constraints.txt"
            constraints.write_text(f"{installed.name}=={installed.version}\n", encoding="utf-8")
            env["PIP_CONSTRAINT"] = self._prepend("PIP_CONSTRAINT", constraints.as_uri(), " ")
        return env

    def _prepend(self, variable: str, value: str, separator: str) -> str:
        """Return a variable's value in the runtime, with `value` put in front."""
        return separator.join(filter(None, [value, self._runtime.env.get(variable)]))

    def _build(self, toolchain: ExtToolchain) -> None:
        job_context, table, runtime = self._job_context, self._extension.table, self._runtime
        installation, installed, home = (
            self._installation,
            self._framework,
            toolchain.tools.cuda_home,
        )
        if toolchain.why_these_archs:
            archs = " ".join(map(str, toolchain.archs))
            job_context.note(
                f"archs: {archs} ({toolchain.why_these_archs}), since none are configured"
            )
        if home:
            home.assemble(list(map(Path, installation.cuda_packages)))
            add_used(home, table.cuda_libraries, self._source)

        build = Build(
            # The launcher keeps each file's peak memory under this name.
            self._extension.wheel or project_name(self._source, {}),
            table,
            toolchain.archs,
            # The top of a wheel's copy, so that the two builds name files alike and share objects.
            outermost_folder(self._source, self._root),
            Path(installation.prefix),
            Path(installed.site if installed else installation.sites[0]),
            self._activation(),
        )
        options = self._run_context.step_options()
        env = {table.variable: "1"} | build_variables(build, toolchain.tools, options, job_context)
        # setuptools goes by timestamps, and overlooks headers.
        settings = runtime.work / "setuptools.cfg"
        settings.write_text("[build_ext]\nforce = 1\n", encoding="utf-8")
        env |= {"DIST_EXTRA_CONFIG": str(settings), "WHEELKILN_IMPORTS": str(self._imports)}

        command = table.command or _DEFAULT_COMMAND
        argv = shell_command(runtime, command, self._source)

        def install() -> None:
            if home and not (installed and FRAMEWORKS[installed.name].loads_cuda_runtime):
                # Nothing will have loaded CUDA's libraries, so the binary must find them itself.
                env["LD_RUN_PATH"] = os.pathsep.join(home.real_library_folders)
            runtime.run(argv, command, env=env, cwd=self._source)

        job_context.enter("building", compiles=True)
        run_build(install, toolchain.tools, self._source, self._explain)

    def _explain(self, failure: CommandFailed) -> WheelkilnError | None:
        """Return the error for an install that pip or Python says has failed for the framework."""
        for name, framework in FRAMEWORKS.items():
            is_missing = name not in self._installation.frameworks
            if is_missing and f"No module named '{name}'" in failure.output:
                return WheelkilnError(
                    f"the build needs {name}, and {self._installation.executable} has none. "
                    f"Install it, or give {WHERE} a cell, such as "
                    f'cell = {{ {name} = "{framework.example_version}" }}.'
                )
        installed = self._framework
        if installed and f"(constraint) {installed.name}==" in failure.output:
            return WheelkilnError(
                f"the project's requirements exclude {installed.name} {installed.version}, "
                "which is installed and is not replaced. Use an environment, cell or image with a "
                "version that they allow."
            )
        return None

    def _files_read(self) -> set[str]:
        """Return the headers that were included, and the project's imported modules."""
        compile_stats = self._job_context.compile_stats
        if compile_stats:
            compile_stats.update()
        imported = os.fsdecode(self._imports.read_bytes()) if self._imports.exists() else ""
        installed = (f"{self._installation.prefix}/lib/", f"{self._run_context.cache.root}/")
        modules = {
            path
            for path in imported.split("\0")
            if path.startswith(f"{self._root}/") and not path.startswith(installed)
        }
        return modules | (compile_stats.files_read if compile_stats else set())
