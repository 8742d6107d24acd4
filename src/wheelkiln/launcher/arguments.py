"""Parses a gcc or nvcc command line, and applies the wheel's flags and architectures to it."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from . import archs
from .paths import PathMap
from .settings import Settings

SEARCH_PATH = ("-I", "-isystem", "-iquote", "-idirafter")
FORCED_INCLUDE = ("-include", "-imacros")
MACROS = ("-D", "-U")
_DEPENDENCY = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
_ARCH = ("-gencode", "-arch", "-code")

# Options whose value may follow in the same word, as in `-Iinclude`.
_JOINED_VALUE = ("-I", "-D", "-U", "-L", "-l")
_GCC_JOINED_VALUE = (*SEARCH_PATH, *_JOINED_VALUE, "-MF", "-MT", "-MQ", "-o", "-x")
_GCC_TAKES_VALUE = {*_GCC_JOINED_VALUE, *FORCED_INCLUDE, "-isysroot", "--sysroot", "--param", "-B"}
_GCC_TAKES_VALUE |= {"-Xlinker", "-Xassembler", "-Xpreprocessor", "-z", "-u"}
_NVCC_SHORT_NAMES = {
    "--compile": "-c",
    "--device-c": "-dc",
    "--output-file": "-o",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--compiler-bindir": "-ccbin",
    "--compiler-options": "-Xcompiler",
    "--threads": "-t",
    "--options-file": "-optf",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--std": "-std",
    "--x": "-x",
}
_NVCC_TAKES_VALUE = {
    *_JOINED_VALUE,
    *_ARCH,
    "-o",
    "-isystem",
    "-include",
    "-ccbin",
    "-Xcompiler",
    "-t",
}
_NVCC_TAKES_VALUE |= {"-optf", "-MF", "-MT", "-std", "-x", "-Xptxas", "--ptxas-options", "-Xcudafe"}
_NVCC_TAKES_VALUE |= {"-Xfatbin", "--fatbin-options", "-Xlinker", "--linker-options", "-Xnvlink"}
_NVCC_TAKES_VALUE |= {"-maxrregcount", "--maxrregcount", "-diag-suppress", "--diag-suppress"}
_NVCC_TAKES_VALUE |= {
    "-rdc",
    "--relocatable-device-code",
    "-cudart",
    "--cudart",
    "-Werror",
    "--Werror",
}
_NVCC_TAKES_VALUE |= {"-default-stream", "--default-stream", "-frandom-seed", "--frandom-seed"}

# These options read or write files that no cache key covers, or depend on this machine's CPU.
_UNCACHEABLE_PREFIXES = (
    *("@", "-B", "-specs", "--specs", "-wrapper", "-Wp,-M", "-Wa,-a", "-Wa,-I", "-Xpreprocessor"),
    *("-fprofile", "-fauto-profile", "-fbranch-probabilities", "-ftest-coverage", "--coverage"),
    *("-fplugin", "-fmodule", "-fdump", "-fstack-usage", "-fcallgraph", "-fopt-info", "-flto"),
    *("-fsyntax-only", "-fdirectives-only", "-fpreprocessed", "-gsplit-dwarf", "-save-temps"),
    *("--save-temps", "-keep", "--keep", "-dlto", "--dlink-time-opt", "--device-debug"),
    *("-time", "--time", "-fdevice-time-trace", "--fdevice-time-trace"),
)
_UNCACHEABLE = {"-G", "-v", "--verbose", "-H", "-P", "-C", "-S", "-g3", "-ggdb3"}
_QUERIES = {"-E", "-M", "-MM", "-", "-###", "-dryrun", "--dryrun", "--version", "-V", "--help"}
_QUERY_PREFIXES = ("-print-", "--print-", "-dumpversion", "-dumpfullversion", "-dumpmachine")
_SYSTEM_CUDA = re.compile(r"/usr/local/cuda(?:-[\d.]+)?(?=/+(?:include|lib64|lib)(?:/|$))")


class Option(NamedTuple):
    """One option with its value, or one input file."""

    name: str
    """The option's short spelling; empty for an input file."""
    value: str
    words: tuple[str, ...]
    """The option as it was written on the command line."""


