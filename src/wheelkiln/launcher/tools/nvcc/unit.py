"""Compiles a CUDA file by running the steps that nvcc plans, each under its own lease.

Besides the whole object, the result of each step after preprocessing is cached.
"""

from __future__ import annotations

import os
import re
import threading
import time
from functools import partial

from ...arguments import Command
from ...context import CompileContext, Uncacheable, in_parallel
from ...includes import IncludeScanner
from ...options import FORCED_INCLUDE, MACROS, SEARCH_PATH, parse
from ...paths import SOURCE, is_below
from ...preprocess import Preprocessed, preprocess
from ...store import Entry, digest, make_key
from ..gcc import LISTING, LISTING_FLAGS
from .device import DeviceCompiler
from .dryrun import OBJECT, option_value, read_steps
from .host import HostCompiler

_DEVICE_HEAD_START_SECONDS = 4
_POLL_SECONDS = 0.25
# The host code that nvcc generates includes these.
_STUB_HEADERS = ("crt", "fatbinary_section.h")


class NvccUnit:
    """The `TranslationUnit` for a CUDA file. Raises Uncacheable if its steps can't be cached."""

    step = "nvcc"
    reads_sources = False
    # How cicc 13.0 combines a kernel's loads can depend on the addresses in its own heap. It gives
    # four results for `causal_product_cuda.cu` of pytorch-fast-transformers 0.4.0, at random.
    verify_attempts = 5

    def __init__(self, context: CompileContext) -> None:
        self._context = context
        self._steps = steps = read_steps(context)
        gcc = context.identities.gcc(steps.host[0][0], "c++")
        if gcc is None:
            raise Uncacheable("the host compiler is not gcc 8 or later")
        programs = {context.command.program, *(argv[0] for argv in steps.after_preprocessing)}
        libdevice = os.path.join(steps.env.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc")
        programs.update(filter(os.path.isfile, [libdevice]))
        self.identity = [*gcc, *sorted(map(context.identities.program, programs))]
        self._object_name = os.path.basename(context.command.output)
        self.identity.append(self._object_name)
        self._host = HostCompiler(context, steps, gcc)
        self._has_host_code = False

    def describe(self) -> object:
        """Return the arguments of every step that follows preprocessing."""
        steps, paths = self._steps, self._context.paths
        host = Command("c++", "", parse("c++", steps.host[0][1:]))
        stub_folders = [
            paths.fixed(folder)
            for folder in host.values(*SEARCH_PATH)
            if any(os.path.exists(os.path.join(folder, name)) for name in _STUB_HEADERS)
        ]
        before_host = [argv[1:] for argv in steps.after_preprocessing[:-1]]
        return [before_host, host.fixed_flags(paths, SEARCH_PATH), stub_folders]

    def describe_inputs(self, text: Preprocessed, scanner: IncludeScanner) -> object:
        """Return the module id, and the preprocessor's warnings, which its text doesn't show."""
        return [self._module_id(text), digest(text.warnings)]

    def preprocess(self) -> Preprocessed:
        """Run the host pass and each architecture's pass, writing to the scratch folder."""
        env = {**self._steps.env, "PWD": os.getcwd()}
        context = self._context
        return preprocess(context, self._steps.passes, env, context.paths.fix_line_markers)

    def compile(self, text: Preprocessed) -> Entry:
        """Compile the device code, then the host code, and return the object and the warnings."""
        outputs = [text.warnings, *self._run_steps_before_host(text), self._host.compile()]
        object_file = self._context.read_scratch(OBJECT)
        return {"object": object_file, "output": b"".join(dict.fromkeys(outputs))}

    def listings(self, text: Preprocessed) -> dict[str, str]:
        """Return each architecture's PTX, and the unoptimised host assembly."""
        if not self._has_host_code:
            self._run_steps_before_host(text)
        # Make the next call run cicc again, since its result can vary.
        self._has_host_code = False
        self._host.run_gcc(LISTING_FLAGS, LISTING)
        names = {option_value(cicc, "-o"): option_value(cicc, "-o") for cicc in self._steps.cicc}
        names[LISTING] = LISTING
        return {name: os.fsdecode(self._context.read_scratch(file)) for name, file in names.items()}

    def _run_steps_before_host(self, text: Preprocessed) -> list[bytes]:
        """Write the host code, with the device code embedded, and return the steps' warnings."""
        context, steps, module_id = self._context, self._steps, self._module_id(text)
        id_file = option_value(steps.cudafe[0], "--module_id_file_name")
        context.write_scratch(id_file, module_id.encode())
        device = DeviceCompiler(context, steps, text, [*self.identity, module_id])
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
            # queue ahead of it, unless a core would then stay idle.
            delay_ends = time.monotonic() + _DEVICE_HEAD_START_SECONDS
            while not device_code_done.wait(_POLL_SECONDS) and time.monotonic() < delay_ends:
                if context.runner.leases.has_idle_core():
                    break
            return self._host.translate(text, module_id)

        outputs = in_parallel([compile_device_code, translate_host_code])
        outputs.append(device.embed())
        self._host.take_device_code()
        self._has_host_code = True
        return outputs

    def comparable(self, object_file: bytes) -> bytes:
        """Return the object as it is: it holds no real path."""
        return object_file

    def _module_id(self, text: Preprocessed) -> str:
        """Return the module id: the suffix that keeps a file's private symbols unique.

        nvcc's own id contains the file's real path and often a process id, and most CUDA 12
        releases lack `--frandom-seed`. This id covers whatever could distinguish two compiles that
        are linked together: the file, the object's name, the macros, and the project's header paths
        that it used.
        """
        context = self._context
        command = context.command
        macros = [value for value in command.values(*MACROS) if not value.startswith("PYBIND11_")]
        headers = map(context.paths.fixed, command.values(*SEARCH_PATH, *FORCED_INCLUDE))
        project_headers = [
            path
            for path in headers
            if is_below(path, SOURCE) or not is_below(path, "/wheelkiln")
            if any(is_below(file, path.rstrip("/")) for file in text.files)
        ]
        forwarded = command.values("-Xcompiler")
        key = make_key(context.source, self._object_name, macros, project_headers, forwarded)
        name = re.sub(r"[^A-Za-z0-9]", "_", os.path.basename(context.source))
        return f"_{key[:8]}_{len(name)}_{name}_{key[8:16]}"
