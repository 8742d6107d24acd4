"""Puts a merged wheel together from its variants."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.steps.compilers import source_date_epoch
from wheelkiln.steps.repair_tools import repair_tools
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.merged import selector_name

from . import python_files
from .device_code import share_device_code
from .forwarders import Forwarders
from .layout import MergeLayout, linked_siblings
from .metadata import merged_requirements
from .variants import Variant


class Assembly:
    """One merged wheel in the making. Its compiler and patchelf run in `cell_build`'s runtime."""

    def __init__(
        self, cell_build: CellBuild, variants: Sequence[Variant], layout: MergeLayout, filename: str
    ) -> None:
        self._cell_build = cell_build
        self._variants = variants
        self._layout = layout
        self._filename = filename
        self._contents = cell_build.work / "merged"

    def write(self, wheel: Path) -> None:
        """Write the merged wheel to a path."""
        layout = self._layout
        for path in layout.plain:
            self._copy(layout.variants_with(path)[0], path, path)
        if len(self._variants) > 1 or not self._variants[0].and_later:
            self._add_selector()
        for path in layout.modules:
            self._add_module(path)
        if layout.libraries:
            self._add_libraries()
        self._add_metadata()
        wheelfile.pack(self._contents, wheel, int(source_date_epoch()))

    @cached_property
    def _tools(self) -> dict[str, str]:
        return repair_tools(self._cell_build)[1]

    def _copy(self, variant: Variant, path: str, stored_as: str) -> Path:
        copy = self._contents / stored_as
        copy.parent.mkdir(parents=True, exist_ok=True)
        if not copy.exists():
            shutil.copy(variant.folder / path, copy)
        return copy

    def _add_selector(self) -> None:
        """Add the package that chooses a variant, and make the wheel's own code import it."""
        layout = self._layout
        selector = self._contents / selector_name(self._filename) / "__init__.py"
        selector.parent.mkdir(parents=True)
        selector.write_text(python_files.selector_source(self._variants), encoding="utf-8")
        for path in python_files.entry_modules([*layout.plain, *layout.modules]):
            if path not in layout.modules:
                file = self._contents / path
                source = python_files.with_selector_import(file.read_bytes(), self._filename)
                file.write_bytes(source)

    def _add_module(self, path: str) -> None:
        names = {
            variant.name: self._copy(variant, path, self._layout.stored_as(path, variant)).name
            for variant in self._layout.variants_with(path)
        }
        source = python_files.dispatcher_source(self._filename, names)
        (self._contents / path).write_text(source, encoding="utf-8")

    def _add_libraries(self) -> None:
        layout, cell_build = self._layout, self._cell_build
        forwarders = Forwarders(cell_build, self._tools, self._contents, self._filename)
        for path in layout.libraries:
            variants = layout.variants_with(path)
            copies = {self._add_copy(path, variant): None for variant in variants}
            forwarders.write(
                [variant.binaries[path] for variant in variants],
                {variant.name: layout.load_order(path, variant) for variant in variants},
            )
            has_device_code = any(variant.binaries[path].has_device_code for variant in variants)
            if cell_build.target.wheel.share_device_code and has_device_code and len(copies) > 1:
                share_device_code(cell_build, self._tools, path, list(copies))

    def _add_copy(self, path: str, variant: Variant) -> Path:
        """Add a variant's copy of a library, with the soname that other libraries link it by."""
        copy = self._copy(variant, path, self._layout.stored_as(path, variant))
        linked = (o.name for b in variant.binaries.values() for o in linked_siblings(b, variant))
        if path in linked:
            argv = ["patchelf", "--set-soname", PurePosixPath(path).name, str(copy)]
            self._cell_build.runtime.run(argv, "patchelf", env=self._tools)
        return copy

    def _add_metadata(self) -> None:
        [info] = self._variants[-1].folder.glob("*.dist-info")
        shutil.copytree(info, self._contents / info.name)
        wheelfile.set_requirements(self._contents, merged_requirements(self._variants))
        tags = self._filename.removesuffix(".whl").rsplit("-", 3)[1:]
        wheelfile.set_tags(self._contents, "-".join(tags))
