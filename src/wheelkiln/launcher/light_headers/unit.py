"""Compiles a file with stand-ins for the headers that it doesn't need, or else as it is.

The file is first preprocessed with the real headers, which shows what it needs. It is preprocessed
again with stand-ins, and its own text and that of every needed header must be as before. That
second text has its own cache entry, which other Pythons share if the file needs none of theirs.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Callable

from ..cached import TranslationUnit, compile_preprocessed
from ..context import HEADERS, CompileContext, Uncacheable
from ..includes import IncludeScanner
from ..paths import STAND_INS, is_below
from ..preprocess import Preprocessed
from ..steps import CompileFailed, LauncherError
from ..store import Entry
from .comparison import differing_symbols
from .headers import Headers, torch_root
from .selection import HeaderSelection
from .stand_ins import with_stand_ins, write_stand_ins

_ERROR = re.compile(rb"\berror\b.*")
_SYMBOLS_SHOWN = 3
# The flag 1 says that the preprocessor has just opened the file.
_LINE_MARKER = re.compile(r'\n# \d+ "((?:[^"\\\n]|\\.)*)"( 1)?[ \d]*')
_ESCAPE = re.compile(r"\\(.)")


class LightUnit:
    """A `TranslationUnit` that tries light headers. `make_unit` gives the compiler's own unit."""

    def __init__(
        self, context: CompileContext, make_unit: Callable[[CompileContext], TranslationUnit]
    ) -> None:
        self._context = context
        self._make_unit = make_unit
        self._real = make_unit(context)
        self.step = self._real.step
        self.identity = self._real.identity
        self.reads_sources = self._real.reads_sources
        self.describe = self._real.describe
        self.preprocess = self._real.preprocess
        self.comparable = self._real.comparable
        self.listings = self._real.listings
        self._must_verify = context.settings.verify

    def describe_inputs(self, text: Preprocessed, scanner: IncludeScanner) -> object:
        """Return the compiler's own description, marked if light headers will be tried."""
        inputs = self._real.describe_inputs(text, scanner)
        return [inputs, HEADERS] if torch_root(text.files) else inputs

    def compile(self, text: Preprocessed) -> Entry:
        """Compile with light headers if they give the same text and no error."""
        root = torch_root(text.files)
        if root is None:
            return self._real.compile(text)
        try:
            return self._compile_light(text, root)
        except CompileFailed as failure:
            error = _ERROR.search(self._context.paths.hide_real_paths(failure.output))
            reason = error[0] if error else b"it does not compile with light headers"
        except (Uncacheable, OSError) as error:
            reason = str(error).encode(errors="replace")
        return {**self._real.compile(text), HEADERS: reason}

    def _compile_light(self, text: Preprocessed, root: str) -> Entry:
        context = self._context
        headers = Headers(text, context.paths, root)
        real_texts, opened = _split_by_file(context, text, headers.twins)
        selection = HeaderSelection(headers, real_texts)
        folder = os.path.join(context.scratch, "stand-ins")
        write_stand_ins(folder, headers, selection.needed, opened)
        settings = replace(context.settings, roots={**context.settings.roots, folder: STAND_INS})
        light = context.variant(settings, with_stand_ins(context.command, folder, context.paths))
        unit = self._make_unit(light)
        light_text = unit.preprocess()
        light_texts, _ = _split_by_file(light, light_text, headers.twins)
        for file in sorted(selection.own | selection.needed):
            before, after = real_texts.get(file, ""), light_texts.get(file, "")
            if before != after and before.split() != after.split():
                raise Uncacheable(f"{file} depends on a macro of a header that was left out")
        light_files = map(os.path.normpath, light_text.files)
        if all(file in headers.files or is_below(file, STAND_INS) for file in light_files):
            # The stand-ins are this launcher's own, and search for nothing that the headers didn't.
            light_text = light_text._replace(record=text.record)
        entry = compile_preprocessed(light, unit, light_text)
        if self._must_verify and light.has_compiled:
            self._verify(text, unit.listings(light_text))
        context.take_results_of(light)
        output = entry["output"].replace(os.fsencode(STAND_INS + "/"), b"/")
        return {**entry, "output": output, HEADERS: b""}

    def _verify(self, text: Preprocessed, light_listings: dict[str, str]) -> None:
        """Compile with the real headers too, and raise LauncherError if the code differs."""
        self._must_verify = False
        with self._context.without_cache():
            real_listings = self._real.listings(text)
        if symbols := differing_symbols(light_listings, real_listings):
            raise LauncherError(
                f"cache verification failed: with light headers, {self._context.name} gives other "
                f"code for {', '.join(symbols[:_SYMBOLS_SHOWN])}. Set light-headers = false, and "
                "report this as a bug in wheelkiln."
            )


def _split_by_file(
    context: CompileContext, text: Preprocessed, twins: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Return what each file gave to the text, and which headers it opened, by fixed names.

    Passes that agree count once. Including a header again usually opens nothing. A stand-in counts
    as its header, and each of `twins` as the one that it maps to.
    """

    @lru_cache(maxsize=None)
    def header_of(marked: str) -> str:
        file = os.path.normpath(context.paths.fixed(_ESCAPE.sub(r"\1", marked)))
        file = file[len(STAND_INS) :] if is_below(file, STAND_INS) else file
        return twins.get(file, file)

    versions: dict[str, dict[str, None]] = defaultdict(dict)
    opened: dict[str, set[str]] = defaultdict(set)
    for name in text.digests:
        _, *parts = _LINE_MARKER.split("\n" + os.fsdecode(context.read_scratch(name)))
        pieces, previous = defaultdict(list), ""
        for file, is_opened, piece in zip(parts[::3], parts[1::3], parts[2::3]):
            pieces[file].append(piece)
            if is_opened:
                opened[header_of(previous)].add(header_of(file))
            previous = file
        for file, some in pieces.items():
            versions[header_of(file)]["".join(some)] = None
    return {file: "\n".join(found) for file, found in versions.items()}, dict(opened)
