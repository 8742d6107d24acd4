"""Makes conda-forge's gcc link only against what every manylinux_2_28 system has.

Its sysroot has that glibc, but its libstdc++ is much newer. So the linker gets a stub with just the
symbols that the policy allows, and an archive with the rest. A wheel then shares the process's one
C++ runtime with its framework, and holds only the newer functions that it calls. The compilers of
the manylinux images work in the same way.
"""

import struct
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from wheelkiln.runtime.base import Runtime

GLIBC_MINOR = 28
# https://github.com/pypa/auditwheel/blob/main/src/auditwheel/policy/manylinux-policy.json
_NEWEST_VERSIONS = {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}

# From gcc 13 on, <iostream> leaves it to the library to construct std::cout, and only names this
# symbol. An older library waits for an `Init` object: https://gcc.gnu.org/gcc-13/changes.html
_STREAMS_SYMBOL = "_ZSt21ios_base_library_initv"
_STREAMS_INITIALIZER = """
#include <ios>
static std::ios_base::Init streams __attribute__((init_priority(90)));
namespace std { __attribute__((visibility("hidden"))) void ios_base_library_init() {} }
"""
_SECTIONS = {"STT_OBJECT": ".bss", "STT_TLS": '.section .tbss,"awT",%nobits'}

# https://refspecs.linuxfoundation.org/elf/gabi4+/ch4.symtab.html
_ELF_HEADER = struct.Struct("<40xQ12xH")  # e_shoff, e_shnum
_SECTION_HEADER = struct.Struct("<4xI16xQQII16x")  # sh_type, sh_offset, sh_size, sh_link, sh_info
_SYMBOL = struct.Struct("<IBBHQQ")
_SHT_SYMTAB, _STB_GLOBAL, _STT_FUNC, _STV_HIDDEN = 2, 1, 2, 2
_MEMBER_HEADER_BYTES = 60


class _Export(NamedTuple):
    name: str
    version: str
    kind: str
    size: int


def restrict_to_manylinux(runtime: Runtime, prefix: Path, triplet: str, libraries: Path) -> None:
    """Change the gcc in a new conda prefix, so that what it links runs on manylinux_2_28.

    `libraries` is a folder in the prefix, with the compiler's own shared libraries.
    """
    [own] = prefix.glob(f"lib/gcc/{triplet}/*")
    folder = prefix / triplet / "sysroot/manylinux"
    folder.mkdir()
    _edit_specs(prefix, own, libraries)

    def run(tool: str, *arguments: str | Path) -> None:
        runtime.run([prefix / f"bin/{triplet}-{tool}", *arguments], "preparing gcc", cwd=folder)

    shared = set()
    for name, soname in (("stdc++", "libstdc++.so.6"), ("gcc_s", "libgcc_s.so.1")):
        exports = list(_allowed_exports(libraries / soname))
        shared |= {export.name for export in exports}
        (folder / "stub.s").write_text(_assembly(exports), encoding="utf-8")
        (folder / "stub.map").write_text(_version_script(exports), encoding="utf-8")
        # Not under its soname, so that no loader ever takes the stub for the library.
        options = f"-Wl,-soname,{soname},--version-script=stub.map"
        run("gcc", "-shared", "-nostdlib", options, "stub.s", "-o", f"lib{name}_stub.so")

    archive = folder / "libstdc++_newer.a"
    run("objcopy", "--strip-debug", own / "libstdc++.a", archive)
    archive.write_bytes(_without_definitions(archive.read_bytes(), {*shared, _STREAMS_SYMBOL}))
    (folder / "streams.cpp").write_text(_STREAMS_INITIALIZER, encoding="utf-8")
    run("g++", "-c", "-O2", "-fPIC", "-w", "streams.cpp")
    run("ar", "rs", archive, "streams.o")

    scripts = {
        "libstdc++.so": "INPUT(-lstdc++_stub -lstdc++_newer)",
        "libgcc_s.so": "GROUP(-lgcc_s_stub -lgcc)",
        # From glibc 2.34 on these are part of libc, so builds no longer name them, not even for
        # libcudart_static.a, which calls shm_open.
        "libc.so": "INPUT(/usr/lib64/libc.so AS_NEEDED(-lrt -ldl -lpthread -lutil))",
    }
    for name, script in scripts.items():
        (folder / name).write_text(script + "\n", encoding="utf-8")


