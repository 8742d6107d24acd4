"""What a wheel must pass to reach `wheelhouse/`. None of it needs a GPU."""

import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from wheelkiln.accelerators.cuda.toolkit import driver_stub_folder
from wheelkiln.buildenv.backend import run_script
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.variables import own_variables
from wheelkiln.config.globs import PathFilter
from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Arch
from wheelkiln.system import process
from wheelkiln.system.cache_dir import remove_tree

from .binaries import Binary, is_provided
from .repair import Repaired, is_relocatable

_SYMBOLS_SHOWN = 5
_FRAMEWORK_LIBRARIES = ("torch/lib", "tensorflow", "tensorflow/python")
# std::string under the old ABI is the abbreviation `Ss`; under the new one it is in `__cxx11`.
_STRING_OF_EITHER_ABI = re.compile(r"__cxx11|cxx11|Ss")


class Checks:
    def __init__(self, cell_build: CellBuild, wheel: Repaired) -> None:
        self._cell_build = cell_build
        self._wheel = wheel
        self._binaries = wheel.binaries
        self.results: dict[str, str] = {}
        self.cxx11_abi: bool | None = None

    def run(self) -> None:
        cell_build = self._cell_build
        cell_build.job_context.enter("checking")
        native = bool(self._binaries)
        checks: list[tuple[str, bool, Callable[[], None]]] = [
            ("libraries", native, self._check_libraries),
            ("rpath", native, self._check_search_paths),
            ("archs", cell_build.compilers.toolkit is not None, self._check_archs),
            ("twine", True, self._check_metadata),
            ("install", True, self._install),
            ("symbols", native, self._check_symbols),
            ("import", any(binary.is_library for binary in self._binaries), self._import),
            ("test-command", bool(cell_build.target.wheel.test_command), self._run_test_command),
        ]
        for name, applies, check in checks:
            if applies:
                try:
                    check()
                except WheelkilnError as error:
                    cell_build.environment.check_shared_files()
                    raise WheelkilnError(f"check {name!r}: {error}") from None
            self.results[name] = "passed" if applies else "skipped"
        cell_build.environment.check_shared_files()

    def _check_libraries(self) -> None:
        with_torch = bool(self._cell_build.target.cell.torch)
        bundled = [
            binary.name
            for binary in self._binaries
            if not binary.module
            and any(is_provided(n, with_torch) for n in (binary.path.name, binary.soname))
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

    def _check_archs(self) -> None:
        cell_build = self._cell_build
        assert cell_build.compilers.toolkit
        with_kernels = [binary for binary in self._binaries if binary.has_device_code]
        if not with_kernels:
            raise WheelkilnError(
                "the cell has CUDA, but the wheel holds no device code. If setup.py compiles its "
                "kernels only on request, set that variable in the wheel's env. If it has none, "
                "give the wheel a matrix without cuda."
            )
        not_ours = PathFilter(["*.libs/*", *cell_build.target.wheel.prebuilt])
        for binary in (b for b in with_kernels if not not_ours.matches(b.name)):
            argv = [
                f"{cell_build.compilers.toolkit.root}/bin/cuobjdump",
                "--list-elf",
                "--list-ptx",
                str(binary.path),
            ]
            listing = cell_build.runtime.run(argv, "cuobjdump").output
            found = set(re.findall(r"sm_(\d+[af]?)\.(cubin|ptx)$", listing, re.MULTILINE))
            missing = missing_archs(cell_build.target.archs, found)
            is_special = all(code[-1] in "af" for code, _ in found)
            if missing and not (is_special and found):
                present = ", ".join(sorted({f"sm_{code}" for code, _ in found})) or "nothing"
                raise WheelkilnError(
                    f"{binary.name} has no code for {', '.join(missing)}; it has {present}. "
                    "Its build must call nvcc through PATH or CUDA_HOME, and not by a fixed path."
                )

    def _check_metadata(self) -> None:
        argv = [sys.executable, "-m", "twine", "--no-color", "check", str(self._wheel.wheel)]
        process.run(argv, self._cell_build.runtime.log, "twine check", cwd=self._cell_build.work)

    def _install(self) -> None:
        """Into a new environment, with the source and the build's environment gone."""
        cell_build = self._cell_build
        cell_build.source_root.rename(cell_build.work / "src.hidden")
        cell_build.new_environment()
        cell_build.environment.install_wheel(self._wheel.wheel)
        cell_build.environment.watch()

    def _installed(self, binary: Binary) -> Path:
        return self._cell_build.environment.site / binary.installed_name

    def _entry_points(self) -> list[Binary]:
        """A library that another one loads may rely on that one's symbols."""
        needed = {name for binary in self._binaries for name in binary.needed}
        libraries = [b for b in self._binaries if b.is_library and self._installed(b).exists()]
        return [binary for binary in libraries if binary.module or binary.soname not in needed]

    def _user_env(self) -> dict[str, str]:
        """What a user's machine has and this one may lack: a driver, or a system CUDA."""
        cell_build = self._cell_build
        needed = {name for binary in self._binaries for name in binary.needed}
        folders = []
        if cell_build.compilers.toolkit and "libcuda.so.1" in needed:
            folders.append(driver_stub_folder(cell_build.compilers.cuda_home))
        if cell_build.compilers.toolkit and not cell_build.target.cell.torch:
            folders.append(cell_build.compilers.cuda_home / "lib64")
        return cell_build.environment.activation() | {
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))
        }

    def _check_symbols(self) -> None:
        cell_build, site = self._cell_build, self._cell_build.environment.site
        env = self._user_env()
        folders = [
            *(site / name for name in _FRAMEWORK_LIBRARIES),
            *sorted(site.glob("nvidia/*/lib")),
            env["LD_LIBRARY_PATH"],
        ]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, map(str, folders)))
        for binary in self._entry_points():
            report = cell_build.work / "tmp/ldd.txt"
            argv = [
                "sh",
                "-c",
                'ldd -r "$1" > "$2" 2>&1',
                "sh",
                str(self._installed(binary)),
                str(report),
            ]
            cell_build.runtime.run(argv, "ldd", env=env)
            text = report.read_text(encoding="utf-8", errors="replace")
            if libraries := re.findall(r"^\s*(\S+) => not found", text, re.MULTILINE):
                raise WheelkilnError(
                    f"{binary.name} needs {', '.join(dict.fromkeys(libraries))}, which neither the "
                    "wheel nor its requirements provide. Add the package that has it to them."
                )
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
        provider = cell_build.framework if cell_build.framework_version else "its libraries"
        fix = "A source file or a library is probably missing from the extension."
        if cell_build.framework_version and any(map(_STRING_OF_EITHER_ABI.search, symbols)):
            fix = (
                f"It may be built for the other C++ ABI than {provider}: remove any "
                "-D_GLIBCXX_USE_CXX11_ABI of the build's own, and keep the framework's."
            )
        count = f"{len(symbols)} undefined symbol{'s' * (len(symbols) != 1)}"
        return "\n".join(
            [f"{binary.name} has {count} that {provider} can't resolve. {fix}", *readable]
        )

    def _import(self) -> None:
        cell_build = self._cell_build
        request, answer = (
            cell_build.work / "tmp/imports.json",
            cell_build.work / "tmp/imported.json",
        )
        entry_points = self._entry_points()
        wanted = {
            "framework": cell_build.target.cell.framework,
            "modules": [binary.module for binary in entry_points if binary.module],
            "libraries": [str(self._installed(b)) for b in entry_points if not b.module],
        }
        request.write_text(json.dumps(wanted), encoding="utf-8")
        arguments = [str(request), str(answer)]
        run_script(
            cell_build.runtime,
            cell_build.environment,
            "import_modules.py",
            arguments,
            "importing it",
            self._user_env(),
            cell_build.work / "tmp",
        )
        if not answer.exists():
            raise WheelkilnError("importing it ended the interpreter")
        self.cxx11_abi = json.loads(answer.read_text(encoding="utf-8")).get("cxx11_abi")

    def _run_test_command(self) -> None:
        cell_build, wheel = self._cell_build, self._cell_build.target.wheel
        cell_build.job_context.enter("running test-command")
        (cell_build.work / "src.hidden").rename(cell_build.source_root)
        # With the package gone from the copy, the tests can only import the installed one.
        for top in self._wheel.contents.iterdir():
            _remove_importable(cell_build.source_folder / top.name)
        cell_build.environment.install(
            wheel.test_requires, "installing test-requires", cwd=cell_build.source_folder
        )
        cell_build.environment.make_private()
        env = own_variables(wheel) | self._user_env()
        argv = ["sh", "-ec", wheel.test_command]
        cell_build.runtime.run(argv, wheel.test_command, env=env, cwd=cell_build.source_folder)


def missing_archs(wanted: list[Arch], found: set[tuple[str, str]]) -> list[str]:
    missing = []
    for arch in wanted:
        # sm_90a runs on just the GPUs that 9.0 names.
        codes = [arch.code] if arch.suffix else [arch.code + s for s in ("", "a", "f")]
        for kind in ("cubin", "ptx")[: 1 + arch.ptx]:
            if not any((code, kind) in found for code in codes):
                missing.append(
                    f"sm_{arch.code}" if kind == "cubin" else f"compute_{arch.code} (PTX)"
                )
    return missing


def _remove_importable(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        if path.name not in ("test", "tests"):
            remove_tree(path)
    else:
        path.unlink(missing_ok=True)
