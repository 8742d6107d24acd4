"""Reads the kernels of a cubin.

ptxas describes each in a section `.nv.info.NAME`. `cuobjdump -elf` prints those too, but it and
pyelftools are too slow for the hundred thousand kernels of a large library.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_INFO_SECTION = b".nv.info."
# Of a 64-bit ELF file: where its section headers are, their number, and which has their names.
_FILE_HEADER = struct.Struct("<40xQ12xHH")
# A section's name, offset, size and link.
_SECTION_HEADER = struct.Struct("<I20xQQI20x")
_ESCAPE_INDEX = 0xFFFF
# An attribute's format, its kind, and its value or, in the format `_SIZED`, its value's size.
_ATTRIBUTE = struct.Struct("<BBH")
_SIZED = 4
# cuobjdump calls these EIATTR_MAXREG_COUNT, EIATTR_EXIT_INSTR_OFFSETS, and so on.
_MAXREG_COUNT, _EXIT_OFFSETS, _CBANK_PARAM_SIZE, _CUDA_API_VERSION = 0x1B, 0x1C, 0x19, 0x37
# Every kernel starts by loading its stack pointer. This is the instruction after that one.
_SECOND_INSTRUCTION = struct.pack("<I", 0x10)
_NAME_PART = re.compile(r"L?(\d+)")


class Kernel(NamedTuple):
    """A kernel, as it was compiled for one architecture."""

    symbol: str
    is_empty: bool
    has_parameters: bool
    cuda: int
    """The toolkit that compiled it, such as 128 for CUDA 12.8, or 0 if the cubin doesn't say."""


def kernels_in(cubin: bytes) -> Iterator[Kernel]:
    """Yield each kernel of a cubin."""
    for name, content in _sections(cubin):
        attributes = _attributes(content) if name.startswith(_INFO_SECTION) else {}
        # A device function has such a section too, but none of these.
        if attributes.keys() & {_EXIT_OFFSETS, _MAXREG_COUNT, _CBANK_PARAM_SIZE}:
            yield Kernel(
                name.removeprefix(_INFO_SECTION).decode(errors="replace"),
                is_empty=attributes.get(_EXIT_OFFSETS) == _SECOND_INSTRUCTION,
                has_parameters=_CBANK_PARAM_SIZE in attributes,
                cuda=int.from_bytes(attributes.get(_CUDA_API_VERSION, b""), "little"),
            )


def function_name(symbol: str) -> str:
    """Return a symbol's name with its namespaces, and without template arguments or parameters.

    https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangle.name
    """
    if not symbol.startswith("_Z"):
        return symbol
    is_nested = symbol.startswith("_ZN")
    parts: list[str] = []
    position = 3 if is_nested else 2
    while (length := _NAME_PART.match(symbol, position)) and (is_nested or not parts):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
    named = [part for part in parts if not part.startswith(("_GLOBAL__N_", "_INTERNAL_"))]
    return "::".join(named) or symbol


def _sections(elf: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each section's name and content."""
    start, count, names_index = _FILE_HEADER.unpack_from(elf)
    # Numbers that don't fit in the file's header are in that of the first section.
    _, _, large_count, large_index = _SECTION_HEADER.unpack_from(elf, start)
    table = elf[start : start + (count or large_count) * _SECTION_HEADER.size]
    headers = list(_SECTION_HEADER.iter_unpack(table))

    names = headers[large_index if names_index == _ESCAPE_INDEX else names_index][1]
    for name, offset, size, _ in headers:
        yield elf[names + name : elf.index(0, names + name)], elf[offset : offset + size]


def _attributes(section: bytes) -> dict[int, bytes]:
    found, position = {}, 0
    while position + _ATTRIBUTE.size <= len(section):
        form, kind, size = _ATTRIBUTE.unpack_from(section, position)
        start = position + _ATTRIBUTE.size
        position = start + size if form == _SIZED else start
        found[kind] = section[start:position]
    return found
