"""Produces one object file: takes it from the cache, or compiles and stores it.

There are two keys. The command key covers the command line, and leads to include records (see
`includes.py`). The object key covers the preprocessed text, and leads to the object file. A
matching include record gives the object key without running the preprocessor.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Protocol

from .context import FINGERPRINTED, HEADERS, CompileContext
from .depfiles import write_depfile
from .events import emit
from .includes import IncludeScanner, add_record, find_record, make_record, searched_folders
from .options import FORCED_INCLUDE, SEARCH_PATH
from .paths import CUDA, GCC, PYTHON, SITE, TOOLKIT, PathMap
from .preprocess import Preprocessed
from .steps import LauncherError
from .store import Entry, make_key

_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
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
    reads_sources: bool
    """Whether `compile` reads the source files again, and not the preprocessed text.

    A caller that edits that text sets it to False.
    """
    verify_attempts: int
    """How many compiles `--verify-cache` tries before it reports a difference."""

    def describe(self) -> object:
        """Return everything but the preprocessed text and `identity` that affects the object."""

    def describe_inputs(self, text: Preprocessed, scanner: IncludeScanner) -> object:
        """Return what affects the object besides `describe`, and is known only with the text."""

    def preprocess(self) -> Preprocessed:
        """Write the preprocessed text to the scratch folder, and return its digests and inputs."""

    def compile(self, text: Preprocessed) -> Entry:
        """Compile the file, and return an entry with "object" and "output"."""

    def comparable(self, object_file: bytes) -> bytes:
        """Return what must be equal in any two objects that were compiled from the same inputs."""

    def listings(self, text: Preprocessed) -> dict[str, str]:
        """Return the file's PTX and its unoptimised host assembly, by their file names.

        Each call after the first compiles the file again.
        """


class _Inputs(NamedTuple):
    """A preprocessed file, with its object key."""

    text: Preprocessed
    key: str


def compile_cached(context: CompileContext, unit: TranslationUnit) -> None:
    """Write the command's object file and dependency file, compiling only on a cache miss."""
    command_key = _command_key(context, unit)
    inputs = None
    with context.lock(command_key):
        record = find_record(context.store, command_key, context.paths)
        if record:
            key, files = record.object_key, record.files
        else:
            inputs = _preprocess(context, unit, command_key)
            key, files = inputs.key, inputs.text.files
        # Try for the object's lock before releasing the command's, so that the launcher that has
        # already preprocessed the file is the one that compiles it.
        object_lock = context.lock(key)
        object_lock.acquire(wait=False)
    with object_lock:
        entry = context.lookup(key)
        if entry is None:
            inputs = inputs or _preprocess(context, unit, command_key)
            key, files = inputs.key, inputs.text.files
            entry = _compile_and_save(context, unit, inputs)
    hit = not context.has_compiled
    if context.settings.verify and context.reused_keys:
        _verify(context, unit, key, entry)
    with open(context.command.output, "wb") as file:
        file.write(entry["object"])
    report_files_read(context, files)
    write_depfile(context.command, [context.paths.real(file) for file in files])
    sys.stderr.buffer.write(context.paths.restore_real_paths(entry["output"]))
    context.report_result(unit.step, hit=hit, fingerprinted=FINGERPRINTED in entry)
    if HEADERS in entry:
        emit(context.settings.job, "headers", file=context.name, reason=os.fsdecode(entry[HEADERS]))


def compile_preprocessed(
    context: CompileContext, unit: TranslationUnit, text: Preprocessed
) -> Entry:
    """Return the entry for a file that has just been preprocessed, compiling it on a miss."""
    key = _object_key(unit, text, IncludeScanner(context.paths))
    with context.lock(key):
        return context.lookup(key) or _compile_and_save(context, unit, _Inputs(text, key))


def _compile_and_save(context: CompileContext, unit: TranslationUnit, inputs: _Inputs) -> Entry:
    context.has_compiled = True
    entry = unit.compile(inputs.text)
    if context.fingerprinted:
        entry[FINGERPRINTED] = b""
    if not unit.reads_sources or _are_unchanged(context, unit, inputs):
        context.save(inputs.key, entry)
    return entry


def report_files_read(context: CompileContext, files: list[str]) -> None:
    """Tell the job which files outside the toolchain a compile read, given their fixed names."""
    if context.settings.verbatim:
        return
    own = [context.paths.real(file) for file in files if not file.startswith(_TOOLCHAIN_PREFIXES)]
    emit(context.settings.job, "read", files=own)


