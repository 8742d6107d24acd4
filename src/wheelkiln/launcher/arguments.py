"""A gcc or nvcc command, with the wheel's flags and architectures applied to it."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass

from . import archs
from .options import ARCH, DEPENDENCY, FORCED_INCLUDE, SEARCH_PATH, Option, parse
from .paths import PathMap
from .settings import Settings

_QUERIES = {"-E", "-M", "-MM", "-", "-###", "-dryrun", "--version", "-V", "--help", "-h"}
_QUERY_PREFIXES = ("-print-", "--print-", "-dumpversion", "-dumpfullversion", "-dumpmachine")
_SYSTEM_CUDA = re.compile(
    r"/usr/local/cuda(?:-[\d.]+)?(?=/+(?:include|lib64|lib|targets|nvvm|extras/CUPTI)(?:/|$))"
)
_PREFIX_MAP = re.compile(r"(-f(?:file|macro|debug)-prefix-map=)(/.*)(=[^=]*)")
# The map names the folder in which Python itself was built, so it differs for every Python.
_DEBUG_FLAG = re.compile(r"-g(?:gdb)?\d?|-fdebug-prefix-map=.*")
_PREPENDED, _APPENDED = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"
_QUOTED_PATH = re.compile(r"""(?<!\S)(?:-I|-L|-isystem[= ])?"/[^"'\\]*"(?!\S)""")
_QUOTE = re.compile(r"""["'\\]""")


@dataclass
class Command:
    """A parsed compiler command line."""

    tool: str
    """The compiler that the build called: `cc`, `c++` or `nvcc`."""
    program: str
    """The path of the real compiler."""
    options: list[Option]
    named_archs: tuple[archs.Arch, ...] = ()
    """The architectures that the build itself named, from the oldest."""
    has_unread_flags: bool = False
    """Whether nvcc takes more flags, from a variable or a file, than `options` shows."""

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
        return self.words(("", "-o", *DEPENDENCY, *without))

    def fixed_flags(self, paths: PathMap, without: tuple[str, ...] = ()) -> list[str]:
        """Return `flags(without)`, with fixed names in place of the absolute paths of folders.

        A path in a macro's value is left unchanged, because it becomes part of the compiled code.
        """
        words = []
        for option in self.options:
            if option.name in ("", "-o", *DEPENDENCY, *without):
                continue
            if option.name in (*SEARCH_PATH, *FORCED_INCLUDE, "-ccbin"):
                value = option.value
                words += [option.name, paths.fixed(value) if os.path.isabs(value) else value]
            elif mapping := _PREFIX_MAP.fullmatch(option.words[0]):
                words.append(mapping[1] + paths.fixed(mapping[2]) + mapping[3])
            else:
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
        if not self.inputs or self.values(*_QUERIES):
            return True
        if self.output == "-" or self.output.startswith("/dev/"):
            return True
        return any(option.name.startswith(_QUERY_PREFIXES) for option in self.options)

    @property
    def is_tied_to_this_cpu(self) -> bool:
        """Whether the code may use every instruction that this machine's CPU has."""
        return any(re.search(r"-m(?:arch|cpu)=native", word) for word in self.words())

    @property
    def compiles(self) -> bool:
        """Whether the command compiles to an object file without linking."""
        return bool(self.values("-c", "-dc", "-dw"))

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


def read_command(tool: str, words: list[str], settings: Settings) -> Command:
    """Parse the build's command, and apply the flags and architectures configured for the wheel.

    For nvcc, this may remove NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS from the environment.
    """
    has_unread_flags = False
    if tool == "nvcc":
        words, has_unread_flags = _with_hidden_flags(words)
    else:
        words = _without_pythons_debug_flags(words, settings.python_flags)
    replaced = settings.replaced_flags
    words = [new for w in words for new in (shlex.split(replaced[w]) if w in replaced else [w])]
    options = parse(tool, words)
    command = Command(tool, settings.compilers[tool], options, has_unread_flags=has_unread_flags)
    if command.compiles:
        kind = "c++" if tool == "cc" and command.inputs and command.language == "c++" else tool
        command.options += parse(tool, settings.extra_flags.get(kind, []))
    if not settings.verbatim:
        command.options = [_in_cells_toolkit(option, settings) for option in command.options]
    if tool == "nvcc" and command.inputs:
        _adapt_nvcc(command, settings)
    return command


