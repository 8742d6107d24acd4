"""Compiles a CUDA file by running the steps that nvcc plans, each under its own lease.

Besides the whole object, the result of each cicc and ptxas step is cached separately.
"""

from __future__ import annotations

import os
import re
import threading
from functools import partial

from ...arguments import FORCED_INCLUDE, MACROS, SEARCH_PATH, Command, parse
from ...context import CompileContext, Uncacheable, in_parallel
from ...paths import SOURCE, is_below
from ...preprocess import Preprocessed, preprocess
from ...store import Entry, make_key
from ..gcc import scratch_flags
from .device import DeviceCompiler
from .dryrun import OBJECT, option_value, read_steps

_DEVICE_HEAD_START_SECONDS = 4
_ARCH_NAMESPACE = re.compile(rb"(inline namespace (?:THRUST|CUB)_\d+_(?:SM_)?)\d+(?:_\d+)*")


class NvccUnit:
    """The `TranslationUnit` for a CUDA file. Raises Uncacheable if its steps can't be cached."""

    step = "nvcc"

    def __init__(self, context: CompileContext) -> None:
        self._context = context
        self._steps = steps = read_steps(context)
        gcc = context.identities.gcc(steps.host[0][0], "c++")
        if gcc is None:
            raise Uncacheable
        programs = {context.command.program, *(argv[0] for argv in steps.after_preprocessing)}
        libdevice = os.path.join(steps.env.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")
        programs.update(filter(os.path.isfile, [libdevice]))
        self._module_id = self._make_module_id()
        self.identity = [*gcc, *sorted(map(context.identities.program, programs))]
        self.identity += [self._module_id, self._namespace_suffix().decode()]

    def describe(self) -> object:
        """Return the arguments of every step that follows preprocessing."""
        steps = self._steps
        host = Command("c++", "", parse("c++", steps.host[0][1:])).fixed_flags(self._context.paths)
        return [[argv[1:] for argv in steps.after_preprocessing[:-1]], host]

    def preprocess(self) -> Preprocessed:
        """Run the host pass and each architecture's pass, writing to the scratch folder."""
        env = {**self._steps.env, "PWD": os.getcwd()}
        return preprocess(self._context, self._steps.passes, env, self._rename_arch_namespaces)

    def compile(self, text: Preprocessed) -> Entry:
        """Compile the device code, then the host code, and return the object and the warnings."""
        context, steps = self._context, self._steps
        context.write_scratch(
            option_value(steps.cudafe[0], "--module_id_file_name"), self._module_id.encode()
        )
        device = DeviceCompiler(context, steps, text, self.identity)

        def run(step: str, argv: list[str]) -> bytes:
            return context.runner.run(step, argv, cwd=context.scratch, env=steps.env).output

        device_code_done = threading.Event()

        def compile_device_code() -> bytes:
            try:
                return b"".join(
                    dict.fromkeys(in_parallel(partial(device.compile, c) for c in steps.cicc))
                )
            finally:
                device_code_done.set()

        def translate_host_code() -> bytes:
            # Device code takes longest. Delay this step, so that other files' device code can also
            # queue ahead of it.
            device_code_done.wait(_DEVICE_HEAD_START_SECONDS)
            return run("cudafe++", steps.cudafe[0])

        outputs = in_parallel([compile_device_code, translate_host_code])
        outputs.append(run("fatbinary", steps.fatbinary[0]))
        flags = [*context.paths.macro_flags(), *scratch_flags(context)]
        outputs.append(run("c++", [*steps.host[0], *flags]))
        return {"object": context.read_scratch(OBJECT), "output": b"".join(dict.fromkeys(outputs))}

    def _make_module_id(self) -> str:
        """Return the module id: the suffix that keeps a file's private symbols unique.

        nvcc's own id contains the file's real path and often a process id, and most CUDA 12
        releases lack `--frandom-seed`. This id covers whatever could distinguish two compiles that
        are linked together: the file, its macros and its project's header paths.
        """
        context = self._context
        command = context.command
        macros = [value for value in command.values(*MACROS) if not value.startswith("PYBIND11_")]
        headers = map(context.paths.fixed, command.values(*SEARCH_PATH, *FORCED_INCLUDE))
        project_headers = [
            h for h in headers if is_below(h, SOURCE) or not is_below(h, "/wheelkiln")
        ]
        key = make_key(context.source, macros, project_headers, command.values("-Xcompiler"))
        name = re.sub(r"[^A-Za-z0-9]", "_", os.path.basename(context.source))
        return f"_{key[:8]}_{len(name)}_{name}_{key[8:16]}"

    def _namespace_suffix(self) -> bytes:
        """Return the project's suffix for Thrust's and CUB's namespaces; empty to keep theirs."""
        if not self._context.command.uses_cell_archs:
            return b""
        return b"K" + make_key(self._context.settings.project)[:8].encode()

    def _rename_arch_namespaces(self, text: bytes) -> bytes:
        """Name Thrust's and CUB's inline namespaces after the project, not the architecture list.

        The namespaces keep libraries with different architecture lists apart, and the project's
        name does so too. Without renaming, adding one architecture would change the device code of
        all the others.
        """
        namespace = self._namespace_suffix()
        if not namespace:
            return text
        for old in {match[0].split()[-1]: match[1] for match in _ARCH_NAMESPACE.finditer(text)}:
            new = re.sub(rb"^([A-Z]+_\d+_(?:SM_)?).*", rb"\g<1>" + namespace, old)
            text = text.replace(old, new)
        return text