def _command_key(context: CompileContext, unit: TranslationUnit) -> str:
    """Return the key under which this command's include records are stored."""
    command, paths = context.command, context.paths
    named = [*command.values(*SEARCH_PATH, *FORCED_INCLUDE)]
    if command.tool == "nvcc":
        named = [path for listed in named for path in listed.split(",")]
    named += command.inputs
    variables = [os.environ.get(name) for name in _SEARCH_VARIABLES]
    named += [path for value in filter(None, variables) for path in value.split(os.pathsep)]
    relative = [path for path in named if not os.path.isabs(path)]
    return make_key(
        "command",
        unit.identity,
        unit.describe(),
        command.fixed_flags(paths),
        context.source,
        [relative, paths.fixed(".")] if relative else None,
        [*variables, os.environ.get("SOURCE_DATE_EPOCH")],
        context.settings.light_headers,
    )


def _preprocess(context: CompileContext, unit: TranslationUnit, command_key: str) -> _Inputs:
    """Preprocess the file, and store an include record unless its files changed meanwhile."""
    paths, text, scanner = context.paths, unit.preprocess(), IncludeScanner(context.paths)
    key = _object_key(unit, text, scanner)
    record = make_record(scanner, text.files, text.folders, context.command.fixed_flags(paths), key)
    if record is None or _any_changed(paths, text.files, text.started_ns):
        return _Inputs(text, key)
    if _any_folder_changed(paths, searched_folders(scanner, record), text.started_ns):
        # Builds write into such folders all the time. A second run shows whether it mattered.
        text = unit.preprocess()
        key = _object_key(unit, text, IncludeScanner(paths))
        if key != record.object_key:
            return _Inputs(text, key)
    add_record(context.store, command_key, record)
    return _Inputs(text._replace(record=record), key)


def _object_key(unit: TranslationUnit, text: Preprocessed, scanner: IncludeScanner) -> str:
    inputs = [*text.digests.values(), unit.describe_inputs(text, scanner)]
    return make_key("object", unit.identity, unit.describe(), inputs)


def _are_unchanged(context: CompileContext, unit: TranslationUnit, inputs: _Inputs) -> bool:
    """Return whether a compile that has just ended read the files that its key describes."""
    scanner = IncludeScanner(context.paths)
    if _any_changed(context.paths, inputs.text.files, inputs.text.started_ns):
        return False
    if inputs.text.record:
        return scanner.matches(inputs.text.record)
    return _object_key(unit, unit.preprocess(), scanner) == inputs.key


def _verify(context: CompileContext, unit: TranslationUnit, key: str, cached: Entry) -> None:
    """Compile again without the cache, and raise LauncherError if no attempt matches `cached`.

    On that failure, every local entry that this compile used is removed.
    """
    expected = unit.comparable(cached["object"])
    fresh_objects = set()
    with context.without_cache():
        for _ in range(unit.verify_attempts):
            fresh = unit.compile(unit.preprocess())
            fresh_objects.add(unit.comparable(fresh["object"]))
            if expected in fresh_objects:
                return

    for suspect in [key, *context.reused_keys]:
        context.store.discard(suspect)
    if len(fresh_objects) > 1:
        raise LauncherError(
            f"cache verification failed: {context.name} compiles to other bytes from one time to "
            "the next, so its cached object can't be verified. Its local entries are removed. "
            "Build again with no remote cache, which compiles it."
        )
    raise LauncherError(
        f"cache verification failed: {context.name} compiles to other bytes than the cache "
        "gave. Its local entries are removed. Set cache.fingerprints = false, empty any "
        "remote cache, and report this as a bug in wheelkiln."
    )


def _any_changed(paths: PathMap, files: Iterable[str], since_ns: int) -> bool:
    """Return whether any of these files or folders, or a link to one, changed since a time."""
    return any(_has_changed(paths.real(file), since_ns) for file in files)


def _any_folder_changed(paths: PathMap, folders: set[str], since_ns: int) -> bool:
    """Return whether any of these folders gained or lost an entry, or was replaced or removed."""
    if _any_changed(paths, folders, since_ns):
        return True
    # Other cells write into the folders further up all the time. That matters only if a folder on
    # the way down was replaced or removed, which changes both it and its parent.
    seen: set[str] = set()
    pending = set(map(paths.real, folders))
    while pending:
        for folder in pending:
            is_suspect = not os.path.isdir(folder) or _has_changed(folder, since_ns)
            if is_suspect and _has_changed(os.path.dirname(folder), since_ns):
                return True
        seen |= pending
        pending = set(map(os.path.dirname, pending)) - seen
    return False


def _has_changed(path: str, since_ns: int) -> bool:
    with suppress(OSError):
        return max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns) >= since_ns
    return False
