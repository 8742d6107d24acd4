"""Compiles a file without one of the audited cuts of torch's headers, or else as it is.

The file is preprocessed with the real headers, so every macro has had its effect, and every system
header has been read in its usual order. The cut's lines are then removed from that text. What is
left has its own cache entry, which other Pythons share if it is the same under them.
"""

from __future__ import annotations

import os
import re
import shutil
from typing import Callable

from ..cached import TranslationUnit, compile_preprocessed
from ..context import HEADERS, CompileContext, Uncacheable
from ..includes import IncludeScanner
from ..preprocess import Preprocessed
from ..steps import CompileFailed, LauncherError, query_compiler
from ..store import Entry, digest
from .comparison import differing_symbols
from .cuts import Audit, Cut, names_in, torch_root
from .text import Piece, join, split

_ERROR = re.compile(rb"\berror\b.*")
_LIBRARY_SYMBOL = re.compile(r"_Z[A-Z]*?(?:S[tabsiod]|2at|3c10|5torch|8pybind11|9__gnu_cxx|_)")
_SYMBOLS_SHOWN = 3
# gcc then collects no garbage until it has about the memory that the real headers would take. The
# unit is kB: https://gcc.gnu.org/onlinedocs/gcc-13.3.0/gcc/Optimize-Options.html#index-param
_LARGER_HEAP = "--param=ggc-min-heapsize=786432"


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
        self.verify_attempts = self._real.verify_attempts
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
        """Compile with light headers if a cut applies and gives no error."""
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
        audit = Audit(context.settings.header_audits, root, context.paths.real(root), text.files)
        passes = {name: split(context.read_scratch(name)) for name in text.digests}
        cut = _largest_cut(audit, [piece for pieces in passes.values() for piece in pieces])

        light, digests = context.variant(), {}
        light.gcc_tuning = [_LARGER_HEAP]
        unit = self._make_unit(light)
        unit.reads_sources = False
        for name, pieces in passes.items():
            light_pass = join(cut.remove_from(pieces))
            light.write_scratch(name, light_pass)
            digests[name] = digest(light_pass)
        light_text = text._replace(digests=digests)

        entry = compile_preprocessed(light, unit, light_text)
        if self._must_verify and light.has_compiled:
            with light.without_cache(), context.without_cache():
                self._verify(text, lambda: unit.listings(light_text))
        context.take_results_of(light)
        return {**entry, HEADERS: b""}

    def _verify(self, text: Preprocessed, light_listings: Callable[[], dict[str, str]]) -> None:
        """Compile with the real headers too, and raise LauncherError if the code differs."""
        self._must_verify = False
        light, real = [], []
        for _ in range(self.verify_attempts):
            light.append(light_listings())
            real.append(self._real.listings(text))
            symbols = differing_symbols(light, real)
            if not symbols:
                return

        raise LauncherError(
            f"cache verification failed: with light headers, {self._context.name} gives other "
            f"code for {_own_functions_first(symbols)}. Set light-headers = false, and "
            "report this as a bug in wheelkiln."
        )


def _largest_cut(audit: Audit, pieces: list[Piece]) -> Cut:
    """Return the first cut that declares no name of the unaudited code, or raise Uncacheable."""
    used = names_in(b"".join(piece.text for piece in pieces if not audit.covers(piece.place.file)))
    for cut in audit.cuts:
        name = cut.name_used_in(used)
        if name is None:
            return cut
    raise Uncacheable(f"it uses the name {name}")


def _own_functions_first(symbols: list[str]) -> str:
    """Return the first few symbols, as C++ spells them if c++filt is there."""
    names = sorted(symbols, key=lambda symbol: bool(_LIBRARY_SYMBOL.match(symbol)))[:_SYMBOLS_SHOWN]
    if demangler := shutil.which("c++filt"):
        names = os.fsdecode(query_compiler([demangler, *names]).stdout).splitlines()
    # A lambda, such as AT_DISPATCH's, goes by the function that it is written in.
    return ", ".join(dict.fromkeys(name.partition("::{lambda")[0] for name in names))
