"""Compiles a C or C++ file with gcc.

The preprocessed text only gives the key. The source itself is compiled, since gcc's warnings, and
the source lines in its errors, come from comments, indentation and macros.
"""

from __future__ import annotations

import os
import re

from ..cacheable import MODULE_OPTIONS
from ..context import CompileContext, Uncacheable
from ..includes import IncludeScanner
from ..options import FORCED_INCLUDE, MACROS, SEARCH_PATH
from ..preprocess import REQUIRED_STANDARD_ERROR, Preprocessed, preprocess
from ..steps import CompileFailed
from ..store import Entry, digest, make_key

_OBJECT, _TEXT = "unit.o", "unit.ii"
LISTING = "unit.s"
# What the optimiser inlines depends on the size of the whole file, unused code included.
LISTING_FLAGS = ["-S", "-O0", "-g0", "-fno-lto", "-w"]
# Which calls gcc knows not to throw depends on the order in which it met the functions.
LISTING_FLAGS += ["-fnon-call-exceptions", "-fdisable-rtl-nothrow"]
# These pragmas define macros, such as `__AVX2__`, that `gcc -E` knows nothing of.
_OPTIONS_PRAGMA = re.compile(rb"\n#pragma GCC (?:target|optimize)\b")
_SYSTEM_HEADER_MARKER = re.compile(rb'\n# \d+ "[^\n]*"(?: [12])? 3\b')


class GccUnit:
    """The `TranslationUnit` for a C or C++ file. Raises Uncacheable unless gcc is 8 or later."""

    step = "c++"
    reads_sources = True
    verify_attempts = 1

    def __init__(self, context: CompileContext) -> None:
        self._context = context
        command = context.command
        identity = context.identities.gcc(command.program, command.language or "")
        if identity is None:
            raise Uncacheable("the compiler is not gcc 8 or later")
        self.identity = identity
        self._left_out = tuple(w for w in command.words() if w.startswith(MODULE_OPTIONS))
        self._flags = command.flags(without=("-c", *self._left_out))

    def describe(self) -> object:
        """Return the flags that still apply after preprocessing, and the language."""
        command = self._context.command
        without = (*SEARCH_PATH, *FORCED_INCLUDE, *MACROS, "-x", *self._left_out)
        return [command.fixed_flags(self._context.paths, without), command.language]

    def describe_inputs(self, text: Preprocessed, scanner: IncludeScanner) -> object:
        """Return the files' digests, and the current folder if the object records it."""
        try:
            contents = sorted(map(scanner.digest_and_size, text.files))
        except OSError:
            raise Uncacheable("a header vanished while it was being read") from None
        records_names = any(flag.startswith(("-g", "-flto")) for flag in self._flags)
        is_recorded = records_names and text.has_relative_names
        folder = self._context.paths.fixed(os.getcwd()) if is_recorded else None
        return [contents if self.reads_sources else digest(text.warnings), folder]

    def preprocess(self) -> Preprocessed:
        """Run `gcc -E` on the source file, writing to the scratch folder."""
        command = self._context.command
        argv = [command.program, *self._flags, "-fpch-preprocess", "-E", command.inputs[0]]
        try:
            return preprocess(self._context, {_TEXT: argv}, dict(os.environ), self._fix_text)
        except CompileFailed as failure:
            if REQUIRED_STANDARD_ERROR.search(failure.output):
                raise
            # Alone, the preprocessor ignores the pragmas that silence its warnings.
            raise Uncacheable("its preprocessor fails when it runs alone") from None

    def compile(self, text: Preprocessed) -> Entry:
        """Compile the source, and return the object and gcc's warnings."""
        context = self._context
        output = self._run(text, ["-c"], _OBJECT, from_source=self.reads_sources)
        output = context.paths.hide_real_paths(output)
        if not self.reads_sources:
            output = text.warnings + output
        return {"object": context.read_scratch(_OBJECT), "output": output}

    def listings(self, text: Preprocessed) -> dict[str, str]:
        """Return the unoptimised assembly."""
        # Under -O0 the source would be preprocessed anew without `__OPTIMIZE__`, to other text.
        self._run(text, LISTING_FLAGS, LISTING, from_source=False)
        return {LISTING: os.fsdecode(self._context.read_scratch(LISTING))}

    def _run(
        self, text: Preprocessed, last_flags: list[str], output: str, *, from_source: bool
    ) -> bytes:
        """Run gcc on the source or its text, writing to the scratch folder. Return its warnings."""
        context, paths, folder = self._context, self._context.paths, os.getcwd()
        own = [f"-fdebug-prefix-map={folder}={paths.fixed(folder)}", *paths.prefix_maps("debug")]
        own += paths.prefix_maps("macro")
        # Under LTO, gcc would otherwise give its sections random names.
        own += [f"-frandom-seed={make_key(text.digests)[:16]}", "-fno-canonical-system-headers"]
        files = [context.command.inputs[0], "-o", os.path.join(context.scratch, output)]
        if not from_source:
            # gcc ignores the preprocessor's options for this language.
            files[:1] = ["-x", "c++-cpp-output", os.path.join(context.scratch, _TEXT)]
        # gcc records $PWD if it leads to the current folder, as this name does in every build.
        env = {**os.environ, "PWD": folder if text.has_relative_names else "/proc/self/cwd"}
        argv = [context.command.program, *own, *context.gcc_tuning, *self._flags]
        argv += [*last_flags, *files]
        return context.runner.run(self.step, argv, env=env).output

    def comparable(self, object_file: bytes) -> bytes:
        """Return the object, or under `-flto` the machine code that it links to.

        An LTO object holds its source's real path, which no prefix map changes.
        """
        context = self._context
        if not any(flag.startswith("-flto") for flag in self._flags):
            return object_file
        context.write_scratch("lto.o", object_file)
        flags = ["-r", "-nostdlib", "-flto", "-flinker-output=nolto-rel", "-frandom-seed=0", "-g0"]
        argv = [context.command.program, *flags, "-Wl,--strip-debug", "lto.o", "-o", "linked.o"]
        context.runner.run("link", argv, cwd=context.scratch)
        return context.read_scratch("linked.o")

    def _fix_text(self, text: bytes, _relative: set[str]) -> bytes:
        """Return the text for the key, or raise Uncacheable if it doesn't show what is compiled."""
        if b"\n#pragma GCC pch_preprocess" in text:
            raise Uncacheable("it uses a precompiled header")
        for pragma in _OPTIONS_PRAGMA.finditer(text):
            # gcc's own headers are written to mean the same either way.
            if not _SYSTEM_HEADER_MARKER.match(text, text.rfind(b"\n# ", 0, pragma.start())):
                raise Uncacheable("it has #pragma GCC target or optimize")
        # Relative names stay, so that a build folder may be renamed.
        return self._context.paths.fix_line_markers(text, ())
