"""Preprocessing a file, once for each of its passes, into text that names no real folder."""

from __future__ import annotations

import os
import re
import sys
import time
from functools import partial
from typing import Callable, NamedTuple

from .context import Context, Uncacheable, in_parallel
from .depfiles import read_dependencies
from .paths import SOURCE, is_below
from .steps import CompileFailed
from .store import digest

_SEARCH_REPORT = re.compile(
    rb'^ignoring (?:nonexistent|duplicate) directory "(.*)"\n(?:  as it is a non-system.*\n)?'
    rb'|^#include "\.\.\." search starts here:\n((?:.*\n)*?)End of search list\.\n',
    re.MULTILINE,
)
# The assembler would read a file that no key covers.
_ASSEMBLER_INPUT = re.compile(rb'\.incbin\b|\.include\s*\\"')


class Preprocessed(NamedTuple):
    digests: dict[str, str]
    """For each pass, its file in the scratch folder and the digest of its text."""
    files: list[str]
    folders: list[str]
    started_ns: int

    @property
    def project_files(self) -> list[str]:
        return [file for file in self.files if is_below(file, SOURCE)]


def preprocess(
    context: Context,
    passes: dict[str, list[str]],
    env: dict[str, str],
    rewrite: Callable[[bytes], bytes] = bytes,
) -> Preprocessed:
    """Run each `gcc -E` command. What is compiled later is this very text, not the files."""
    # File times advance in ticks: let a file that was just written fall into an earlier one.
    time.sleep(0.011)
    context.write("started", b"")
    started_ns = os.stat(os.path.join(context.scratch, "started")).st_ctime_ns
    digests: dict[str, str] = {}
    files: set[str] = set()
    folders: set[str] = set()

    def run_pass(name: str, argv: list[str]) -> bytes:
        target = os.path.join(context.scratch, name)
        fixed_names = [*context.paths.macro_flags(), "-fno-working-directory"]
        report = [
            "-fno-canonical-system-headers",
            "-Wp,-v",
            "-MD",
            "-MT",
            "_",
            "-MF",
            target + ".d",
        ]
        argv = [*argv, *fixed_names, *report, "-o", target]
        finished = context.runner.run("preprocess", argv, env={**env, "LC_ALL": "C"}, check=False)
        diagnostics = _SEARCH_REPORT.sub(b"", finished.output)
        if finished.status:
            raise CompileFailed(finished.status, diagnostics)
        text = rewrite(context.paths.fix_markers(context.read(name)))
        if _ASSEMBLER_INPUT.search(text):
            raise Uncacheable
        context.write(name, text)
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