def _with_hidden_flags(words: list[str]) -> tuple[list[str], bool]:
    """Return all of a command's words, and whether any flags were left where they are.

    This moves the flags that nvcc takes from variables and options files to its command line, where
    they enter the cache key. nvcc's rules for quotes are its own, so text that has any is left for
    nvcc, apart from quotes around a search path. Variables that were read leave the environment.
    """
    words = [*_take_variable(_PREPENDED), *words, *_take_variable(_APPENDED)]
    if os.environ.get("NVCC_CCBIN") and all(o.name != "-ccbin" for o in parse("nvcc", words)):
        words += ["-ccbin", os.environ["NVCC_CCBIN"]]
    words = _expand_options_files(words, ())
    has_file = any(option.name == "-optf" for option in parse("nvcc", words))
    return words, has_file or _PREPENDED in os.environ or _APPENDED in os.environ


def _take_variable(variable: str) -> list[str]:
    if _QUOTE.search(os.environ.get(variable, "")):
        return []
    return os.environ.pop(variable, "").split()


def _expand_options_files(words: list[str], enclosing: tuple[str, ...]) -> list[str]:
    """Replace each `--options-file` with the words in its files, recursively."""
    expanded: list[str] = []
    for option in parse("nvcc", words):
        if option.name != "-optf":
            expanded += option.words
            continue
        for path in option.value.split(","):
            found = None if path in enclosing else _read_options_file(path)
            if found is None:
                expanded += ["-optf", path]
            else:
                expanded += _expand_options_files(found, (*enclosing, path))
    return expanded


def _read_options_file(path: str) -> list[str] | None:
    """Return the words in an options file, or None if nvcc must read it."""
    try:
        with open(path, "rb") as file:
            text = os.fsdecode(file.read())
    except OSError:
        return None
    return None if _QUOTE.search(_QUOTED_PATH.sub("", text)) else shlex.split(text)


def _in_cells_toolkit(option: Option, settings: Settings) -> Option:
    """Point a search path that names /usr/local/cuda at the cell's toolkit, if it has one."""
    system = _SYSTEM_CUDA.match(option.value)
    if not (system and option.name in (*SEARCH_PATH, "-L") and "nvcc" in settings.compilers):
        return option
    value = os.path.dirname(settings.shims) + option.value[system.end() :]
    return Option(option.name, value, (option.name, value))


def _without_pythons_debug_flags(words: list[str], pythons: list[str]) -> list[str]:
    """Remove debugging flags from Python's own. One anywhere else was asked for, and stays."""
    for start in range(len(words) if pythons else 0):
        if words[start : start + len(pythons)] == pythons:
            kept = [word for word in pythons if not _DEBUG_FLAG.fullmatch(word)]
            return [*words[:start], *kept, *words[start + len(pythons) :]]
    return words


def _adapt_nvcc(command: Command, settings: Settings) -> None:
    """Set an nvcc command's host compiler, architectures and compression. Remove `--threads`."""
    # Each architecture takes its own lease, so nvcc must not start threads of its own.
    dropped = [] if settings.verbatim else ["-t"]
    added = []
    if all(_is_shim(name, settings) for name in command.values("-ccbin")):
        dropped.append("-ccbin")
        # CMake reads the host compiler off a verbose link, and then links with it directly. It
        # must read the shim, or the launcher would not see those links.
        shim = os.path.join(settings.shims, "g++")
        names_shim = not command.compiles and settings.shims
        added += ["-ccbin", shim if names_shim else settings.compilers["c++"]]
    if settings.compress_device_code and command.compiles and not _sets_compression(command):
        added.append("--compress-mode=size")
    wanted = [archs.Arch.parse(text) for text in settings.archs]
    targets = command.values(*ARCH)
    own = archs.targets_in(targets)
    command.named_archs = tuple(own)
    chosen = archs.choose(wanted, own, archs.GpuRecord().told)
    # -ptx and -cubin accept only one architecture, and an arch list can't express LTO targets.
    single_arch = command.values("-ptx", "-cubin", "-E", "-optix-ir", "-ltoir")
    uses_lto = command.values("-dlto", "-lto") or any("lto_" in value for value in targets)
    if chosen and not single_arch and not uses_lto:
        dropped += ARCH
        added += archs.gencode_flags(chosen)
    command.options = [o for o in command.options if o.name not in dropped] + parse("nvcc", added)


def _sets_compression(command: Command) -> bool:
    modes = (value for value in command.values("-Xfatbin") if re.search("mode|false", value))
    return bool(command.values("-compress-mode", "-no-compress") or any(modes))


def _is_shim(compiler: str, settings: Settings) -> bool:
    """Return whether running `compiler` would start the launcher again."""
    if settings.verbatim and os.path.basename(compiler) not in ("gcc", "g++"):
        # Each name leads to the program that the user has under it.
        return False
    return compiler in ("cc", "c++", "gcc", "g++") or os.path.dirname(compiler) == settings.shims
