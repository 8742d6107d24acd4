"""Compares the code that a file gives under light headers with its code under the real ones.

Device code is compared as PTX, and host code as assembly, one symbol at a time. The real headers
also give symbols that nothing uses, and they move the numbers in every generated name.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from ..store import make_key

# Names that the compilers number in the order that they meet them.
_NUMBERED_CONSTANT = re.compile(
    r"\.LC\d+|\$str(?:\$\d+)?|\b__unnamed_\d+|\b__const_\$\d+|\b[A-Za-z_]\w*\.\d+\b"
)
_NUMBERED_LOCAL = re.compile(r"\.L[A-Z]*\d+|\$L__[A-Za-z_]+\d+|\b(?:__local_depot|prototype_)\d+")
_UNNAMED_TYPE = re.compile(r"\d+\._anon_\d+")
# Constructors and destructors come in two forms. gcc may leave one out, or make it an alias.
_SECOND_FORM = re.compile(r"([CD])2(?=[EIB])")
_ASSEMBLY_LABEL = re.compile(r"([^\s:]+):")
# Unoptimised code has a `nop` wherever a debugger needs a place to stop, and macros move those.
_ASSEMBLY_NOISE = re.compile(
    r"\s*(?:#|nop$|$"
    r"|\.(?:align|comm|p2align|file|globl|hidden|ident|local|set|size|type|weak|weakref)\b)"
)
_SECTION = re.compile(r"\s*\.(?:section|text|data|bss)\b")
# The file's embedded device code, which is compared as PTX.
_FATBIN = "fatbinData"
# gcc puts the initializers of all variables, including the headers' own, in this function.
_INITIALIZERS = "__static_initialization_and_destruction_"
_PTX_COMMENT = re.compile(r"//.*|^\s*\.(?:file|loc)\s.*", re.MULTILINE)
_PTX_DEFINITION = re.compile(
    r"^(?=\.(?:visible|weak|extern|entry|func|global|const|shared)\b)", re.M
)
_PTX_NAME = re.compile(r"(?:\.\w+\s+|\d+\s+|\.attribute\(.*?\)\s*|\([^()]*\)\s*)+([\w$]+)")


def differing_symbols(
    light: Sequence[Mapping[str, str]], real: Sequence[Mapping[str, str]]
) -> list[str]:
    """Return the symbols whose code differs between every light compile and every real one.

    A compile is given as its `.ptx` and `.s` listings, by their names.
    """
    differing = []
    for name in light[0]:
        pairs = product(_distinct_listings(light, name), _distinct_listings(real, name))
        first, *others = (_differing_in_pair(*pair) for pair in pairs)
        differing += [symbol for symbol in first if all(symbol in other for other in others)]
    return list(dict.fromkeys(differing))


def _distinct_listings(
    compiles: Sequence[Mapping[str, str]], name: str
) -> list[dict[str, list[str]]]:
    """Return each different listing that the compiles have under `name`, as lines by symbol."""
    read = _ptx_symbols if name.endswith(".ptx") else _assembly_symbols
    texts = dict.fromkeys(listings[name] for listings in compiles)
    return [_renumbered(read(text)) for text in texts]


def _differing_in_pair(light: dict[str, list[str]], real: dict[str, list[str]]) -> list[str]:
    """Return the symbols whose code differs, and the kernels that the light listing lacks."""
    changed = [s for s, lines in light.items() if not _agrees(s, lines, real.get(s))]
    return changed + [s for s, lines in real.items() if s not in light and ".entry" in lines[0]]


def _agrees(symbol: str, light: list[str], real: list[str] | None) -> bool:
    if _INITIALIZERS in symbol and real is not None:
        remaining = _global_names(real)
        return all(name in remaining for name in _global_names(light))
    return light == real or symbol == _FATBIN


def _global_names(lines: list[str]) -> Iterator[str]:
    """Yield, in order, the C++ symbols and the constants that some assembly refers to."""
    return iter(re.findall(r"\b_Z\w+|<\w+>", "\n".join(lines)))


def _ptx_symbols(ptx: str) -> dict[str, list[str]]:
    symbols = {}
    for definition in _PTX_DEFINITION.split(_PTX_COMMENT.sub("", ptx))[1:]:
        name = _PTX_NAME.match(definition)
        lines = [line.strip() for line in definition.splitlines() if line.strip()]
        symbols[name[1] if name else lines[0]] = lines
    return symbols


def _assembly_symbols(assembly: str) -> dict[str, list[str]]:
    """Return the lines after each label. A function's jump and exception tables count as its."""
    symbols: dict[str, list[str]] = defaultdict(list)
    current = function = ""
    for line in _UNNAMED_TYPE.sub("<unnamed>", assembly).splitlines():
        label = _ASSEMBLY_LABEL.fullmatch(line)
        if label and (label[1].startswith(".LC") or not label[1].startswith(".L")):
            current = label[1]
            continue
        if label and label[1].startswith(".LFB"):
            function = current
        elif label:
            current = function
        if current and not (_ASSEMBLY_NOISE.match(line) or _SECTION.match(line)):
            symbols[current].append(_SECOND_FORM.sub(r"\g<1>1", line))
    # If both forms have code, the first form comes last, and is the one that is kept.
    names = sorted(symbols, reverse=True)
    return {_SECOND_FORM.sub(r"\g<1>1", name): symbols[name] for name in names}


def _renumbered(symbols: dict[str, list[str]]) -> dict[str, list[str]]:
    """Name each numbered constant by its value, and number each symbol's own labels from zero."""
    constants = {
        name: f"<{make_key(_NUMBERED_CONSTANT.sub('', ' '.join(lines)))[:16]}>"
        for name, lines in symbols.items()
        if _NUMBERED_CONSTANT.fullmatch(name)
    }
    return {
        name: _with_own_numbers("\n".join(lines), constants).split("\n")
        for name, lines in symbols.items()
        if name not in constants
    }


def _with_own_numbers(code: str, constants: Mapping[str, str]) -> str:
    labels: dict[str, str] = {}
    code = _NUMBERED_CONSTANT.sub(lambda name: constants.get(name[0], name[0]), code)
    return _NUMBERED_LOCAL.sub(lambda name: labels.setdefault(name[0], f"L{len(labels)}"), code)
