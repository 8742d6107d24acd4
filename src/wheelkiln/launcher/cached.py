"""One object file, from the cache or into it."""

from __future__ import annotations

import os
import sys
from typing import Protocol

from .arguments import FORCED_INCLUDE, SEARCH_PATH
from .context import FINGERPRINTED, Context
from .depfiles import write_depfile
from .events import emit
from .includes import add_record, find_record, make_record
from .paths import CUDA, GCC, PYTHON, SITE, TOOLKIT
from .preprocess import Preprocessed
from .steps import LauncherError
from .store import Entry, make_key

_PREPROCESSOR_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "SOURCE_DATE_EPOCH")
# Headers that change only with a version number.
_TOOLCHAIN = (CUDA, GCC, PYTHON, TOOLKIT, f"{SITE}/torch/", "/usr/include/", "/usr/lib/gcc/")


class Unit(Protocol):
    step: str
    identity: list[str]

    def describe(self) -> object:
        """All that decides the object besides the preprocessed text and the identity."""

    def preprocess(self) -> Preprocessed: ...

    def compile(self, text: Preprocessed) -> Entry: ...


def compile_cached(context: Context, unit: Unit) -> None:
    command_key = _command_key(context, unit)
    text = None
    with context.lock(command_key):
        record = find_record(context.store, command_key, context.paths)
        if record:
            key, files = record.object_key, record.files
        else:
            text, key = _preprocess(context, unit, command_key)
            files = text.files
        # Whoever has the text should be the one to compile it.
        turn = context.lock(key)
        turn.acquire(wait=False)
    with turn:
        entry = context.lookup(key)
        hit = entry is not None
        if entry is None:
            if text is None:
                text, key = _preprocess(context, unit, command_key)
                files = text.files
            entry = unit.compile(text)
            if context.fingerprinted:
                entry[FINGERPRINTED] = b""
            context.keep(key, entry)
    if context.settings.verify and context.reused_keys:
        _verify(context, unit, key, entry)
    with open(context.command.output, "wb") as file:
        file.write(entry["object"])
    own = [context.paths.real(file) for file in files if not file.startswith(_TOOLCHAIN)]
    emit(context.settings.job, "read", files=own)
    write_depfile(context.command, [context.paths.real(file) for file in files])
    sys.stderr.buffer.write(context.paths.real_text(entry["output"]))
    context.count(unit.step, hit=hit, fingerprinted=FINGERPRINTED in entry)


def _command_key(context: Context, unit: Unit) -> str:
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


def _preprocess(context: Context, unit: Unit, command_key: str) -> tuple[Preprocessed, str]:
    text = unit.preprocess()
    key = make_key("object", unit.identity, unit.describe(), list(text.digests.values()))
    flags = context.command.fixed_flags(context.paths)
    record = make_record(context.paths, text.files, text.folders, flags, text.started_ns, key)
    if record:
        add_record(context.store, command_key, record)
    return text, key


def _verify(context: Context, unit: Unit, key: str, cached: Entry) -> None:
    context.reuse = False
    fresh = unit.compile(unit.preprocess())
    context.reuse = True
    if fresh["object"] != cached["object"]:
        for suspect in [key, *context.reused_keys]:
            context.store.discard(suspect)
        raise LauncherError(
            f"cache verification failed: {context.name} compiles to other bytes than the cache "
            "gave. Its local entries are removed. Set cache.fingerprints = false, empty any "
            "remote cache, and report this as a bug in wheelkiln."
        )
