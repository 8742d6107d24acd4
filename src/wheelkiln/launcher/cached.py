"""Produces one object file: takes it from the cache, or compiles and stores it.

There are two keys. The command key covers the command line, and leads to include records (see
`includes.py`). The object key covers the preprocessed text, and leads to the object file. A
matching include record gives the object key without running the preprocessor.
"""

from __future__ import annotations

import os
import sys
from typing import Protocol

from .arguments import FORCED_INCLUDE, SEARCH_PATH
from .context import FINGERPRINTED, CompileContext
from .depfiles import write_depfile
from .events import emit
from .includes import add_record, find_record, make_record
from .paths import CUDA, GCC, PYTHON, SITE, TOOLKIT
from .preprocess import Preprocessed
from .steps import LauncherError
from .store import Entry, make_key

_PREPROCESSOR_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SOURCE_DATE_EPOCH")
# Headers in these folders change only when a version number does, so they are not reported to the
# job as files that the compile read.
_TOOLCHAIN_PREFIXES = (
    CUDA,
    GCC,
    PYTHON,
    TOOLKIT,
    f"{SITE}/torch/",
    "/usr/include/",
    "/usr/lib/gcc/",
)


class TranslationUnit(Protocol):
    """One source file, and the way that a particular compiler preprocesses and compiles it."""

    step: str
    """The step name under which the file's hit or miss is counted."""
    identity: list[str]
    """The part of every key that identifies the compiler's programs."""

    def describe(self) -> object:
        """Return everything but the preprocessed text and `identity` that affects the object."""

    def preprocess(self) -> Preprocessed:
        """Write the preprocessed text to the scratch folder, and return its digests and inputs."""

    def compile(self, text: Preprocessed) -> Entry:
        """Compile the preprocessed text, and return an entry with "object" and "output"."""


def compile_cached(context: CompileContext, unit: TranslationUnit) -> None:
    """Write the command's object file and dependency file, compiling only on a cache miss."""
    command_key = _command_key(context, unit)
    text = None
    with context.lock(command_key):
        record = find_record(context.store, command_key, context.paths)
        if record:
            key, files = record.object_key, record.files
        else:
            text, key = _preprocess(context, unit, command_key)
            files = text.files
        # Try for the object's lock before releasing the command's, so that the launcher that has
        # already preprocessed the file is the one that compiles it.
        object_lock = context.lock(key)
        object_lock.acquire(wait=False)
    with object_lock:
        entry = context.lookup(key)
        hit = entry is not None
        if entry is None:
            if text is None:
                text, key = _preprocess(context, unit, command_key)
                files = text.files
            entry = unit.compile(text)
            if context.fingerprinted:
                entry[FINGERPRINTED] = b""
            context.save(key, entry)
    if context.settings.verify and context.reused_keys:
        _verify(context, unit, key, entry)
    with open(context.command.output, "wb") as file:
        file.write(entry["object"])
    report_files_read(context, files)
    write_depfile(context.command, [context.paths.real(file) for file in files])
    sys.stderr.buffer.write(context.paths.restore_real_paths(entry["output"]))
    context.report_result(unit.step, hit=hit, fingerprinted=FINGERPRINTED in entry)


def report_files_read(context: CompileContext, files: list[str]) -> None:
    """Tell the job which files outside the toolchain a compile read, given their fixed names."""
    own = [context.paths.real(file) for file in files if not file.startswith(_TOOLCHAIN_PREFIXES)]
    emit(context.settings.job, "read", files=own)


def _command_key(context: CompileContext, unit: TranslationUnit) -> str:
    """Return the key under which this command's include records are stored."""
    command, paths = context.command, context.paths
    named = [*command.inputs, *command.values(*SEARCH_PATH, *FORCED_INCLUDE)]
    relative = [path for path in named if not os.path.isabs(path)]
    return make_key(
        "command",
        unit.identity,
        unit.describe(),
        command.fixed_flags(paths),
        context.source,
        [relative, paths.fixed(".")] if relative else None,
        [os.environ.get(name) for name in _PREPROCESSOR_VARIABLES],
    )


def _preprocess(
    context: CompileContext, unit: TranslationUnit, command_key: str
) -> tuple[Preprocessed, str]:
    """Preprocess the file, store an include record, and return the text and the object key."""
    text = unit.preprocess()
    key = make_key("object", unit.identity, unit.describe(), list(text.digests.values()))
    flags = context.command.fixed_flags(context.paths)
    record = make_record(context.paths, text.files, text.folders, flags, text.started_ns, key)
    if record:
        add_record(context.store, command_key, record)
    return text, key


def _verify(context: CompileContext, unit: TranslationUnit, key: str, cached: Entry) -> None:
    """Compile again without the cache, and raise LauncherError if the object differs.

    On a difference, every local entry that this compile used is removed.
    """
    context.use_cache = False
    fresh = unit.compile(unit.preprocess())
    context.use_cache = True
    if fresh["object"] != cached["object"]:
        for suspect in [key, *context.reused_keys]:
            context.store.discard(suspect)
        raise LauncherError(
            f"cache verification failed: {context.name} compiles to other bytes than the cache "
            "gave. Its local entries are removed. Set cache.fingerprints = false, empty any "
            "remote cache, and report this as a bug in wheelkiln."
        )
