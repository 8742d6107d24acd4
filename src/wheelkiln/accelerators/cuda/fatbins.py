"""Moves the device code of several binaries into one library, where equal code is stored once.

nvcc puts a fatbin for each source file in `.nv_fatbin`, and a wrapper that points at it in
`.nvFatBinSegment`. The binary hands that wrapper to the CUDA runtime. Here the pointer's relocation
is changed to lead into the other library, and the binary's own copy is overwritten with zeros.
"""

import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from elftools.elf.elffile import ELFFile

from .spec import DEVICE_CODE_SECTION

_WRAPPER_SECTION = ".nvFatBinSegment"
# The magic number, the version, the header's size, and the size of what follows the header.
_FATBIN_HEADER = struct.Struct("<IHHQ")
_FATBIN_MAGIC = 0xBA55ED50
# Of each cubin or PTX in a fatbin: the header's size, the content's, and where its name lies.
_PIECE_HEADER = struct.Struct("<4xIQ16xQ")
_NAME_OFFSET = 32
_ALIGNMENT = 256
_RELOCATION = struct.Struct("<QQq")
# For each machine: the type of a relative relocation, and of one to a symbol's address.
_RELOCATION_TYPES = {"EM_X86_64": (8, 1), "EM_AARCH64": (1027, 257)}
# gcc's start files import this symbol into every library, and call it only in a program that uses
# transactional memory. Renaming it gives a binary a new import without moving any of its tables.
_SPARE_SYMBOL = "_ITM_deregisterTMCloneTable"
LONGEST_SYMBOL = len(_SPARE_SYMBOL)


class _Pointer(NamedTuple):
    """A wrapper's pointer to a fatbin."""

    address: int
    relocation_offset: int
    fatbin_offset: int
    """Like `relocation_offset`, a position in the file."""


class FatbinPool:
    """The device code that was taken out of binaries. A library must export it as `symbol`."""

    def __init__(self, symbol: str) -> None:
        assert len(symbol) <= LONGEST_SYMBOL
        self.symbol = symbol
        self.content = bytearray()
        self._offsets: dict[bytes, int] = {}

    def assembly(self, content_file: str) -> str:
        """Return the source of that library, given the name of a file that holds `content`."""
        lines = [f'.section {DEVICE_CODE_SECTION}, "a"', f".balign {_ALIGNMENT}"]
        lines += [f".globl {self.symbol}", f"{self.symbol}:", f'.incbin "{content_file}"', ""]
        return "\n".join(lines)

    def take_from(self, binary: Path) -> bool:
        """Move a binary's fatbins here. Return False, and change nothing, if that can't be done."""
        with binary.open("r+b") as file:
            elf = ELFFile(file)
            pointers, spare = list(_pointers(elf)), _spare_symbol(elf)
            if not pointers or spare is None:
                return False
            index, name_offset = spare
            edits = {name_offset: self.symbol.encode() + b"\0"}
            kind = _RELOCATION_TYPES[elf["e_machine"]][1]
            for pointer in pointers:
                file.seek(pointer.fatbin_offset)
                header = file.read(_FATBIN_HEADER.size)
                magic, _, header_size, size = _FATBIN_HEADER.unpack(header)
                if magic != _FATBIN_MAGIC:
                    return False
                fatbin = header + file.read(header_size + size - len(header))
                relocation = (pointer.address, index << 32 | kind, self._add(fatbin))
                edits[pointer.relocation_offset] = _RELOCATION.pack(*relocation)
                edits[pointer.fatbin_offset] = bytes(len(fatbin))
            # The loader takes this many relocations to be relative, without looking at them.
            edits |= dict.fromkeys(_relative_count_offsets(elf), bytes(8))
            for offset, data in edits.items():
                file.seek(offset)
                file.write(data)
        return True

    def _add(self, fatbin: bytes) -> int:
        """Return a fatbin's offset in the pool, and add it if it is new."""
        if fatbin not in self._offsets:
            self._offsets[fatbin] = len(self.content)
            self.content += fatbin + bytes(-len(fatbin) % _ALIGNMENT)
        return self._offsets[fatbin]


def fatbins_in(binary: Path) -> Iterator[tuple[int, int]]:
    """Yield the position in the file and the size of each of a binary's fatbins."""
    with binary.open("rb") as file:
        section = ELFFile(file).get_section_by_name(DEVICE_CODE_SECTION)
        code = section.data() if section else b""
    # Padding lies between them.
    magic, end = struct.pack("<I", _FATBIN_MAGIC), 0
    while section and 0 <= (start := code.find(magic, end)) <= len(code) - _FATBIN_HEADER.size:
        _, _, header_size, size = _FATBIN_HEADER.unpack_from(code, start)
        end = start + max(header_size + size, _FATBIN_HEADER.size)
        yield section["sh_offset"] + start, end - start


