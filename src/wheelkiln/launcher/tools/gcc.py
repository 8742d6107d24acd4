"""Compiles a C or C++ file with gcc, as a preprocessing step and a compile step."""

from __future__ import annotations

import os

from ..arguments import FORCED_INCLUDE, MACROS, SEARCH_PATH
from ..context import CompileContext, Uncacheable
from ..paths import SCRATCH
from ..preprocess import Preprocessed, preprocess
from ..steps import CompileFailed
from ..store import Entry

_PREPROCESSED_FILE = "unit.ii"


def scratch_flags(context: CompileContext) -> list[str]:
    """Return the gcc flag that keeps the scratch folder's random path out of the object."""
    return [f"-ffile-prefix-map={context.scratch}={SCRATCH}"]


class GccUnit:
    """The `TranslationUnit` for a C or C++ file. Raises Uncacheable unless gcc is 8 or later."""

    step = "c++"

    def __init__(self, context: CompileContext) -> None:
        self._context = context
        command = context.command
        identity = context.identities.gcc(command.program, command.language or "")
        if identity is None:
            raise Uncacheable
        self.identity = identity
        self._flags = command.flags(without=(*SEARCH_PATH, *FORCED_INCLUDE, *MACROS, "-x"))
        self._language = ["-x", "cpp-output" if command.language == "c" else "c++-cpp-output"]

    def describe(self) -> object:
        """Return the flags that still apply after preprocessing, and the language."""
        return [self._flags, self._language]

    def preprocess(self) -> Preprocessed:
        """Run `gcc -E` on the source file, writing to the scratch folder."""
        command = self._context.command
        argv = [command.program, *command.flags(without=("-c",)), "-E", command.inputs[0]]
        return preprocess(self._context, {_PREPROCESSED_FILE: argv}, dict(os.environ))

    def compile(self, text: Preprocessed) -> Entry:
        """Compile the preprocessed text, and return the object and gcc's warnings."""
        context = self._context
        argv = [context.command.program, *self._flags, *scratch_flags(context), *self._language]
        env = {**os.environ, "PWD": context.scratch}
        try:
            finished = context.runner.run(
                self.step, [*argv, _PREPROCESSED_FILE, "-o", "unit.o"], cwd=context.scratch, env=env
            )
        except CompileFailed as failure:
            # Comments and macros silence some warnings, and preprocessed text has neither. The
            # original source may compile, so fall back to it.
            if b"[-Werror" in failure.output:
                raise Uncacheable from failure
            raise
        return {"object": context.read_scratch("unit.o"), "output": finished.output}
