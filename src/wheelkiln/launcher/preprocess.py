"""Runs a file's preprocessor passes, and replaces real paths in their output with fixed names."""

from __future__ import annotations

import os
import re
import sys
import time
from functools import partial
from typing import Callable, NamedTuple

from .context import CompileContext, Uncacheable, in_parallel
from .depfiles import read_dependencies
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
_ASSEMBLER_INCLUDE = re.compile(rb'\.incbin\b|\.include\s*\\"')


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

    @property
    def project_files(self) -> list[str]:
        """The files that were read from the project's own source folder."""
        return [file for file in self.files if is_below(file, SOURCE)]


def preprocess(
    context: CompileContext,
    passes: dict[str, list[str]],
    env: dict[str, str],
    rewrite: Callable[[bytes], bytes] = bytes,
) -> Preprocessed:
    """Run the `gcc -E` commands in `passes` in parallel, writing to the scratch folder.

    `passes` maps each output's name to its command, and `rewrite` edits each output before it is
    digested. Later steps compile these outputs, not the source files, so the object matches its key
    even if a source file is edited meanwhile.
    """
    # File timestamps advance in coarse ticks. Wait for the next tick, so that a file that was just
    # written is older than `started_ns`.
    time.sleep(0.011)
    context.write_scratch("started", b"")
    started_ns = os.stat(os.path.join(context.scratch, "started")).st_ctime_ns
    digests: dict[str, str] = {}
    files: set[str] = set()
    folders: set[str] = set()

    def run_pass(name: str, argv: list[str]) -> bytes:
        target = os.path.join(context.scratch, name)
        fixed_name_flags = [*context.paths.macro_flags(), "-fno-working-directory"]
        report_flags = [
            "-fno-canonical-system-headers",
            "-Wp,-v",
            "-MD",
            "-MT",
            "_",
            "-MF",
            target + ".d",
        ]
        argv = [*argv, *fixed_name_flags, *report_flags, "-o", target]
        finished = context.runner.run("preprocess", argv, env={**env, "LC_ALL": "C"}, check=False)
        diagnostics = _SEARCH_REPORT.sub(b"", finished.output)
        if finished.status:
            raise CompileFailed(finished.status, diagnostics)
        text = rewrite(context.paths.fix_line_markers(context.read_scratch(name)))
        if _ASSEMBLER_INCLUDE.search(text):
            raise Uncacheable
        context.write_scratch(name, text)
        digests[name] = digest(text)
        files.update(map(context.paths.fixed, read_dependencies(target + ".d")))
        for ignored, listed in _SEARCH_REPORT.findall(finished.output):
            for line in [b" " + ignored] if ignored else listed.splitlines():
                if line.startswith(b" "):
                    folders.add(context.paths.fixed(os.fsdecode(line[1:])).rstrip("/"))
        return diagnostics

    warnings = in_parallel(partial(run_pass, name, argv) for name, argv in passes.items())
    sys.stderr.buffer.write(b"".join(dict.fromkeys(warnings)))
    in_order = {name: digests[name] for name in passes}
    return Preprocessed(in_order, sorted(files), sorted(folders), started_ns)
