"""A C or C++ file's compile."""

from __future__ import annotations

import os

from ..arguments import FORCED_INCLUDE, MACROS, SEARCH_PATH
from ..context import Context, Uncacheable
from ..paths import SCRATCH
from ..preprocess import Preprocessed, preprocess
from ..steps import CompileFailed
from ..store import Entry

_TEXT = "unit.ii"


def scratch_flags(context: Context) -> list[str]:
    return [f"-ffile-prefix-map={context.scratch}={SCRATCH}"]


class GccUnit:
    step = "c++"

    def __init__(self, context: Context) -> None:
        self._context = context
        command = context.command
        identity = context.identities.gcc(command.program, command.language or "")
        if identity is None:
            raise Uncacheable
        self.identity = identity
        self._flags = command.flags(without=(*SEARCH_PATH, *FORCED_INCLUDE, *MACROS, "-x"))
        self._language = ["-x", "cpp-output" if command.language == "c" else "c++-cpp-output"]

    def describe(self) -> object:
        return [self._flags, self._language]

    def preprocess(self) -> Preprocessed:
        command = self._context.command
        argv = [command.program, *command.flags(without=("-c",)), "-E", command.inputs[0]]
        return preprocess(self._context, {_TEXT: argv}, dict(os.environ))

    def compile(self, text: Preprocessed) -> Entry:
        context = self._context
        argv = [context.command.program, *self._flags, *scratch_flags(context), *self._language]
        env = {**os.environ, "PWD": context.scratch}
        try:
            finished = context.runner.run(
                self.step, [*argv, _TEXT, "-o", "unit.o"], cwd=context.scratch, env=env
            )
        except CompileFailed as failure:
            # Comments and macros silence some warnings, and preprocessed text has neither.
            if b"[-Werror" in failure.output:
                raise Uncacheable from failure
            raise
        return {"object": context.read("unit.o"), "output": finished.output}
