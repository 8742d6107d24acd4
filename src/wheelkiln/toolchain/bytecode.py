"""Keeps the bytecode of the standard library and of large packages from one build to the next.

Compiling torch's modules takes longer than importing them. Python writes bytecode below
PYTHONPYCACHEPREFIX, at the source's own path, so a link there leads it to the cache. It compiles a
module again if its size or time has changed.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from wheelkiln.runtime.base import Runtime


def bytecode_prefix(runtime: Runtime) -> Path:
    """Return the folder for PYTHONPYCACHEPREFIX. It lasts as long as the work folder."""
    return runtime.work / "bytecode"


def keep_bytecode(runtime: Runtime, source_folder: Path, identity: str) -> None:
    """Share a folder's bytecode with every build whose folder has this `identity`."""
    kept = runtime.cache.bytecode / hashlib.sha256(identity.encode()).hexdigest()[:16]
    runtime.cache.used(kept)
    link = bytecode_prefix(runtime) / source_folder.relative_to("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    # If Python has written there already, this build keeps its own.
    with suppress(FileExistsError):
        link.symlink_to(kept)
