"""Runs a file's preprocessor passes, and replaces real paths in their output with fixed names."""

from __future__ import annotations

import os
import re
import time
from functools import partial
from typing import Callable, NamedTuple

from .context import CompileContext, Uncacheable, in_parallel
from .depfiles import read_dependencies
from .includes import IncludeRecord
from .options import FORCED_INCLUDE
from .paths import SOURCE, is_below
from .steps import CompileFailed
from .store import digest

# What `-Wp,-v` prints about the include search path.
_SEARCH_REPORT = re.compile(
    rb'^ignoring (?:nonexistent|duplicate) directory "(.*)"\n(?:  as it is a non-system.*\n)?'
    rb'|^#include "\.\.\." search starts here:\n((?:.*\n)*?)End of search list\.\n',
    re.MULTILINE,
)
# These directives make the assembler read a file that no cache key covers.
_ASSEMBLER_INCLUDE = re.compile(rb'\.incbin\b|\.include\s*\\?"')
# Code that skips the start of `__FILE__` counts on the length of the real folder's name.
_FILE_NAME_OFFSET = re.compile(rb'"/wheelkiln/[^"\n]*"[\s)]*[+\[][\s(]*\d')
REQUIRED_STANDARD_ERROR = re.compile(rb"#error\W+C\+\+(\d\d) or later")


class Preprocessed(NamedTuple):
    """The result of all the preprocessor passes over one source file."""

    digests: dict[str, str]
    """Maps the name of each pass's output in the scratch folder to the digest of its text."""
    files: list[str]
    """The fixed names of the files that were read."""
    folders: list[str]
    """The fixed names of the folders on the include path, including those that gcc ignored."""
    started_ns: int
    """When preprocessing started, by the file system's clock."""
    has_relative_names: bool
    """Whether any file was named relative to the current folder."""
    warnings: bytes
    record: IncludeRecord | None = None
    """An include record that matches for as long as the preprocessor would give this text."""

    @property
    def project_files(self) -> list[str]:
        """The files that were read from the project's own source folder."""
        return [file for file in self.files if is_below(file, SOURCE)]


class _Pass(NamedTuple):
    """The result of one preprocessor run, with paths as gcc gave them."""

    digest: str
    files: list[str]
    folders: list[str]
    warnings: bytes


def preprocess(
    context: CompileContext,
    passes: dict[str, list[str]],
    env: dict[str, str],
    rewrite: Callable[[bytes, set[str]], bytes],
) -> Preprocessed:
    """Run the `gcc -E` commands in `passes` in parallel, writing to the scratch folder.

    `passes` maps each output's name to its command. `rewrite` edits each output before it is
    digested, and is also given the relative names of the files that were read.
    """
    # File timestamps advance in coarse ticks. Wait for the next tick, so that a file that was just
    # written is older than `started_ns`.
    time.sleep(0.011)
    context.write_scratch("started", b"")
    started_ns = os.stat(os.path.join(context.scratch, "started")).st_ctime_ns
    done = in_parallel(partial(_run_pass, context, *item, env, rewrite) for item in passes.items())
    files = {file for result in done for file in result.files}
    folders = {folder for result in done for folder in result.folders}
    if not all(map(os.path.isabs, context.command.values(*FORCED_INCLUDE))):
        # gcc looks for these in the current folder first.
        folders.add(os.getcwd())
    fixed = context.paths.fixed
    return Preprocessed(
        digests={name: result.digest for name, result in zip(passes, done)},
        files=sorted(set(map(fixed, files))),
        folders=sorted({fixed(folder).rstrip("/") for folder in folders}),
        started_ns=started_ns,
        has_relative_names=not all(map(os.path.isabs, files)),
        warnings=b"".join(dict.fromkeys(result.warnings for result in done)),
    )


def _run_pass(
    context: CompileContext,
    name: str,
    argv: list[str],
    env: dict[str, str],
    rewrite: Callable[[bytes, set[str]], bytes],
) -> _Pass:
    target = os.path.join(context.scratch, name)
    argv = [argv[0], *context.paths.prefix_maps("macro"), *argv[1:], "-fno-working-directory"]
    argv += ["-fno-canonical-system-headers", "-Wp,-v", "-MD", "-MT", "_", "-MF", target + ".d"]
    finished = context.runner.run(
        "preprocess", [*argv, "-o", target], env={**env, "LC_ALL": "C"}, check=False
    )
    diagnostics = _SEARCH_REPORT.sub(b"", finished.output)
    if finished.status:
        raise CompileFailed(finished.status, diagnostics)
    files = read_dependencies(target + ".d")
    relative = {os.path.normpath(file) for file in files if not os.path.isabs(file)}
    text = rewrite(context.read_scratch(name), relative)
    if _ASSEMBLER_INCLUDE.search(text):
        raise Uncacheable("its assembly code includes a file")
    if _FILE_NAME_OFFSET.search(text):
        raise Uncacheable("it takes an offset into __FILE__")
    context.write_scratch(name, text)
    folders = []
    for ignored, listed in _SEARCH_REPORT.findall(finished.output):
        lines = [b" " + ignored] if ignored else listed.splitlines()
        folders += [os.fsdecode(line[1:]) for line in lines if line.startswith(b" ")]
    return _Pass(digest(text), files, folders, context.paths.hide_real_paths(diagnostics))
