"""Compiles the small libraries that stand at the paths of a merged wheel's binaries."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.steps.linking import RepairTools
from wheelkiln.wheels.binaries import Binary, dynamic_symbols
from wheelkiln.wheels.filenames import WheelName
from wheelkiln.wheels.merged import selector_name

_SOURCE = Path(__file__).with_name("scripts") / "forwarder.c"
_CHOICE_FILE = "choice.elf"
_CHOICE_SOURCE = "char choice[128] = {0};\n"
_SYMBOL = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
# A forwarder calls these itself, or the linker defines them.
_NEVER_FORWARDED = {"dladdr", "dlerror", "dlopen", "dlsym", "fprintf", "snprintf", "stderr"}
_NEVER_FORWARDED |= {"strcmp", "strrchr", "_init", "_fini"}
# With no C library to link, no symbol gets a version, so a forwarder fits every manylinux tag.
_FLAGS = "-x c -shared -fPIC -nostdlib -s -Os -fno-stack-protector -U_FORTIFY_SOURCE -w"
_FLAGS += " -Wl,-z,noexecstack -Wl,--build-id=none"


class Forwarders:
    """Writes the forwarders of the merged wheel that is being assembled in `contents`."""

    def __init__(self, cc: str, tools: RepairTools, contents: Path, filename: str) -> None:
        self._cc = cc
        self._tools = tools
        self._contents = contents
        self._package = WheelName.of(filename).project
        self._selector = selector_name(filename)
        self._choice = contents / self._selector / _CHOICE_FILE
        self._scratch = tools.runtime.work / "tmp/forwarder"

    def write(self, binaries: Sequence[Binary], files: Mapping[str, Sequence[str]]) -> None:
        """Write the forwarder for one path, given each variant's binary at that path.

        `files` has, by variant, the paths in the wheel that must be loaded, in order.
        """
        self._scratch.mkdir(exist_ok=True)
        if not self._choice.exists():
            (self._scratch / "choice.c").write_text(_CHOICE_SOURCE, encoding="utf-8")
            self._compile("choice.c", self._choice)
        output = self._contents / binaries[0].name
        shutil.copy(_SOURCE, self._scratch)
        header = self._header(binaries, files, output.parent)
        (self._scratch / "builds.h").write_text(header, encoding="utf-8")
        self._compile(_SOURCE.name, output)
        # Packages catch the loader's error to find out that the machine has no driver.
        for library in cuda.DRIVER_LIBRARIES:
            if all(library in binary.needed for binary in binaries):
                self._tools.patchelf(output, "--add-needed", library)

    def _header(
        self, binaries: Sequence[Binary], files: Mapping[str, Sequence[str]], folder: Path
    ) -> str:
        def path_to(file: str | Path) -> str:
            return _literal(os.path.relpath(self._contents / file, folder))

        builds = (
            f"{{{_literal(variant)}, {{{', '.join(map(path_to, paths))}}}}}"
            for variant, paths in files.items()
        )
        macros = {
            "PACKAGE": _literal(self._package),
            "SELECTOR": _literal(self._selector),
            "CHOICE_FILE": path_to(self._choice),
            "MOST_FILES": str(max(map(len, files.values()))),
            "BUILDS": ", ".join(builds),
        }
        symbols = _exported_symbols(binaries)
        if module := binaries[0].module:
            entry_point = f"PyInit_{module.rpartition('.')[2]}"
            macros["MODULE_INIT"] = _literal(entry_point)
            symbols.discard(entry_point)
        exports = (f"EXPORT({i}, {_literal(name)})" for i, name in enumerate(sorted(symbols)))
        macros["EXPORTS"] = " ".join(exports)
        return "".join(f"#define {name} {value}\n" for name, value in macros.items())

    def _compile(self, source: str, output: Path) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        argv = [self._cc, *_FLAGS.split(), source, "-o", str(output)]
        self._tools.runtime.run(argv, f"compiling {output.name}", cwd=self._scratch)


def _exported_symbols(binaries: Iterable[Binary]) -> set[str]:
    """Return the functions and variables that the binaries define.

    Weak ones are left out: they are C++'s inline functions, which every user defines for itself.
    """
    names = set()
    for symbol in dynamic_symbols(binaries):
        is_defined = symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")
        is_inline = symbol["st_info"]["bind"] != "STB_GLOBAL" and symbol.name.startswith("_Z")
        is_code_or_data = symbol["st_info"]["type"] in ("STT_FUNC", "STT_OBJECT", "STT_LOOS")
        if is_defined and is_code_or_data and not is_inline:
            names.add(symbol.name)
    return set(filter(_SYMBOL.fullmatch, names)) - _NEVER_FORWARDED


def _literal(text: str) -> str:
    """Return a string literal of C."""
    return json.dumps(text, ensure_ascii=False)