@dataclass
class Command:
    """A parsed compiler command line."""

    tool: str
    """The compiler that the build called: `cc`, `c++` or `nvcc`."""
    program: str
    """The path of the real compiler."""
    options: list[Option]
    uses_cell_archs: bool = False
    """Whether the file is compiled for exactly the architectures in the settings."""

    def values(self, *names: str) -> list[str]:
        """Return the value of each option with one of these names, in order.

        An option that takes no value gives an empty string, so the list also shows its presence.
        """
        return [option.value for option in self.options if option.name in names]

    def words(self, without: tuple[str, ...] = ()) -> list[str]:
        """Return the command's arguments, leaving out the options named in `without`."""
        return [word for o in self.options if o.name not in without for word in o.words]

    def flags(self, without: tuple[str, ...] = ()) -> list[str]:
        """Return `words(without)`, also leaving out inputs, `-o` and dependency-file options."""
        return self.words(("", "-o", *_DEPENDENCY, *without))

    def fixed_flags(self, paths: PathMap) -> list[str]:
        """Return the flags with fixed names in place of absolute include and `-ccbin` paths.

        A path in a macro's value is left unchanged, because it becomes part of the compiled code.
        """
        words = []
        for option in self.options:
            if option.name in (*SEARCH_PATH, *FORCED_INCLUDE, "-ccbin"):
                value = option.value
                words += [option.name, paths.fixed(value) if os.path.isabs(value) else value]
            elif option.name not in ("", "-o", *_DEPENDENCY):
                words += option.words
        return words

    @property
    def inputs(self) -> list[str]:
        """The input files, as written on the command line."""
        return self.values("")

    @property
    def output(self) -> str:
        """The output file: the last `-o`, or else the compiler's default."""
        named = self.values("-o")
        if named:
            return named[-1]
        stem = os.path.splitext(os.path.basename(self.inputs[0]))[0]
        return stem + ".o" if self.compiles else "a.out"

    @property
    def is_query(self) -> bool:
        """Whether the command prints an answer or reads standard input, so must run directly."""
        if not self.inputs or self.values(*_QUERIES) or "-" in self.values("-o"):
            return True
        return any(option.name.startswith(_QUERY_PREFIXES) for option in self.options)

    @property
    def is_tied_to_this_cpu(self) -> bool:
        """Whether the code may use every instruction that this machine's CPU has."""
        return any(re.search(r"-m(?:arch|cpu)=native", word) for word in self.words())

    @property
    def compiles(self) -> bool:
        """Whether the command compiles to an object file without linking."""
        return bool(self.values("-c", "-dc"))

    @property
    def language(self) -> str | None:
        """The first input's language: `c`, `c++` or `cu`, or None for any other."""
        named = self.values("-x")
        if named:
            return named[-1] if named[-1] in ("c", "c++", "cu") else None
        suffix = os.path.splitext(self.inputs[0])[1]
        if suffix == ".c":
            return "c++" if self.tool == "c++" else "c"
        return {".cu": "cu", ".cpp": "c++", ".cc": "c++", ".cxx": "c++"}.get(suffix)

    @property
    def is_cacheable(self) -> bool:
        """Whether the command compiles one supported file, with no option that prevents caching."""
        if not self.compiles or len(self.inputs) != 1 or self.output.startswith("/dev/"):
            return False
        if self.language not in (("cu",) if self.tool == "nvcc" else ("c", "c++")):
            return False
        forwarded = " ".join(self.values("-Xcompiler")).replace(",", " ").split()
        return not any(
            word in _UNCACHEABLE or word.startswith(_UNCACHEABLE_PREFIXES) or "=native" in word
            for word in [o.words[0] for o in self.options] + [w.strip("'\"") for w in forwarded]
        )