def put_back(binary: Path, library: Path) -> None:
    """Copy a binary's fatbins from a pool's library to where tools look for them."""
    with library.open("rb") as file:
        section = ELFFile(file).get_section_by_name(DEVICE_CODE_SECTION)
        pool = section.data() if section else b""

    with binary.open("r+b") as file:
        elf = ELFFile(file)
        names = (DEVICE_CODE_SECTION, _WRAPPER_SECTION, ".rela.dyn")
        code, wrappers, table = map(elf.get_section_by_name, names)
        if not (code and wrappers and table):
            return
        to_symbol, fatbins = _RELOCATION_TYPES[elf["e_machine"]][1], b""
        for address, kind, offset in _RELOCATION.iter_unpack(table.data()):
            in_wrappers = 0 <= address - wrappers["sh_addr"] < wrappers["sh_size"]
            if in_wrappers and kind & 0xFFFFFFFF == to_symbol:
                _, _, header_size, size = _FATBIN_HEADER.unpack_from(pool, offset)
                fatbins += pool[offset : offset + header_size + size]
        file.seek(code["sh_offset"])
        file.write(fatbins[: code["sh_size"]])


def without_names(binary: Path, copy: Path) -> Path:
    """Return the binary, or else a copy whose pieces of device code no longer have names.

    cuobjdump extracts a piece to a file of its name. A device link's lists all its objects, which
    can be too long for a file's.
    """
    places = []
    with binary.open("rb") as file:
        for start, size in fatbins_in(binary):
            piece = start + _FATBIN_HEADER.size
            while piece + _PIECE_HEADER.size <= start + size:
                file.seek(piece)
                header_size, content_size, name = _PIECE_HEADER.unpack(
                    file.read(_PIECE_HEADER.size)
                )
                if name:
                    places.append(piece + _NAME_OFFSET)
                piece += max(header_size + content_size, _PIECE_HEADER.size)
    if not places:
        return binary

    with shutil.copyfile(binary, copy).open("r+b") as file:
        for place in places:
            file.seek(place)
            file.write(bytes(_PIECE_HEADER.size - _NAME_OFFSET))
    return copy


def _pointers(elf: ELFFile) -> Iterator[_Pointer]:
    code, wrappers = map(elf.get_section_by_name, (DEVICE_CODE_SECTION, _WRAPPER_SECTION))
    table = elf.get_section_by_name(".rela.dyn")
    if not (code and wrappers and table and elf["e_machine"] in _RELOCATION_TYPES):
        return
    relative = _RELOCATION_TYPES[elf["e_machine"]][0]
    for index, (address, kind, target) in enumerate(_RELOCATION.iter_unpack(table.data())):
        in_wrappers = 0 <= address - wrappers["sh_addr"] < wrappers["sh_size"]
        if kind == relative and in_wrappers and 0 <= target - code["sh_addr"] < code["sh_size"]:
            position = table["sh_offset"] + index * _RELOCATION.size
            yield _Pointer(address, position, code["sh_offset"] + target - code["sh_addr"])


def _spare_symbol(elf: ELFFile) -> tuple[int, int] | None:
    """Return the spare symbol's index, and the position of its name in the file."""
    for table in elf.iter_sections("SHT_DYNSYM"):
        names = elf.get_section(table["sh_link"])
        for index, symbol in enumerate(table.iter_symbols()):  # type: ignore[attr-defined]
            if symbol.name == _SPARE_SYMBOL and symbol["st_shndx"] == "SHN_UNDEF":
                is_in_use = elf.get_section_by_name(".tm_clone_table")
                if not (is_in_use and is_in_use["sh_size"]):
                    return index, names["sh_offset"] + symbol["st_name"]
    return None


def _relative_count_offsets(elf: ELFFile) -> Iterator[int]:
    """Yield the position of the value of `DT_RELACOUNT`, if the binary has one."""
    for section in elf.iter_sections("SHT_DYNAMIC"):
        for index, tag in enumerate(section.iter_tags()):  # type: ignore[attr-defined]
            if tag["d_tag"] == "DT_RELACOUNT":
                yield section["sh_offset"] + index * section["sh_entsize"] + 8
