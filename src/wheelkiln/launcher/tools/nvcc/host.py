"""Compiles a CUDA file's host code apart from its device code, so that each has its own entry.

nvcc gives gcc the fatbin as lines of `.quad` in an `asm` statement. Here gcc gets one marker line
in their place, and its assembly is cached. The fatbin's lines replace the marker before the
assembler runs, so the object has the code and data that a single compile would give.
"""

from __future__ import annotations

import hashlib
import os
import re

from ...arguments import Command
from ...context import CompileContext, Uncacheable
from ...options import MACROS, SEARCH_PATH, parse
from ...paths import SCRATCH
from ...preprocess import Preprocessed
from ...steps import CompileFailed
from ...store import Entry, digest, make_key
from .dryrun import OBJECT, UNUSUAL_STEPS, NvccSteps, option_value

_ASSEMBLY, _TEXT = "host.s", "host.ii"
_MARKER = b".wheelkiln_fatbin_goes_here"
_DATA_START, _DATA_END = b'"fatbinData:\\n"\n', b'".text\\n");'
_DATA_SIZE = re.compile(rb"(?<=fatbinData\[)\d+")
# https://gcc.gnu.org/onlinedocs/cpp/Preprocessor-Output.html
_LINE_MARKER = re.compile(rb'# (\d+) (".*"( [12])?(?: \d)*)')
# The end of an ordinary string, such as "ERROR", is none.
_RAW_STRING = re.compile(rb'R"(?<![A-KM-TV-Z_]R")[^\s()\\"]{0,16}\(')
_ARCH_IN_NAME = re.compile(r"\.compute_\w+(?=\.cudafe1\.)")


class HostCompiler:
    """Runs the cudafe++ and gcc steps of one CUDA file through the cache."""

    def __init__(self, context: CompileContext, steps: NvccSteps, gcc: list[str]) -> None:
        self._context = context
        self._steps = steps
        self._gcc = gcc
        # With several architectures, nvcc names the host's files after the last of them.
        self._cudafe = [_without_arch(word) for word in steps.cudafe[0]]
        self._source = option_value(self._cudafe, "--gen_c_file_name")
        words = [_without_arch(word) for word in steps.host[0][1:]]
        self._command = Command("c++", steps.host[0][0], parse("c++", words))
        if self._command.inputs != [self._source]:
            raise Uncacheable(UNUSUAL_STEPS)
        self._device_code = b""

    def translate(self, text: Preprocessed, module_id: str) -> bytes:
        """Write the C++ that cudafe++ makes of the host's pass, and return its warnings."""
        context, cudafe = self._context, self._cudafe
        passes = [text.digests[word] for word in cudafe if word in text.digests]
        if not passes:
            raise Uncacheable(UNUSUAL_STEPS)

        def run_cudafe() -> Entry:
            output = self._run("cudafe++", cudafe)
            return {"source": context.read_scratch(self._source), "output": output}

        program = context.identities.program(cudafe[0])
        key = make_key("cudafe++", program, cudafe[1:], passes, module_id)
        entry, _ = context.lookup_or_make(key, run_cudafe)
        context.write_scratch(self._source, entry["source"])
        return entry["output"]

    def take_device_code(self) -> None:
        """Prepare the stub and the fatbin's source, once cicc and fatbinary have written them."""
        context = self._context
        stub = option_value(self._steps.cudafe[0], "--stub_file_name")
        old, new = (b'"%s"' % os.fsencode(name) for name in (stub, _without_arch(stub)))
        context.write_scratch(_without_arch(stub), context.read_scratch(stub).replace(old, new))

        embedded = option_value(self._steps.cicc[0], "--include_file_name")
        head, start, rest = context.read_scratch(embedded).partition(_DATA_START)
        data, end, tail = rest.partition(_DATA_END)
        # A file of another form stays whole, and is then part of the host code's key.
        if end:
            self._device_code = data.replace(b'\\n"', b"").replace(b'"', b"")
            parts = [head, start, b'"%s\\n"\n' % _MARKER, end, _DATA_SIZE.sub(b"", tail)]
            context.write_scratch(embedded, b"".join(parts))

    def compile(self) -> bytes:
        """Write the object, with the device code in it, and return gcc's warnings."""
        context = self._context

        def run_gcc() -> Entry:
            output = self.run_gcc(["-S"], _ASSEMBLY)
            return {"assembly": context.read_scratch(_ASSEMBLY), "output": output}

        self.run_gcc(["-E", "-w", "-fno-working-directory"], _TEXT, step="preprocess")
        text = context.paths.fix_line_markers(context.read_scratch(_TEXT), ())
        flags = self._command.fixed_flags(context.paths, (*SEARCH_PATH, *MACROS))
        key = make_key("host code", self._gcc, flags, _digest_of_placed_lines(text))
        entry, hit = context.lookup_or_make(key, run_gcc)
        context.report_result("host code", hit=hit)

        if entry["assembly"].count(_MARKER) != bool(self._device_code):
            raise Uncacheable(UNUSUAL_STEPS)
        context.write_scratch(_ASSEMBLY, entry["assembly"].replace(_MARKER, self._device_code))
        argv = [*self._gcc_with_flags(), "-c", "-x", "assembler", _ASSEMBLY, "-o", OBJECT]
        return entry["output"] + self._run_or_give_up("assembler", argv)

    def run_gcc(self, flags: list[str], output: str, step: str = "c++") -> bytes:
        """Run gcc on the host code with more flags, and return its warnings."""
        argv = [*self._gcc_with_flags(), *self._context.gcc_tuning, *flags]
        argv += [self._source, "-o", output]
        return self._run_or_give_up(step, argv)

    def _gcc_with_flags(self) -> list[str]:
        context = self._context
        argv = [self._command.program, *self._command.flags(without=("-c",))]
        argv += context.paths.prefix_maps("macro")
        return [*argv, f"-ffile-prefix-map={context.scratch}={SCRATCH}"]

    def _run_or_give_up(self, step: str, argv: list[str]) -> bytes:
        try:
            return self._run(step, argv)
        except CompileFailed:
            # gcc can't quote the source lines of files that it knows only by their fixed names.
            raise Uncacheable("its host code has an error") from None

    def _run(self, step: str, argv: list[str]) -> bytes:
        context = self._context
        return context.runner.run(step, argv, cwd=context.scratch, env=self._steps.env).output


def _without_arch(name: str) -> str:
    return _ARCH_IN_NAME.sub("", name)


def _digest_of_placed_lines(text: bytes) -> str:
    """Return a digest of each line of code in preprocessed text, with its file and line number.

    cudafe++ leaves a kernel's body behind `#if 0`, and its length decides which blank lines and
    idle markers the preprocessor writes. Neither reaches the compiler, except in a raw string.
    """
    if _RAW_STRING.search(text):
        return digest(text)
    sha, number, file = hashlib.sha256(), 0, b""
    for line in text.split(b"\n"):
        if line.startswith(b"#") and (marker := _LINE_MARKER.fullmatch(line)):
            number, file = int(marker[1]), marker[2]
            if marker[3]:
                sha.update(line + b"\n")
            continue
        if line.startswith(b"#pragma GCC diagnostic "):
            # cudafe++ writes these with no marker, and only their order counts.
            sha.update(line + b"\n")
        elif line.strip():
            sha.update(b"%d %s %s\n" % (number, file, line))
        number += 1
    return sha.hexdigest()