def _edit_specs(prefix: Path, own: Path, libraries: Path) -> None:
    """Make gcc link the stubs, and write no path of its own into what it links."""
    specs = (own / "specs").read_text(encoding="utf-8").replace(f"-rpath {prefix}/lib", "")
    # `%R` is the sysroot: https://gcc.gnu.org/onlinedocs/gcc/Spec-Files.html
    options = [
        # Before every folder that a build names, which may hold another libstdc++.
        "-L%R/manylinux",
        # For the libraries that a linked library needs.
        f"-rpath-link %R/../../{libraries.relative_to(prefix)}",
        # ld looks for those below the sysroot, and so misses the ones that an RPATH names. The
        # `symbols` check asks the loader about every program that is shipped.
        "--allow-shlib-undefined",
    ]
    (own / "specs").unlink()
    (own / "specs").write_text(f"{specs}\n*link:\n+ {' '.join(options)}\n\n", encoding="utf-8")


def _allowed_exports(library: Path) -> Iterator[_Export]:
    """Yield the symbols of a library whose default version the policy allows."""
    from elftools.elf.elffile import ELFFile

    with library.open("rb") as file:
        sections: dict[str, Any] = {
            section.name: section for section in ELFFile(file).iter_sections()
        }
        definitions = sections[".gnu.version_d"].iter_versions()
        versions = {version["vd_ndx"]: next(names).name for version, names in definitions}
        symbols = zip(
            sections[".dynsym"].iter_symbols(), sections[".gnu.version"].iter_symbols(), strict=True
        )
        for symbol, index in symbols:
            # A version that is not the default has a high bit set, and so is not found.
            version = versions.get(index["ndx"])
            if version and isinstance(symbol["st_shndx"], int) and _is_allowed(version):
                yield _Export(symbol.name, version, symbol["st_info"]["type"], symbol["st_size"])


def _is_allowed(version: str) -> bool:
    family, _, number = version.rpartition("_")
    if family not in _NEWEST_VERSIONS or not number[0].isdigit():
        return True
    return tuple(map(int, number.split("."))) <= _NEWEST_VERSIONS[family]


def _assembly(exports: list[_Export]) -> str:
    """Return assembly that defines each symbol. A program copies data, so its size matters."""
    lines = ['.section .note.GNU-stack,"",%progbits']
    for name, _, kind, size in exports:
        lines += [_SECTIONS.get(kind, ".text"), ".balign 32", f".globl {name}"]
        if kind in _SECTIONS:
            lines += [f".type {name}, {kind}", f".size {name}, {size}", f"{name}: .zero {size}"]
        else:
            lines += [f".type {name}, STT_FUNC", f"{name}: .zero 4"]
    return "\n".join(lines) + "\n"


def _version_script(exports: list[_Export]) -> str:
    names = defaultdict(list)
    for export in exports:
        names[export.version].append(f"{export.name};")
    return "".join(f"{version} {{ {' '.join(own)} }};\n" for version, own in names.items())


def _without_definitions(archive: bytes, shared: Collection[str]) -> bytes:
    """Return an archive whose objects only refer to the `shared` symbols, and hide their own.

    A member that is linked for one new function would otherwise bring private copies of old state,
    such as `std::terminate`'s handler or the error categories. No binutils program can do this.
    """
    data, start = bytearray(archive), len(b"!<arch>\n")
    while start < len(data):
        size = int(data[start + 48 : start + 58])
        start += _MEMBER_HEADER_BYTES
        is_object = data.startswith(b"\x7fELF", start)
        for position, name in _symbols(archive, start) if is_object else ():
            text, info, other, section, value, length = _SYMBOL.unpack_from(data, position)
            kind = info & 0xF
            if section and name in shared:
                _SYMBOL.pack_into(data, position, text, _STB_GLOBAL << 4 | kind, 0, 0, 0, 0)
            elif section and (kind == _STT_FUNC or info >> 4 == _STB_GLOBAL):
                # Other data, such as a template's static member, must be one in the process.
                other |= 0 if other & 3 else _STV_HIDDEN
                _SYMBOL.pack_into(data, position, text, info, other, section, value, length)
        start += size + size % 2
    return bytes(data)


def _symbols(archive: bytes, start: int) -> Iterator[tuple[int, str]]:
    """Yield the position and name of each symbol that is not local, in the object at `start`."""
    table, count = _ELF_HEADER.unpack_from(archive, start)
    first = start + table
    headers = list(
        _SECTION_HEADER.iter_unpack(archive[first : first + count * _SECTION_HEADER.size])
    )
    for kind, offset, size, link, locals_count in headers:
        if kind != _SHT_SYMTAB:
            continue
        names = start + headers[link][1]
        for entry in range(locals_count * _SYMBOL.size, size, _SYMBOL.size):
            name = names + _SYMBOL.unpack_from(archive, start + offset + entry)[0]
            yield start + offset + entry, archive[name : archive.index(0, name)].decode()
