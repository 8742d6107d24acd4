"""Names Thrust's and CUB's inline namespaces after the project, not the architecture list.

The namespaces keep libraries with different architecture lists apart, and the project's name does
so too. Without renaming, adding one architecture would change the device code of all the others.
"""

from __future__ import annotations

import re

from ...archs import targets_in
from ...context import CompileContext
from ...options import ARCH, FORCED_INCLUDE, MACROS, SEARCH_PATH
from ...steps import query_compiler
from ...store import make_key

_NAMESPACE = re.compile(rb"inline namespace (((?:THRUST|CUB)_\d+_(?:SM_)?)\d+(?:_\d+)*)")
_PREPROCESSOR_OPTIONS = (*SEARCH_PATH, *FORCED_INCLUDE, *MACROS, "-std", "-x", "-ccbin")


def namespace_suffix(context: CompileContext) -> str:
    """Return what replaces the architecture list; empty for a file that keeps its own list."""
    if not context.command.uses_cell_archs:
        return ""
    return "K" + make_key(context.settings.project)[:8]


def rename_namespaces(suffix: str, preprocessed: bytes) -> bytes:
    """Return preprocessed text with the namespaces renamed."""
    if suffix:
        for old, start in dict(_NAMESPACE.findall(preprocessed)).items():
            preprocessed = preprocessed.replace(old, start + suffix.encode())
    return preprocessed


def renaming_macros(context: CompileContext) -> list[str]:
    """Return flags that rename the namespaces in a command that runs as given.

    Its object could not otherwise share a Thrust type with a cached one.
    """
    command, suffix = context.command, namespace_suffix(context)
    is_cuda = "cu" in command.values("-x")
    sources = [name for name in command.inputs if is_cuda or name.endswith(".cu")]
    if not (suffix and sources):
        return []
    # Only the headers know their version, which is a part of each name.
    flags = [w for o in command.options if o.name in _PREPROCESSOR_OPTIONS for w in o.words]
    text = query_compiler([command.program, *flags, "-E", *sources]).stdout
    numbers = sorted({arch.number for arch in targets_in(command.values(*ARCH))})
    arch_list = "_".join(f"{number}0" for number in numbers)
    starts = sorted({start.decode() for _, start in _NAMESPACE.findall(text)})
    return [f"-D{start}{arch_list}_NS={start}{suffix}_NS" for start in starts]