def parse(tool: str, words: list[str]) -> list[Option]:
    """Group a compiler's arguments into options and input files, keeping every word in order."""
    is_nvcc = tool == "nvcc"
    takes_value = _NVCC_TAKES_VALUE if is_nvcc else _GCC_TAKES_VALUE
    options = []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=") if is_nvcc else (word, "", "")
        name = _NVCC_SHORT_NAMES.get(name, name) if is_nvcc else name
        joined = [
            p for p in (_JOINED_VALUE if is_nvcc else _GCC_JOINED_VALUE) if word.startswith(p)
        ]
        if not word.startswith("-"):
            options.append(Option("", word, (word,)))
        elif name in takes_value and not equals:
            value = next(remaining, "")
            options.append(Option(name, value, (word, value)))
        elif (
            name in takes_value
            or not joined
            or (is_nvcc and word.startswith(("-lineinfo", "-lib")))
        ):
            threads = is_nvcc and word[:2] == "-t" and word[2:].isdigit()
            options.append(Option("-t" if threads else name, value, (word,)))
        else:
            options.append(Option(joined[0], word[len(joined[0]) :], (word,)))
    return options


def read_command(tool: str, words: list[str], settings: Settings) -> Command:
    """Parse the build's command, and apply the flags and architectures configured for the wheel.

    For nvcc, this also removes NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS from the environment.
    """
    if tool == "nvcc":
        # Move these flags to the command line, so that they enter the cache key and are rewritten
        # like any other flag.
        before = shlex.split(os.environ.pop("NVCC_PREPEND_FLAGS", ""))
        after = shlex.split(os.environ.pop("NVCC_APPEND_FLAGS", ""))
        words = _expand_option_files(before + words + after)
    replaced = settings.replaced_flags
    words = [new for w in words for new in (shlex.split(replaced[w]) if w in replaced else [w])]
    command = Command(tool, settings.compilers[tool], parse(tool, words))
    command.options = [_in_cells_toolkit(option, settings) for option in command.options]
    if command.compiles:
        kind = "c++" if tool == "cc" and command.inputs and command.language == "c++" else tool
        command.options += parse(tool, settings.extra_flags.get(kind, []))
    if tool == "nvcc" and command.inputs:
        _adapt_nvcc(command, settings)
    return command


def _in_cells_toolkit(option: Option, settings: Settings) -> Option:
    """Point a search path that names /usr/local/cuda at the cell's toolkit, if it has one."""
    system = _SYSTEM_CUDA.match(option.value)
    if not (system and option.name in (*SEARCH_PATH, "-L") and "nvcc" in settings.compilers):
        return option
    value = os.path.dirname(settings.shims) + option.value[system.end() :]
    return Option(option.name, value, (option.name, value))


def _expand_option_files(words: list[str]) -> list[str]:
    """Replace each `--options-file` with the words in that file, recursively."""
    expanded: list[str] = []
    for option in parse("nvcc", words):
        if option.name == "-optf" and os.path.isfile(option.value):
            with open(option.value, encoding="utf-8", errors="surrogateescape") as file:
                expanded += _expand_option_files(shlex.split(file.read()))
        else:
            expanded += option.words
    return expanded


def _adapt_nvcc(command: Command, settings: Settings) -> None:
    """Set an nvcc command's host compiler and architectures, and remove its `--threads`."""
    # Each architecture takes its own lease, so nvcc must not start threads of its own.
    dropped = ["-t"]
    added = []
    if all(_is_shim(name, settings) for name in command.values("-ccbin")):
        dropped.append("-ccbin")
        # CMake reads the host compiler off a verbose link, and then links with it directly. It
        # must read the shim, or the launcher would not see those links.
        shim = os.path.join(settings.shims, "g++")
        names_shim = not command.compiles and settings.shims
        added += ["-ccbin", shim if names_shim else settings.compilers["c++"]]
    wanted = [archs.Arch.parse(text) for text in settings.archs]
    chosen = archs.choose(wanted, archs.targets_in(command.values(*_ARCH)))
    # -ptx and -cubin accept only one architecture, and an arch list can't express LTO targets.
    single_arch = command.values(
        "-ptx", "--ptx", "-cubin", "--cubin", "-E", "-optix-ir", "--optix-ir"
    )
    if chosen and not single_arch and not any("lto_" in value for value in command.values(*_ARCH)):
        dropped += _ARCH
        added += archs.gencode_flags(chosen)
        command.uses_cell_archs = chosen == wanted
    command.options = [o for o in command.options if o.name not in dropped] + parse("nvcc", added)


def _is_shim(compiler: str, settings: Settings) -> bool:
    """Return whether running `compiler` would start the launcher again."""
    return compiler in ("cc", "c++", "gcc", "g++") or os.path.dirname(compiler) == settings.shims
