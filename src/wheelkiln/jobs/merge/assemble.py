"""Puts a merged wheel together from its variants."""

import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from wheelkiln.accelerators.cuda.fatbins import FatbinPool
from wheelkiln.config.schema import Wheel
from wheelkiln.errors import WheelkilnError
from wheelkiln.steps.base import Progress, source_date_epoch
from wheelkiln.steps.linking import RepairTools, find_repair_tools
from wheelkiln.steps.toolchain import Toolchain
from wheelkiln.system.hashing import make_key
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.filenames import WheelName
from wheelkiln.wheels.merged import selector_name

from . import python_files
from .forwarders import Forwarders
from .layout import MergeLayout, linked_siblings
from .metadata import merged_requirements
from .variants import Variant


def assemble(
    layout: MergeLayout, wheel: Path, table: Wheel, toolchain: Toolchain, progress: Progress
) -> None:
    """Write the merged wheel to a path. The toolchain compiles its forwarders."""
    variants, contents, filename = layout.variants, toolchain.runtime.work / "merged", wheel.name

    def copy(variant: Variant, path: str, stored_as: str) -> Path:
        destination = contents / stored_as
        destination.parent.mkdir(parents=True, exist_ok=True)
        if not destination.exists():
            shutil.copy(variant.folder / path, destination)
        return destination

    def copy_builds(path: str) -> dict[str, Path]:
        """Add each variant's copy of a chosen file, and return them by the variant's name."""
        return {
            v.name: copy(v, path, layout.stored_as(path, v)) for v in layout.variants_with(path)
        }

    for path in layout.plain:
        copy(layout.variants_with(path)[0], path, path)
    if len(variants) > 1 or not variants[0].and_later:
        _add_selector(layout, contents, filename)
    for path in layout.modules:
        names = {variant: file.name for variant, file in copy_builds(path).items()}
        (contents / path).write_text(python_files.dispatcher_source(filename, names), "utf-8")

    if layout.libraries:
        if not toolchain.gcc:
            raise WheelkilnError('binaries can be merged only on Linux. Set runtime = "container".')
        tools = find_repair_tools(toolchain)
        forwarders = Forwarders(toolchain.gcc.cc, tools, contents, filename)
        for path in layout.libraries:
            holders, copies = layout.variants_with(path), copy_builds(path)
            for variant in holders:
                if _is_linked_by_a_sibling(path, variant):
                    tools.patchelf(copies[variant.name], "--set-soname", PurePosixPath(path).name)
            binaries = [variant.binaries[path] for variant in holders]
            forwarders.write(binaries, {v.name: layout.load_order(path, v) for v in holders})

            distinct = list(dict.fromkeys(copies.values()))
            can_share = len(distinct) > 1 and any(binary.has_device_code for binary in binaries)
            if table.share_device_code and can_share:
                _share_device_code(path, distinct, toolchain.gcc.cc, tools, progress)

    [info] = variants[-1].folder.glob("*.dist-info")
    shutil.copytree(info, contents / info.name)
    wheelfile.set_requirements(contents, merged_requirements(variants))
    wheelfile.set_tags(contents, WheelName.of(wheel).tags)
    wheelfile.pack(contents, wheel, source_date_epoch())


def _add_selector(layout: MergeLayout, contents: Path, filename: str) -> None:
    """Add the package that chooses a variant, and make the wheel's own code import it."""
    selector = contents / selector_name(filename) / "__init__.py"
    selector.parent.mkdir(parents=True)
    selector.write_text(python_files.selector_source(layout.variants), encoding="utf-8")
    for path in python_files.entry_modules([*layout.plain, *layout.modules]):
        if path not in layout.modules:
            file = contents / path
            file.write_bytes(python_files.with_selector_import(file.read_bytes(), filename))


def _is_linked_by_a_sibling(path: str, variant: Variant) -> bool:
    binaries = variant.binaries.values()
    return any(variant.binaries[path] in linked_siblings(binary, variant) for binary in binaries)


def _share_device_code(
    path: str, copies: Sequence[Path], cc: str, tools: RepairTools, progress: Progress
) -> None:
    """Move the device code of these copies of the library at `path` into one beside them."""
    key = make_key([copy.name for copy in copies])[:12]
    pool = FatbinPool(f"device_code_{key}")
    moved = [copy for copy in copies if pool.take_from(copy)]
    if not moved:
        progress.warn(
            f"share-device-code: {path} is linked in a way that keeps its device code in place"
        )
        return

    scratch = tools.runtime.work / "tmp"
    (scratch / "pool.bin").write_bytes(pool.content)
    (scratch / "pool.s").write_text(pool.assembly("pool.bin"), encoding="utf-8")
    library = copies[0].with_name(f"variant-{key}.device-code.elf")
    flags = ["-shared", "-nostdlib", "-s", "-Wl,-z,noexecstack", "-Wl,--build-id=none"]
    tools.runtime.run([cc, *flags, "pool.s", "-o", library], "linking device code", cwd=scratch)
    for copy in moved:
        tools.patchelf(copy, "--add-needed", f"$ORIGIN/{library.name}")
