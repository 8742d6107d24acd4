"""Stores the device code of a library's variants once, for `share-device-code`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelkiln.accelerators.cuda.fatbins import FatbinPool
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.system.hashing import make_key


def share_device_code(
    cell_build: CellBuild, tools: Mapping[str, str], path: str, copies: Sequence[Path]
) -> None:
    """Move the device code of these copies of the library at `path` into one library beside them.

    `tools` are the variables under which patchelf is found.
    """
    key = make_key([copy.name for copy in copies])[:12]
    pool = FatbinPool(f"device_code_{key}")
    moved = [copy for copy in copies if pool.take_from(copy)]
    if not moved:
        cell_build.job_context.warn(
            f"share-device-code: {path} is linked in a way that keeps its device code in place"
        )
        return
    runtime, scratch, gcc = cell_build.runtime, cell_build.work / "tmp", cell_build.compilers.gcc
    assert gcc
    (scratch / "pool.bin").write_bytes(pool.content)
    (scratch / "pool.s").write_text(pool.assembly("pool.bin"), encoding="utf-8")
    library = copies[0].with_name(f"variant-{key}.device-code.elf")
    flags = ["-shared", "-nostdlib", "-s", "-Wl,-z,noexecstack", "-Wl,--build-id=none"]
    runtime.run([gcc.cc, *flags, "pool.s", "-o", library], "linking device code", cwd=scratch)
    for copy in moved:
        argv = ["patchelf", "--add-needed", f"$ORIGIN/{library.name}", str(copy)]
        runtime.run(argv, "patchelf", env=tools)
