"""Puts a merged wheel together from its variants."""

import os
import re
import shutil
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheelkiln.accelerators.cuda.fatbins import FatbinPool
from wheelkiln.config.schema import Wheel
from wheelkiln.errors import WheelkilnError
from wheelkiln.steps.base import Progress, source_date_epoch
from wheelkiln.steps.linking import RepairTools, find_repair_tools
from wheelkiln.steps.toolchain import Toolchain
from wheelkiln.system.hashing import make_key
from wheelkiln.system.units import size
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.binaries import Binary, is_relocatable
from wheelkiln.wheels.filenames import WheelName

from .layout import LARGE, MergeLayout
from .metadata import merged_requirements
from .python_files import redirect_source, selector_source
from .variants import Variant

# With no C library to link, no symbol gets a version, so such a library fits every manylinux tag.
_LINK_FLAGS = ("-shared", "-nostdlib", "-s", "-Wl,-z,noexecstack", "-Wl,--build-id=none")


def assemble(
    layout: MergeLayout, wheel: Path, table: Wheel, toolchain: Toolchain, progress: Progress
) -> None:
    """Write the merged wheel to a path."""
    variants, contents = layout.variants, toolchain.runtime.work / "merged"
    for variant in variants:
        # Each may have licences of its own. The newest one's other metadata wins.
        [info] = variant.folder.glob("*.dist-info")
        shutil.copytree(info, contents / info.name, dirs_exist_ok=True)
    for path in layout.in_place():
        _copy(layout.newest(path), contents / path)
    if layout.moved:
        _add_selector(layout, contents)

    folders = _VariantFolders(layout, contents, toolchain)
    for variant in variants:
        folders.add(variant)
    if table.share_device_code:
        folders.share_device_code(progress)

    wheelfile.set_requirements(contents, merged_requirements(variants))
    wheelfile.set_tags(contents, WheelName.of(wheel).tags)
    wheelfile.pack(contents, wheel, source_date_epoch())

    repeated = layout.repeated()
    if (total := sum(repeated.values())) > max(LARGE, wheel.stat().st_size / 4):
        progress.warn(
            f"the merged wheel repeats {size(total)} of data for its builds, such as "
            f"{max(repeated, key=repeated.__getitem__)}. A top-level package with no binaries "
            "is stored once, if no module reaches it through `__file__`."
        )


def _add_selector(layout: MergeLayout, contents: Path) -> None:
    """Add the package that chooses a variant, and a module that asks it at each first module."""
    selector = contents / layout.selector / "__init__.py"
    selector.parent.mkdir()
    selector.write_text(selector_source(layout.variants, layout.first_modules.values()), "utf-8")

    for path, module in layout.first_modules.items():
        stem = PurePosixPath(path).name.partition(".")[0]
        redirect = PurePosixPath(path).with_name(f"{stem}.py")
        original = layout.newest(str(redirect)) if str(redirect) in layout.moved else None
        (contents / redirect).parent.mkdir(parents=True, exist_ok=True)
        (contents / redirect).write_text(
            redirect_source(layout.selector, module, original), "utf-8"
        )


class _VariantFolders:
    """Fills the variants' folders of the merged wheel that is being assembled in `contents`."""

    def __init__(self, layout: MergeLayout, contents: Path, toolchain: Toolchain) -> None:
        self._layout = layout
        self._contents = contents
        self._toolchain = toolchain
        self._with_device_code: defaultdict[str, list[Path]] = defaultdict(list)
        """The stored copies of each library that has some."""

    def add(self, variant: Variant) -> None:
        """Copy a variant's files, and make its binaries find what they found in its own wheel."""
        for path in filter(self._layout.moved.__contains__, variant.digests):
            file = self._contents / self._layout.path_in(variant, path)
            stored = self._contents / self._layout.stored_at(variant, path)
            if not stored.exists():
                _copy(variant.folder / path, stored)
                if binary := variant.binaries.get(path):
                    self._set_search_path(variant, binary, stored)
                    if binary.has_device_code and binary.is_library:
                        self._with_device_code[path].append(stored)
            if stored != file:
                # A zip has no links. An empty library that needs the real one stands in for one,
                # since dlsym also searches what a library needs:
                # https://man7.org/linux/man-pages/man3/dlsym.3.html
                self._link("", file)
                self._add_needed(file, stored)

    def share_device_code(self, progress: Progress) -> None:
        """Move the device code of each library's copies into one library."""
        for path, copies in self._with_device_code.items():
            if len(copies) == 1:
                continue
            # Another wheel in the same process must not export the same symbol.
            key = make_key(path, [variant.digests.get(path) for variant in self._layout.variants])
            pool = FatbinPool(f"device_code_{key[:12]}")
            moved = [copy for copy in copies if pool.take_from(copy)]
            if not moved:
                progress.warn(
                    f"share-device-code: {path} is linked in a way that keeps its device code in "
                    "place"
                )
                continue

            library = self._contents / self._layout.selector / f"{pool.symbol}.elf"
            (self._toolchain.runtime.work / "tmp/pool.bin").write_bytes(pool.content)
            self._link(pool.assembly("pool.bin"), library)
            for copy in moved:
                self._add_needed(copy, library)

    def _set_search_path(self, variant: Variant, binary: Binary, copy: Path) -> None:
        """Make each `$ORIGIN` entry of a binary lead to the files that it did before the move."""
        layout, entries = self._layout, []
        for entry in binary.search_path:
            if not is_relocatable(entry):
                entries.append(entry)
                continue
            origin = PurePosixPath(binary.name).parent
            folder = os.path.normpath(f"{origin}/{re.sub(r'^[^/]*', '.', entry)}")

            for name in binary.needed:
                path = os.path.normpath(f"{folder}/{name}")
                if path in variant.binaries:
                    stored = layout.stored_at(variant, path)
                    if stored != layout.path_in(variant, path):
                        entries.append(_from(copy, (self._contents / stored).parent))
            # What is above site-packages was never in the wheel.
            if not folder.startswith(os.pardir):
                entries.append(entry)
            if not layout.is_in_package(folder):
                entries.append(_from(copy, self._contents / folder))

        if entries != binary.search_path:
            kind = [] if binary.uses_runpath else ["--force-rpath"]
            self._tools.patchelf(copy, *kind, "--set-rpath", ":".join(dict.fromkeys(entries)))

    def _add_needed(self, binary: Path, library: Path) -> None:
        self._tools.patchelf(binary, "--add-needed", _from(binary, library))

    def _link(self, assembly: str, library: Path) -> None:
        gcc, runtime = self._toolchain.gcc, self._toolchain.runtime
        if not gcc:
            raise WheelkilnError('binaries can be merged only on Linux. Set runtime = "container".')
        library.parent.mkdir(parents=True, exist_ok=True)
        (runtime.work / "tmp/library.s").write_text(assembly, encoding="utf-8")
        argv = [gcc.cc, *_LINK_FLAGS, "library.s", "-o", str(library)]
        runtime.run(argv, f"linking {library.name}", cwd=runtime.work / "tmp")

    @cached_property
    def _tools(self) -> RepairTools:
        return find_repair_tools(self._toolchain)


def _from(binary: Path, target: Path) -> str:
    """Return how a binary names a path to the loader."""
    return f"$ORIGIN/{os.path.relpath(target, binary.parent)}"


def _copy(file: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, destination)
