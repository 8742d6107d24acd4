"""One architecture of a CUDA file: cicc, by its text or by its fingerprint, then ptxas."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import partial

from ...context import FINGERPRINTED, Context, Uncacheable, in_parallel
from ...identity import file_digest
from ...paths import is_below
from ...preprocess import Preprocessed
from ...steps import StepResult
from ...store import Entry, digest, make_key
from . import fingerprint
from .dryrun import Steps, value_of

_CICC_OUTPUTS = ("-o", "--stub_file_name", "--gen_c_file_name", "--gen_device_file_name")
_KEEPS_UNREACHED_CODE = {"--device-c", "--keep-device-functions", "--extensible-whole-program"}
# cicc opens this library only once its front end is done, and so stops exactly there.
_MISSING_LIBRARY = "stop-after-front-end"


class DeviceCompiler:
    def __init__(
        self, context: Context, steps: Steps, text: Preprocessed, identity: list[str]
    ) -> None:
        self._context = context
        self._steps = steps
        self._text = text
        self._identity = identity
        settings = context.settings
        self._cells_differ = any(
            is_below(file, root) for root in settings.varying_roots for file in text.files
        )
        self._project = self._digest_project() if settings.fingerprints and context.reuse else None

    def compile(self, cicc: list[str]) -> bytes:
        """Leave the PTX, the host stub and the cubins in the scratch folder; give the warnings."""
        context = self._context
        ptx = value_of(cicc, "-o")
        key = make_key("cicc", self._describe(cicc), self._text.digests[self._input(cicc)])
        with context.lock(key):
            entry = context.lookup(key)
            hit = entry is not None
            if entry is None:
                entry = self._make_ptx(cicc)
                hit = FINGERPRINTED in entry
                context.keep(key, entry)
        context.count("cicc", hit=hit)
        context.write(ptx, entry["ptx"])
        context.write(value_of(cicc, "--stub_file_name"), entry["stub"])
        assemblers = [argv for argv in self._steps.ptxas if ptx in argv]
        outputs = in_parallel(partial(self._assemble, argv, ptx) for argv in assemblers)
        return b"".join([entry["output"], *outputs])

    def _assemble(self, ptxas: list[str], ptx: str) -> bytes:
        context = self._context
        cubin = value_of(ptxas, "-o")
        flags = [word for word in ptxas[1:] if word not in (ptx, cubin)]
        program = context.identities.program(ptxas[0])
        key = make_key("ptxas", program, flags, digest(context.read(ptx)))
        with context.lock(key):
            entry = context.lookup(key)
            hit = entry is not None
            if entry is None:
                output = self._run("ptxas", ptxas).output
                entry = {"cubin": context.read(cubin), "output": output}
                context.keep(key, entry)
        context.count("ptxas", hit=hit)
        context.write(cubin, entry["cubin"])
        return entry["output"]

    def _make_ptx(self, cicc: list[str]) -> Entry:
        """Compile, unless another version of this unit had the same device program.

        A family is one state of the project's own files under one set of flags. Its first member
        compiles while the others wait; only then is it known whether comparing will pay.
        """
        context = self._context
        if self._project is None or _KEEPS_UNREACHED_CODE.intersection(cicc):
            return self._result(cicc, self._run("cicc", cicc))
        family = make_key("family", self._describe(cicc), self._project)
        with context.lock(family):
            known = context.store.get(family)
            if known is None:
                return self._found_family(cicc, family)
        probe = self._run_front_end(cicc) if known["worthwhile"] else None
        key = None if probe is None else self._fingerprint_key(cicc, family)
        if probe is None or key is None:
            return self._result(cicc, self._run("cicc", cicc))
        with context.lock(key):
            same = context.lookup(key)
            if same is None:
                return self._compile_and_keep(cicc, key)
        # The stub is host code, so it comes from this unit's own front end.
        stub = context.read(value_of(cicc, "--stub_file_name"))
        return {"ptx": same["ptx"], "stub": stub, "output": probe, FINGERPRINTED: b""}

    def _found_family(self, cicc: list[str], family: str) -> Entry:
        context = self._context
        finished = self._run("cicc", cicc)
        entry = self._result(cicc, finished)
        if self._cells_differ:
            # The front end's last act is to write this file.
            front_end = os.path.join(context.scratch, value_of(cicc, "--gen_c_file_name"))
            optimising = finished.started + finished.seconds - os.path.getmtime(front_end)
            pays = optimising >= context.settings.fingerprint_seconds
            key = self._fingerprint_key(cicc, family) if pays else None
            if key:
                self._keep_ptx(key, entry)
            context.keep(family, {"worthwhile": b"yes" if key else b""})
        return entry

    def _compile_and_keep(self, cicc: list[str], key: str) -> Entry:
        entry = self._result(cicc, self._run("cicc", cicc))
        self._keep_ptx(key, entry)
        return entry

    def _keep_ptx(self, key: str, entry: Entry) -> None:
        self._context.keep(key, {"ptx": entry["ptx"], FINGERPRINTED: b""})

    def _run_front_end(self, cicc: list[str]) -> bytes | None:
        """Its warnings, or None unless cicc stopped at the missing library and nowhere else."""
        argv = [*cicc, "-nvvmir-library", _MISSING_LIBRARY]
        finished = self._run("cicc front end", argv, check=False)
        stop = b"error in open: " + _MISSING_LIBRARY.encode()
        warnings, stopped, _ = finished.output.partition(stop)
        return warnings if stopped and finished.status == 1 else None

    def _fingerprint_key(self, cicc: list[str], family: str) -> str | None:
        # A process of its own: a large unit takes seconds of one core, and hundreds of megabytes.
        files = [value_of(cicc, "--gen_device_file_name"), self._input(cicc)]
        positions = ["--line-info"] if "-generate-line-info" in cicc else []
        argv = [sys.executable, "-I", "-S", fingerprint.__file__, *files, *positions]
        finished = self._context.runner.run("fingerprint", argv, cwd=self._context.scratch)
        if not finished.output:
            return None
        method = file_digest(fingerprint.__file__)
        return make_key("fingerprint", method, family, finished.output.decode())

    def _result(self, cicc: list[str], finished: StepResult) -> Entry:
        return {
            "ptx": self._context.read(value_of(cicc, "-o")),
            "stub": self._context.read(value_of(cicc, "--stub_file_name")),
            "output": finished.output,
        }

    def _run(self, step: str, argv: list[str], *, check: bool = True) -> StepResult:
        context = self._context
        return context.runner.run(step, argv, cwd=context.scratch, env=self._steps.env, check=check)

    def _input(self, cicc: list[str]) -> str:
        inputs = [word for word in cicc if word in self._text.digests]
        if len(inputs) != 1:
            raise Uncacheable
        return inputs[0]

    def _describe(self, cicc: list[str]) -> object:
        """The command less its file names, which change with the number of architectures."""
        names = {self._input(cicc), *(value_of(cicc, option) for option in _CICC_OUTPUTS)}
        return [self._identity, [word for word in cicc[1:] if word not in names]]

    def _digest_project(self) -> str | None:
        with suppress(OSError):
            real = self._context.paths.real
            return make_key([(file, file_digest(real(file))) for file in self._text.project_files])
        return None
