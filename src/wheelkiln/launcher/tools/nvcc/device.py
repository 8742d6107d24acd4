"""Compiles a CUDA file's device code: cicc to PTX, ptxas to cubins, and fatbinary to one image.

PTX is looked up by the preprocessed text first, and then by the fingerprint of the device code (see
`fingerprint.py`), which can match even when the host code in the headers has changed.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import partial
from typing import Callable

from ...context import FINGERPRINTED, CompileContext, Uncacheable, in_parallel
from ...identity import file_digest
from ...paths import ENVIRONMENT, PYTHON, SITE, is_below
from ...preprocess import Preprocessed
from ...steps import StepResult
from ...store import Entry, digest, make_key
from . import constants, fingerprint
from .dryrun import UNUSUAL_STEPS, NvccSteps, option_value

_CICC_OUTPUTS = ("-o", "--stub_file_name", "--gen_c_file_name", "--gen_device_file_name")
# With these flags cicc keeps code that no kernel reaches, which a fingerprint leaves out.
_KEEPS_UNREACHED_CODE = {"--device-c", "--keep-device-functions", "--extensible-whole-program"}
# cicc opens its libraries only after its front end has finished, so naming a missing library stops
# it exactly there.
_MISSING_LIBRARY = "stop-after-front-end"
_FINGERPRINT_SCRIPT = (
    f"import sys; sys.path.insert(0, {sys.path[0]!a}); "
    f"from {fingerprint.__name__} import main; main(*sys.argv[1:])"
)


class DeviceCompiler:
    """Runs the cicc, ptxas and fatbinary steps of one CUDA file through the cache."""

    def __init__(
        self, context: CompileContext, steps: NvccSteps, text: Preprocessed, identity: list[str]
    ) -> None:
        self._context = context
        self._steps = steps
        self._text = text
        self._identity = identity
        settings = context.settings
        self._headers_differ_between_cells = any(
            is_below(file, root) for root in settings.varying_roots for file in text.files
        )
        self._project_digest = (
            self._digest_project() if settings.fingerprints and context.use_cache else None
        )

    def compile(self, cicc: list[str]) -> bytes:
        """Produce the device code for one cicc command, and return the compilers' warnings.

        The PTX, the host stub and the cubins are left in the scratch folder.
        """
        context = self._context
        ptx = option_value(cicc, "-o")
        key = make_key("cicc", self._describe(cicc), self._text.digests[self._input_file(cicc)])
        entry = self._cached("cicc", key, lambda: self._make_ptx(cicc))
        context.write_scratch(ptx, entry["ptx"])
        context.write_scratch(option_value(cicc, "--stub_file_name"), entry["stub"])
        assemblers = [argv for argv in self._steps.ptxas if ptx in argv]
        outputs = in_parallel(partial(self._assemble, argv, ptx) for argv in assemblers)
        return b"".join([entry["output"], *outputs])

    def _assemble(self, ptxas: list[str], ptx: str) -> bytes:
        """Write the cubin for one ptxas command, cached if possible, and return the warnings."""
        context = self._context
        cubin = option_value(ptxas, "-o")
        flags = [word for word in ptxas[1:] if word not in (ptx, cubin)]
        program = context.identities.program(ptxas[0])
        key = make_key("ptxas", program, flags, digest(context.read_scratch(ptx)))

        def run_ptxas() -> Entry:
            output = self._run("ptxas", ptxas).output
            return {"cubin": context.read_scratch(cubin), "output": output}

        entry = self._cached("ptxas", key, run_ptxas)
        context.write_scratch(cubin, entry["cubin"])
        return entry["output"]

    def embed(self) -> bytes:
        """Write the C source that holds all the device code, and return fatbinary's warnings.

        This is cached, since compressing large cubins can take as long as assembling them.
        """
        context, [fatbinary] = self._context, self._steps.fatbinary
        embedded = option_value(self._steps.cicc[0], "--include_file_name")
        # Its inputs are the PTX and the cubins, and its arguments say which of them it takes.
        images = [option_value(argv, "-o") for argv in (*self._steps.cicc, *self._steps.ptxas)]
        digests = [digest(context.read_scratch(image)) for image in images]
        program = context.identities.program(fatbinary[0])

        def run_fatbinary() -> Entry:
            output = self._run("fatbinary", fatbinary).output
            return {"source": context.read_scratch(embedded), "output": output}

        key = make_key("fatbinary", program, fatbinary[1:], images, digests)
        entry, _ = context.lookup_or_make(key, run_fatbinary)
        context.write_scratch(embedded, entry["source"])
        return entry["output"]

    def _cached(self, step: str, key: str, make: Callable[[], Entry]) -> Entry:
        """Return a step's entry, making and storing it on a miss. A fingerprint counts as a hit."""
        entry, hit = self._context.lookup_or_make(key, make)
        self._context.report_result(step, hit=hit or FINGERPRINTED in entry)
        return entry

    def _make_ptx(self, cicc: list[str]) -> Entry:
        """Run cicc, or reuse the PTX of another version of this file with the same fingerprint.

        A family is the set of compiles with the same project files and flags, which differ only in
        other headers, such as torch's. Its first member compiles while the others wait, because
        only that compile shows whether fingerprints will save time.
        """
        context = self._context
        if self._project_digest is None or _KEEPS_UNREACHED_CODE.intersection(cicc):
            return self._make_entry(cicc, self._run("cicc", cicc))
        family = make_key("family", self._describe(cicc), self._project_digest)
        with context.lock(family):
            family_entry = context.store.get(family)
            if family_entry is None:
                return self._compile_first_of_family(cicc, family)
        front_end_warnings = self._run_front_end(cicc) if family_entry["worthwhile"] else None
        key = None if front_end_warnings is None else self._fingerprint_key(cicc, family)
        if front_end_warnings is None or key is None:
            return self._make_entry(cicc, self._run("cicc", cicc))
        with context.lock(key):
            match = context.lookup(key)
            if match is None:
                entry = self._make_entry(cicc, self._run("cicc", cicc))
                context.save(key, {"ptx": entry["ptx"], FINGERPRINTED: b""})
                return entry
        # The stub is host code, which the fingerprint doesn't cover, so it comes from this
        # compile's own front end.
        stub = context.read_scratch(option_value(cicc, "--stub_file_name"))
        return {"ptx": match["ptx"], "stub": stub, "output": front_end_warnings, FINGERPRINTED: b""}

    def _compile_first_of_family(self, cicc: list[str], family: str) -> Entry:
        """Run cicc, and record whether the rest of the family should compare fingerprints."""
        context = self._context
        finished = self._run("cicc", cicc)
        entry = self._make_entry(cicc, finished)
        if self._headers_differ_between_cells:
            # The front end writes this file last, so its mtime is when the optimiser started.
            front_end = os.path.join(context.scratch, option_value(cicc, "--gen_c_file_name"))
            optimiser_seconds = finished.started + finished.seconds - os.path.getmtime(front_end)
            is_worthwhile = optimiser_seconds >= context.settings.fingerprint_seconds
            key = self._fingerprint_key(cicc, family) if is_worthwhile else None
            if key:
                context.save(key, {"ptx": entry["ptx"], FINGERPRINTED: b""})
            context.save(family, {"worthwhile": b"yes" if key else b""})
        return entry

    def _run_front_end(self, cicc: list[str]) -> bytes | None:
        """Run only cicc's front end, and return its warnings.

        Return None if cicc did not stop at the missing library, or failed for another reason.
        """
        argv = [*cicc, "-nvvmir-library", _MISSING_LIBRARY]
        finished = self._run("cicc front end", argv, check=False)
        stop = b"error in open: " + _MISSING_LIBRARY.encode()
        warnings, stopped, _ = finished.output.partition(stop)
        return warnings if stopped and finished.status == 1 else None

    def _fingerprint_key(self, cicc: list[str], family: str) -> str | None:
        """Return the cache key for the device code's fingerprint, or None if it has none."""
        # This is a separate process because a large file takes seconds of one core, and hundreds of
        # megabytes.
        files = [option_value(cicc, "--gen_device_file_name"), self._input_file(cicc)]
        line_info = "yes" if "-generate-line-info" in cicc else ""
        argv = [sys.executable, "-I", "-S", "-c", _FINGERPRINT_SCRIPT, *files, line_info]
        # Not the matrix's own roots, since a later run may bring another torch.
        argv += [SITE, PYTHON, ENVIRONMENT]
        finished = self._context.runner.run("fingerprint", argv, cwd=self._context.scratch)
        if not finished.output:
            return None
        method = [file_digest(fingerprint.__file__), file_digest(constants.__file__)]
        return make_key("fingerprint", method, family, finished.output.decode())

    def _make_entry(self, cicc: list[str], finished: StepResult) -> Entry:
        """Return a cache entry with the PTX, the host stub and the warnings of a finished cicc."""
        return {
            "ptx": self._context.read_scratch(option_value(cicc, "-o")),
            "stub": self._context.read_scratch(option_value(cicc, "--stub_file_name")),
            "output": finished.output,
        }

    def _run(self, step: str, argv: list[str], *, check: bool = True) -> StepResult:
        context = self._context
        return context.runner.run(step, argv, cwd=context.scratch, env=self._steps.env, check=check)

    def _input_file(self, cicc: list[str]) -> str:
        """Return the name of the preprocessed file that a cicc command reads."""
        inputs = [word for word in cicc if word in self._text.digests]
        if len(inputs) != 1:
            raise Uncacheable(UNUSUAL_STEPS)
        return inputs[0]

    def _describe(self, cicc: list[str]) -> object:
        """Return the compiler's identity and cicc's arguments, for use in keys.

        File names are left out, because they change with the number of architectures.
        """
        names = {self._input_file(cicc), *(option_value(cicc, option) for option in _CICC_OUTPUTS)}
        return [self._identity, [word for word in cicc[1:] if word not in names]]

    def _digest_project(self) -> str | None:
        """Return a digest of the project files that were read, or None if one is unreadable."""
        with suppress(OSError):
            real = self._context.paths.real
            return make_key([(file, file_digest(real(file))) for file in self._text.project_files])
        return None
