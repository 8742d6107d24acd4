"""Reads ELF files: what they link to, their symbols and their code."""

import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import Framework

from .filenames import WheelName

ELF_MAGIC = b"\x7fELF"


@dataclass(frozen=True)
class Binary:
    """A shared library or an executable in a wheel."""

    path: Path
    name: str
    """Its path inside the wheel."""
    needed: list[str]
    soname: str
    search_path: list[str]
    uses_runpath: bool
    has_device_code: bool
    has_executable_stack: bool
    is_library: bool
    is_program: bool
    """Whether it is an executable that links libraries."""
    module: str | None
    """The name to import it by, if it is an extension module."""

    @property
    def installed_name(self) -> str:
        """The file's path below site-packages, once the wheel is installed."""
        return _installed_name(self.name)


class UnpackedWheel(NamedTuple):
    """A finished wheel, with the folder that holds its unpacked contents."""

    path: Path
    contents: Path
    binaries: list[Binary]
    is_audited: bool = False
    """Whether auditwheel chose its platform tag."""

    @property
    def name(self) -> WheelName:
        """The parts of its file name."""
        return WheelName.of(self.path)


def is_relocatable(entry: str) -> bool:
    """Return whether an RPATH entry is relative to the binary's own folder."""
    return entry.startswith(("$ORIGIN", "${ORIGIN}"))


def _installed_name(name: str) -> str:
    return re.sub(r"^[^/]+\.data/(?:platlib|purelib)/", "", name)


def is_provided(library: str, framework: Framework | None) -> bool:
    """Return whether a framework or CUDA brings the library with this file name."""
    # auditwheel adds a hash to the name of a library that it copies.
    plain = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library)
    return any(fnmatch(plain, pattern) for pattern in provided_libraries(framework))


def provided_libraries(framework: Framework | None) -> list[str]:
    """Return patterns for the libraries that a wheel for this framework must not bundle.

    The frameworks and CUDA's packages bring them, and a second copy in one process breaks both.
    """
    patterns = [pattern for known in FRAMEWORKS.values() for pattern in known.provided_libraries]
    return [*patterns, *cuda.PROVIDED_LIBRARIES, *(framework.loaded_libraries if framework else ())]


def code_digest(path: Path) -> str | None:
    """Return a digest of a binary's code, which `strip` and `patchelf` don't change."""
    try:
        with path.open("rb") as file:
            text = ELFFile(file).get_section_by_name(".text")
            return hashlib.sha256(text.data() if text else b"").hexdigest()
    except ELFError:
        return None


def compressed_debug_size(file: IO[bytes]) -> int:
    """Return how many bytes a binary's debug sections have once they are compressed."""
    size = 0
    with suppress(ELFError):
        for section in ELFFile(file).iter_sections():
            if section.name.startswith((".debug_", ".zdebug_")):
                size += len(zlib.compress(section.data()))
    return size


def dynamic_symbols(binaries: Iterable[Binary]) -> Iterator[Any]:
    """Yield each symbol that the binaries import or export, as pyelftools describes it."""
    for binary in binaries:
        with binary.path.open("rb") as file:
            for table in ELFFile(file).iter_sections("SHT_DYNSYM"):
                yield from table.iter_symbols()  # type: ignore[attr-defined]


def imported_symbols(binaries: Iterable[Binary]) -> set[str]:
    """Return the symbols that the binaries use, and that none of them defines."""
    used: set[str] = set()
    defined: set[str] = set()
    for symbol in dynamic_symbols(binaries):
        (used if symbol["st_shndx"] == "SHN_UNDEF" else defined).add(symbol.name)
    return used - defined


def find_binaries(folder: Path) -> list[Binary]:
    """Return the shared libraries and executables below a folder."""
    binaries = []
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = path.relative_to(folder).as_posix()
        with path.open("rb") as file:
            if file.read(4) != ELF_MAGIC:
                continue
            try:
                elf = ELFFile(file)
                # Object files and cubins are ELF files too.
                if elf["e_type"] in ("ET_DYN", "ET_EXEC") and elf["e_machine"] != "EM_CUDA":
                    binaries.append(_describe(elf, path, name))
            except ELFError as error:
                raise WheelkilnError(f"{name} is a damaged binary: {error}") from None
    return binaries


def _describe(elf: ELFFile, path: Path, name: str) -> Binary:
    values: dict[str, list[str]] = {"needed": [], "soname": [], "rpath": [], "runpath": []}
    for section in elf.iter_sections("SHT_DYNAMIC"):
        for tag in section.iter_tags():  # type: ignore[attr-defined]
            for key, found in values.items():
                if hasattr(tag, key):
                    found.append(getattr(tag, key))
    search_path = ":".join(values["runpath"] or values["rpath"])

    strings = elf.get_section_by_name(".dynstr")
    stem = path.name.partition(".")[0]
    is_module = strings is not None and f"PyInit_{stem}\0".encode() in strings.data()
    package = _installed_name(name).split("/")[:-1]
    stacks = elf.iter_segments("PT_GNU_STACK")
    return Binary(
        path,
        name,
        needed=values["needed"],
        soname=next(iter(values["soname"]), path.name),
        search_path=search_path.split(":") if search_path else [],
        uses_runpath=bool(values["runpath"]),
        has_device_code=elf.get_section_by_name(cuda.DEVICE_CODE_SECTION) is not None,
        has_executable_stack=any(stack["p_flags"] & P_FLAGS.PF_X for stack in stacks),
        is_library=elf["e_type"] == "ET_DYN" and ".so" in path.name,
        is_program=".so" not in path.name and any(elf.iter_segments("PT_INTERP")),
        module=".".join([*package, stem]) if is_module else None,
    )
