"""Decides where each file of the variants goes in the merged wheel, and refuses what can't go.

Each variant gets a folder that is laid out like its wheel, so that its files find each other as
they do there. The paths of the wheel's own layout are said to be *in place*.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.errors import WheelkilnError
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.binaries import Binary
from wheelkiln.wheels.merged import selector_name

from .named_paths import SITE
from .variants import Variant

LARGE = 1_000_000
"""Fewer bytes than this are simply repeated for each variant."""
_FILES_SHOWN = 5
# The installer or Python's start-up reads these, before anything can choose.
_FIXED_SUFFIXES = (".data", ".dist-info", ".pth")
_MODULE_SUFFIX = re.compile(r"pyc?|(?:abi3|cpython-[^.]+)\.so")
# https://packaging.python.org/en/latest/guides/packaging-namespace-packages/
_LEGACY_NAMESPACE = re.compile(
    rb"\s*(?:#.*|try:|except.*:|(?:from \w+ )?import pkg\w+|from pkgutil import extend_path"
    rb"|(?P<declares>.*\b(?:extend_path|declare_namespace)\(.*))?\s*"
)


class MergeLayout:
    """Sorts the variants' files into those that move to a variant's folder and those in place."""

    def __init__(self, variants: Sequence[Variant]) -> None:
        self.variants = variants
        self.selector = selector_name(variants[0].filename)
        self._holders: defaultdict[str, list[Variant]] = defaultdict(list)
        for variant in variants:
            for path in variant.digests:
                self._holders[path].append(variant)

        by_top = defaultdict(list)
        for path in self._holders:
            by_top[_top(path)].append(path)
        has_choice = len(variants) > 1 or not variants[0].and_later
        moving = [paths for top, paths in by_top.items() if has_choice and self._moves(top, paths)]
        self.moved = {path for paths in moving for path in paths}
        self._libraries = {PurePosixPath(b.name).name for b in self._binaries(self.moved)}
        self._packages = self._regular_packages()
        self.first_modules = self._first_modules()
        """The modules that an import can reach before any other, by the paths of their files."""
        self._refuse_differences()

    def newest(self, path: str) -> Path:
        """Return the newest variant's file at this path."""
        return self._holders[path][-1].folder / path

    def path_in(self, variant: Variant, path: str) -> str:
        """Return where a variant's file is in the merged wheel."""
        return f"{self.selector}/{variant.name}/{path}" if path in self.moved else path

    def stored_at(self, variant: Variant, path: str) -> str:
        """Return where the content of a variant's file is. Only a shared library's is elsewhere."""
        digest = variant.digests[path]
        if (path, digest) in self._shared_libraries:
            return f"{self.selector}/shared-{digest[:12]}/{path}"
        return self.path_in(variant, path)

    def is_in_package(self, path: str) -> bool:
        """Return whether a path is, or lies in, a regular package that moves."""
        return not self._packages.isdisjoint([PurePosixPath(path), *PurePosixPath(path).parents])

    def in_place(self) -> list[str]:
        """Return the files that are at their own paths, whether or not the variants have copies.

        Editors read Python files there. Data is there for code that looks without importing.
        """
        paths = [path for path in self._holders if path not in self.moved]
        data = []
        for path in self.moved - self.first_modules.keys():
            if path.endswith((".py", ".pyi", "/py.typed")):
                paths.append(path)
            elif not self.is_in_package(path):
                paths += [path] if self._works_in_place(path) else []
            elif self._is_same(path) and not any(self._binaries([path])):
                data.append(path)
        return paths + data if self._size(data) < LARGE else paths

    def in_some_variants(self) -> list[str]:
        """Return the files in place that some variants lack, but for auditwheel's libraries."""
        holders: defaultdict[str, set[str]] = defaultdict(set)
        for path, variants in self._holders.items():
            is_fixed = path not in self.moved and not _top(path).endswith(".libs")
            if is_fixed or path in self.first_modules:
                holders[self.first_modules.get(path, path)] |= {v.name for v in variants}
        return [name for name, variants in holders.items() if len(variants) < len(self.variants)]

    def repeated(self) -> dict[str, int]:
        """Return how many bytes the further copies of each equal data file take."""
        return {
            path: self._size([path]) * (len(self.variants) - 1)
            for path in sorted(self.moved)
            if self._is_same(path) and not path.endswith(".py") and not any(self._binaries([path]))
        }

    def _moves(self, top: str, paths: list[str]) -> bool:
        """Return whether the files below a top-level name go into the variants' folders."""
        if top.endswith(_FIXED_SUFFIXES):
            return False
        if any(map(self._differs, paths)):
            return True
        if top.endswith(".libs"):
            # auditwheel's copies have their digests in their names, so all variants' can mingle.
            others = self._binaries(self._holders.keys() - set(paths))
            names = {binary.path.name for binary in others}
            is_named = any(top in path.parts for _, path in self._named_paths())
            return is_named or any(names.intersection(b.needed) for b in self._binaries(paths))
        if self._size(paths) < LARGE or not all(map(self._is_same, paths)):
            return True
        # Code that leaves its own package expects the wheel's other packages beside it.
        return any(self._binaries(paths)) or any(
            path.is_relative_to(SITE) and not path.is_relative_to(SITE / _top(module))
            for module, path in self._named_paths()
        )

    @cached_property
    def _shared_libraries(self) -> set[tuple[str, str]]:
        """The path and digest of each large library that several variants can use one copy of.

        It must not ask where it is, nor name another library that is in a variant's folder.
        """
        copies = defaultdict(list)
        for variant in self.variants:
            for path, binary in variant.binaries.items():
                if path in self.moved and binary.is_library and binary.path.stat().st_size >= LARGE:
                    copies[path, variant.digests[path]].append(binary.path)
        shared = set()
        for key, (file, *others) in copies.items():
            content = file.read_bytes() if others else b""
            telling = {"dladdr", "dladdr1", "dlinfo", *self._libraries} - {file.name}
            if others and not any(f"{name}\0".encode() in content for name in telling):
                shared.add(key)
        return shared

    def _regular_packages(self) -> set[PurePosixPath]:
        """Return the folders of the packages that no other distribution adds to."""
        packages = set()
        for path in self.moved:
            is_init = PurePosixPath(path).name.startswith("__init__.") and self._is_module(path)
            if is_init and not _only_declares_namespace(self.newest(path)):
                packages.add(PurePosixPath(path).parent)
        return packages - {PurePosixPath()}

    def _first_modules(self) -> dict[str, str]:
        modules = {}
        for path in filter(self._is_module, sorted(self.moved)):
            module = PurePosixPath(path).with_name(PurePosixPath(path).name.partition(".")[0])
            if module.name == "__init__" and module.parent in self._packages:
                module = module.parent
            if module.name != "__init__" and self._packages.isdisjoint(module.parents):
                modules[path] = ".".join(module.parts)
        return modules

    def _is_module(self, path: str) -> bool:
        *folders, name = path.split("/")
        stem, _, suffix = name.partition(".")
        if not all(part.isidentifier() for part in [*folders, stem]):
            return False
        is_extension = any(binary.module for binary in self._binaries([path]))
        return is_extension or bool(_MODULE_SUFFIX.fullmatch(suffix))

    def _works_in_place(self, path: str) -> bool:
        """Return whether a copy at its own path is right under every variant."""
        binaries = list(self._binaries([path]))
        if any(self._libraries.intersection(binary.needed) for binary in binaries):
            return False
        # A library that the variant loads from its own folder would be loaded twice.
        return self._is_same(path) and not (binaries and self._is_found(path))

    def _is_found(self, path: str) -> bool:
        """Return whether a binary links a file, or a module names it or its folder."""
        file = SITE / path
        if any(file.name in binary.needed for binary in self._binaries(self.moved)):
            return True
        places = [str(place) for place in [file, *file.parents] if place.is_relative_to(SITE)]
        named = {str(other) for _, other in self._named_paths() if other != SITE}
        return any(fnmatch(place, pattern) for place in places for pattern in named)

    def _refuse_differences(self) -> None:
        """Raise an error that names the files which would not behave as in the cells' wheels."""
        fixed = self._holders.keys() - self.moved
        if shown := _shown(filter(self._differs, fixed)):
            raise WheelkilnError(
                "these files differ between the cells, and are installed or read before a build "
                f"can be chosen: {shown}. Make them the same, or move them into the package."
            )

        linking = (b.name for b in self._binaries(fixed) if self._libraries.intersection(b.needed))
        if shown := _shown(linking):
            raise WheelkilnError(
                "these binaries are installed outside the package, and link a library inside it: "
                f"{shown}. Move them into the package, and start a program from an entry point."
            )

        others = self.moved - self.first_modules.keys()
        loose = [path for path in others if not (self.is_in_package(path) or path.endswith(".pyi"))]
        if shown := _shown(p for p in loose if not (self._works_in_place(p) or self._is_found(p))):
            raise WheelkilnError(
                "these files depend on the cell, and lie in no package whose import could choose "
                f"them: {shown}. Move them into a package, or give their folder an __init__.py."
            )

        if shown := _shown(p for p in fixed if p.endswith(".pth") and self._adds_moved_folder(p)):
            raise WheelkilnError(
                "these files put a folder of the wheel on sys.path before a build can be chosen: "
                f"{shown}. Install that folder's packages at the top level."
            )

        if shown := _shown(self._paths_to_other_packages()):
            raise WheelkilnError(
                "these modules look for another package from their own path, which is deeper in a "
                f"merged wheel: {shown}. Find it with importlib.util.find_spec or sysconfig."
            )

    def _adds_moved_folder(self, path: str) -> bool:
        lines = self.newest(path).read_text(encoding="utf-8", errors="replace").splitlines()
        tops = {_top(moved) for moved in self.moved}
        return any(_top(line.strip().removeprefix("./")) in tops for line in lines)

    def _paths_to_other_packages(self) -> Iterator[str]:
        """Yield each module that moves, with a path by which it reaches what doesn't."""
        required = [r.name for v in self.variants for r in wheelfile.requirements_of(v.folder)]
        names = {canonicalize_name(name).replace("-", "_") for name in required}
        names.add(_top(cuda.PACKAGE_FOLDERS))
        places = [SITE / name for name in names - {_top(path) for path in self.moved}]
        places += [SITE.parents[2] / name for name in ("bin", "include", "share")]
        for module, path in self._named_paths():
            for place in places:
                if module in self.moved and path.is_relative_to(place):
                    yield f"{module} (for {place.name}/)"

    def _named_paths(self) -> Iterator[tuple[str, PurePosixPath]]:
        for variant in self.variants:
            for module, paths in variant.named_paths.items():
                yield from ((module, path) for path in paths)

    def _binaries(self, paths: Iterable[str]) -> Iterator[Binary]:
        for path in paths:
            yield from (v.binaries[path] for v in self._holders[path] if path in v.binaries)

    def _differs(self, path: str) -> bool:
        return len({variant.digests[path] for variant in self._holders[path]}) > 1

    def _is_same(self, path: str) -> bool:
        return len(self._holders[path]) == len(self.variants) and not self._differs(path)

    def _size(self, paths: Iterable[str]) -> int:
        return sum(self.newest(path).stat().st_size for path in paths)


def _top(path: str) -> str:
    return path.partition("/")[0]


def _only_declares_namespace(init: Path) -> bool:
    matches = list(map(_LEGACY_NAMESPACE.fullmatch, init.read_bytes().splitlines()))
    return all(matches) and any(match and match["declares"] for match in matches)


def _shown(files: Iterable[str]) -> str:
    names = sorted(set(files))
    more = f" and {len(names) - _FILES_SHOWN} more" if len(names) > _FILES_SHOWN else ""
    return ", ".join(names[:_FILES_SHOWN]) + more
