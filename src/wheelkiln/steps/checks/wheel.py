"""The checks that a wheel must pass to reach `wheelhouse/`. None needs a GPU."""

import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.device_code import check_device_code
from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.commands.shell import shell_command
from wheelkiln.commands.suite_counts import SuiteCounter, only_skipped, ran_nothing
from wheelkiln.commands.variables import own_variables
from wheelkiln.config.globs import PathFilter
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS, framework_of
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.system import process
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.files import write_json
from wheelkiln.system.process import CommandFailed
from wheelkiln.system.units import counted
from wheelkiln.wheels.binaries import Binary, UnpackedWheel, is_provided, is_relocatable

from .abi import audit_stable_abis, has_stable_abi
from .failures import explain_import, failed_check
from .hidden_source import hide_package_source
from .packages import has_code, packages_to_import

_SYMBOLS_SHOWN = 5
_LDD_LINE = re.compile(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", re.MULTILINE)
# std::string under the old ABI is the abbreviation `Ss`; under the new one it is in `__cxx11`.
_STRING_OF_EITHER_ABI = re.compile(r"__cxx11|cxx11|Ss")

Check = tuple[str, bool, Callable[[], None]]
"""A check's name, whether it applies, and the function that raises if it fails."""


class Checks:
    """Checks one repaired wheel. `results` then has each check's status, for the manifest."""

    def __init__(self, cell_build: CellBuild, wheel: UnpackedWheel) -> None:
        self._cell_build = cell_build
        self._wheel = wheel
        self._framework = framework_of(cell_build.target.cell)
        self._binaries = wheel.binaries
        self._hidden_source = cell_build.work / "src.hidden"
        self._background = ThreadPoolExecutor(max_workers=1)
        self.results: dict[str, str] = {}
        self.cxx11_abi: bool | None = None
        self.test_counts: dict[str, int] | None = None
        """How many of `test-command`'s tests had each outcome, if it ran a suite."""
        self._loaded_files: set[str] = set()
        """The names of the files that the import check's process had mapped."""

    def run(self) -> None:
        """Run the checks that apply, in order, and raise an error at the first failure."""
        cell_build = self._cell_build
        cell_build.job_context.enter("checking")
        skipped, home = cell_build.target.wheel.skip_checks, cell_build.compilers.cuda_home
        if home and self._needs_driver() and not home.driver_folder.exists():
            # A cell that only checks another's wheel has not made the driver's stub yet.
            cell_build.compilers.link_cuda_home([], cell_build.source_folder)
        if "auditwheel" in skipped:
            self.results["auditwheel"] = "skipped"
        try:
            for name, applies, check in self._checks():
                runs = applies and name not in skipped
                if runs:
                    self._run_one(name, check)
                elif name == "install":
                    # The later checks need the wheel itself.
                    self._install(with_requirements=False)
                self.results[name] = "passed" if runs else "skipped"
        finally:
            self._show_source()
            self._background.shutdown()
        cell_build.environment.check_shared_files()
        if ran_nothing(self.test_counts):
            self.results["test-command"] = "skipped"
        if skipped:
            cell_build.job_context.warn(f"skip-checks leaves out: {', '.join(skipped)}")

    def _checks(self) -> list[Check]:
        cell_build, native = self._cell_build, bool(self._binaries)
        audit = partial(audit_stable_abis, self._wheel, cell_build.target.cell)
        declares_stable_abi = native and has_stable_abi(self._wheel, cell_build.target.cell)
        return [
            ("code", True, self._check_code),
            ("libraries", native, self._check_libraries),
            ("rpath", native, self._check_search_paths),
            ("tags", native, self._check_tags),
            *([("abi", True, audit)] if declares_stable_abi else []),
            ("archs", self._must_check_archs(), self._check_archs),
            ("twine", True, self._check_metadata),
            ("install", True, self._install),
            ("symbols", native, self._check_symbols),
            ("import", True, self._import),
            ("test-command", bool(cell_build.target.wheel.test_command), self._run_test_command),
        ]

    def _run_one(self, name: str, check: Callable[[], None]) -> None:
        try:
            check()
        except DiskFull:
            raise
        except WheelkilnError as error:
            self._cell_build.environment.check_shared_files()
            raise failed_check(name, str(error)) from None

    def _check_code(self) -> None:
        if not (self._binaries or has_code(self._wheel.wheel)):
            raise WheelkilnError(
                "the wheel holds no code. Tell the build backend where the package is."
            )

    def _check_libraries(self) -> None:
        bundled = [
            binary.name
            for binary in self._binaries
            if not binary.module
            and any(is_provided(n, self._framework) for n in (binary.path.name, binary.soname))
        ]
        if bundled:
            raise WheelkilnError(
                f"the wheel bundles {', '.join(bundled)}. The framework and NVIDIA's packages "
                "provide these, and a second copy would clash with theirs. Leave them out."
            )

    def _check_search_paths(self) -> None:
        for binary in self._binaries:
            for entry in binary.search_path:
                if not is_relocatable(entry):
                    raise WheelkilnError(f"{binary.name} has the build path {entry!r} in its RPATH")

    def _check_tags(self) -> None:
        """Refuse a module whose file name lets fewer Pythons import it than the wheel claims."""
        abi = self._wheel.wheel.stem.split("-")[-2]
        for binary in self._binaries:
            only = re.search(r"\.cpython-(\d+t?)-", binary.path.name)
            if binary.module and only and abi != f"cp{only[1]}":
                raise WheelkilnError(
                    f"the wheel's ABI tag is {abi}, but only cp{only[1]} imports {binary.name}. "
                    "Build the module for the limited API (py_limited_api=True on the Extension), "
                    "or remove the wheel's own tag."
                )

    def _must_check_archs(self) -> bool:
        """Return False without CUDA, and for bindings that call CUDA but have no kernels."""
        cell = self._cell_build.target.cell
        if cell.is_cpu or any(binary.has_device_code for binary in self._binaries):
            return cell.is_cpu or bool(cell.cuda)
        needed = (name for binary in self._binaries for name in binary.needed)
        calls_cuda = any(name == cuda.DRIVER_LIBRARY or library_of_file(name) for name in needed)
        # If the source has kernels, a build that links CUDA and leaves them out has gone wrong.
        sources = self._cell_build.source_folder.rglob("*")
        has_kernels = calls_cuda and any(path.suffix in cuda.KERNEL_SUFFIXES for path in sources)
        return bool(cell.cuda) and (has_kernels or not calls_cuda)

    def _check_archs(self) -> None:
        cell_build = self._cell_build
        with_kernels = [binary for binary in self._binaries if binary.has_device_code]
        if not cell_build.compilers.toolkit:
            if with_kernels:
                raise WheelkilnError(
                    f"the cell is for the CPU, but {with_kernels[0].name} holds device code: the "
                    "build found this machine's own CUDA. Build it in an image that has none."
                )
            return
        if not with_kernels:
            raise WheelkilnError(
                "the cell has CUDA, but the wheel holds no device code. If setup.py compiles its "
                "kernels only on request, set that variable in the wheel's env. If it has none, "
                "give the wheel a matrix without cuda."
            )
        not_ours = PathFilter(["*.libs/*", *cell_build.target.wheel.prebuilt])
        for binary in (b for b in with_kernels if not not_ours.matches(b.name)):
            check_device_code(
                cell_build.runtime,
                cell_build.compilers.toolkit,
                binary.path,
                binary.name,
                cell_build.target.archs,
            )

    def _check_metadata(self) -> None:
        argv = [sys.executable, "-m", "twine", "--no-color", "check", str(self._wheel.wheel)]
        process.run(argv, self._cell_build.runtime.log, "twine check", cwd=self._cell_build.work)

    def _install(self, *, with_requirements: bool = True) -> None:
        """Install the wheel in a new environment, with the source and the old one gone."""
        cell_build = self._cell_build
        cell_build.source_root.rename(self._hidden_source)
        # Removing thousands of files can wait on the disk for seconds, so the checks go on.
        old_environment = cell_build.environment.path.rename(cell_build.work / "env.removed")
        self._background.submit(remove_tree, old_environment)
        cell_build.new_environment()
        cell_build.install_needed_wheels()
        try:
            cell_build.environment.install_wheel(
                self._wheel.wheel, with_requirements=with_requirements
            )
        except CommandFailed as failure:
            if "No solution found" not in failure.output:
                raise
            raise WheelkilnError(
                f"{failure}\nIf a requirement is stale, replace-dependencies can loosen it, as in "
                '{ numpy = "numpy" }, or remove it.'
            ) from None
        cell_build.environment.watch()

    def _show_source(self) -> None:
        if self._hidden_source.exists():
            self._hidden_source.rename(self._cell_build.source_root)

    def _installed(self, binary: Binary) -> Path:
        return self._cell_build.environment.site / binary.installed_name

    def _entry_points(self) -> list[Binary]:
        """Return the extension modules, and the libraries that no other binary loads.

        The other libraries can't be checked alone: they may use symbols of the one that loads them.
        """
        needed = {name for binary in self._binaries for name in binary.needed}
        libraries = [b for b in self._binaries if b.is_library and self._installed(b).exists()]
        return [binary for binary in libraries if binary.module or binary.soname not in needed]

    def _needs_driver(self) -> bool:
        return any(name in cuda.DRIVER_LIBRARIES for b in self._binaries for name in b.needed)

    def _user_env(self) -> dict[str, str]:
        """Return a user's variables. Of CUDA they lend the wheel only a stub of the driver."""
        home = self._cell_build.compilers.cuda_home
        driver = str(home.driver_folder) if home and self._needs_driver() else ""
        return self._cell_build.environment.activation() | {"LD_LIBRARY_PATH": driver}

    def _check_symbols(self) -> None:
        cell_build, site = self._cell_build, self._cell_build.environment.site
        env = self._user_env()
        # A package that imports its framework first finds the framework's libraries loaded.
        folders = [site / name for known in FRAMEWORKS.values() for name in known.library_folders]
        if any((site / name).is_dir() for name, f in FRAMEWORKS.items() if f.loads_cuda_runtime):
            folders += sorted(site.glob(f"{cuda.PACKAGE_FOLDERS}lib"))
        search_path = [*map(str, folders), env["LD_LIBRARY_PATH"]]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))
        for binary in self._entry_points():
            report = cell_build.work / "tmp/ldd.txt"
            script = 'ldd -r "$1" > "$2" 2>&1'
            argv = ["sh", "-c", script, "sh", str(self._installed(binary)), str(report)]
            # The loader may crash on a missing library, once it has reported it.
            status = cell_build.runtime.run(argv, "ldd", env=env, check=False).status
            text = report.read_text(encoding="utf-8", errors="replace")
            if libraries := _missing_libraries(text, site):
                raise WheelkilnError(
                    f"{binary.name} needs {', '.join(dict.fromkeys(libraries))}, which neither the "
                    "wheel nor its requirements provide. Add the package that has it to them."
                )
            if status:
                raise WheelkilnError(f"ldd can't load {binary.name}:\n{excerpt(text)}")
            # The interpreter provides Python's own; the import check covers those.
            undefined = re.findall(r"undefined symbol: (?!_?Py)([^\s,]+)[^(]*\((.*)\)", text)
            ours = {str(self._installed(b).resolve()) for b in self._binaries}
            symbols = [name for name, file in undefined if os.path.realpath(file) in ours]
            if symbols:
                raise WheelkilnError(self._explain_symbols(binary, list(dict.fromkeys(symbols))))

    def _explain_symbols(self, binary: Binary, symbols: list[str]) -> str:
        cell_build = self._cell_build
        shown = symbols[:_SYMBOLS_SHOWN]
        readable = (cell_build.runtime.ask(["c++filt", *shown]) or "\n".join(shown)).splitlines()
        provider = cell_build.framework_label or "its libraries"
        fix = "A source file or a library is probably missing from the extension."
        if cell_build.framework_version and any(map(_STRING_OF_EITHER_ABI.search, symbols)):
            fix = (
                f"It may be built for the other C++ ABI than {provider}: remove any "
                "-D_GLIBCXX_USE_CXX11_ABI of the build's own, and keep the framework's."
            )
        count = counted(len(symbols), "undefined symbol")
        return "\n".join(
            [f"{binary.name} has {count} that {provider} can't resolve. {fix}", *readable]
        )

    def _import(self) -> None:
        """Import the package, then each extension module, and load each library."""
        cell_build, framework = self._cell_build, self._framework
        # A container sees only the cache, so the scripts are copied into the work folder.
        folder = cell_build.work / "tmp"
        script = shutil.copy(Path(__file__).with_name("scripts") / "import_modules.py", folder)
        request, answer = folder / "imports.json", folder / "imported.json"
        entry_points = self._entry_points()
        to_load = {
            "framework": framework.name if framework else None,
            "probe": str(shutil.copy(framework.probe, folder))
            if framework and framework.probe
            else None,
            "packages": packages_to_import(self._wheel.contents, self._wheel.wheel.name),
            "modules": [binary.module for binary in entry_points if binary.module],
            "libraries": [str(self._installed(b)) for b in entry_points if not b.module],
        }
        write_json(request, to_load)
        argv = [cell_build.environment.python, script, request, answer]
        try:
            cell_build.runtime.run(argv, "importing it", env=self._user_env(), cwd=folder)
        except CommandFailed as failure:
            raise explain_import(failure, self._wheel.contents) from None
        if not answer.exists():
            raise WheelkilnError("importing it ended the interpreter")
        found = json.loads(answer.read_bytes())
        self.cxx11_abi, self._loaded_files = found.get("cxx11_abi"), set(found["loaded"])

    def _run_test_command(self) -> None:
        cell_build, wheel = self._cell_build, self._cell_build.target.wheel
        cell_build.job_context.enter("running test-command")
        self._show_source()
        environment, folder = cell_build.environment, cell_build.source_folder
        environment.install(wheel.test_requires, "installing test-requires", cwd=folder)
        environment.make_private()
        hide_package_source(cell_build.source_root, folder, self._wheel.wheel)

        counter = SuiteCounter(cell_build.work / "counter")
        env = cell_build.index_credentials() | own_variables(wheel) | self._user_env()
        env |= counter.variables(env, environment.site)
        argv = shell_command(cell_build.runtime, wheel.test_command, folder)
        finished = cell_build.runtime.run(argv, "", env=env, cwd=folder, check=False)
        self.test_counts = counter.read(finished.output)
        if finished.status and not only_skipped(finished.status, self.test_counts):
            raise process.failure_of(wheel.test_command, finished)
        environment.require_installed(self._wheel.wheel)


def _missing_libraries(ldd_output: str, site: Path) -> list[str]:
    """Return the libraries that were not found, and those of CUDA's that only this machine has."""
    return [
        name
        for name, path in _LDD_LINE.findall(ldd_output)
        if path == "not found" or (library_of_file(name) and not path.startswith(f"{site}/"))
    ]
