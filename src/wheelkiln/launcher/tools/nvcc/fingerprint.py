"""Computes a fingerprint: a digest of a CUDA file's device code that ignores its host code.

cicc's front end writes the program that it passes to the optimiser as lowered C: the `.cudafe1.gpu`
file, with templates instantiated and with layouts, qualifiers, attributes and pragmas spelled out.
That file also holds host lambdas and types that no kernel reaches. Those change with every torch
release, so they are pruned.

The lowered C doesn't show everything: not `__maxnreg__`, say, or the sign of a NaN. So the
fingerprint also covers the source of the live code, and of the constants that it names
(`constants.py`). Where a value is known to be hidden, there is no fingerprint at all.

Anything that the patterns here don't recognise is kept, or rules out a fingerprint: a gap in them
must cause a cache miss, never a false hit.

The digests of both files are part of every fingerprint's key. So any edit to them,
even to a comment, makes the fingerprints already in a cache miss.
"""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Iterator
from itertools import groupby

from .constants import named_constants

_LITERAL = rb""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_LITERALS = re.compile(_LITERAL)
_MARKER_LINES = re.compile(rb"\n# \d+[^\n]*")
_MARKER = re.compile(rb'# (\d+)(?: "((?:[^"\\]|\\.)*)")?')
_EMPTY_GUARD = b"#if !defined(__CUDABE__)\n#endif\n"
_ALIGNMENT = b'__asm__(".align 2");'
_NON_WORD_TO_SPACE = bytes(c if bytes([c]).isalnum() or c == ord("_") else 32 for c in range(256))

# The front end numbers these names by their position in the whole file, host code included.
_GENERATED_NAMES = re.compile(rb"(%s)|__(?:[TC]\d+|cuda_local_var_\d+_|\d+_(?:\d+_)+)" % _LITERAL)
_TYPE = re.compile(
    rb"(?:struct|union) (\w+)(?:;| \{)"
    rb"|typedef [\w *]*?\b(\w+)(?:\[\d*\])*;$"
    rb"|typedef [\w *]*\(\*(\w+)\)\("
)
_ENUM = re.compile(rb"enum (?:__attribute__\(\(\w+\)\) )?(\w+) ?\{([^{}]*)\};$")
_FUNCTION = re.compile(rb"(?: ?__device_builtin__)? ?___device__\((static|extern) [^)]*\)")
_ATTRIBUTE = re.compile(rb"__attribute__\(\(\w+(?:\([^()]*\))?\)\)")
_CALLED = re.compile(rb"\b(\w+)\(")
_LOCAL_VARIABLE = re.compile(
    rb"static +__device__ +__var_used__ [\w *]*?\b(__T\d+|_ZZ\w+)(?:\[\d+\])*(?:;| = )"
)
_ALWAYS_LIVE = re.compile(rb"__global__|__var_used__|\b_*(?:used|retain|alias|weak)_*\b")
_PLAIN_TYPEDEF = re.compile(rb"typedef (?!.*__[TC]\d)[\w *]+;")

# The lowered C writes every NaN alike, and an asm operand of the kind "C" without its text.
_HIDDEN_VALUE = re.compile(rb'__builtin_nan|"C" ?\(')
_SYSTEM_FILE = re.compile(rb"/usr/(?:include|lib/gcc)/|/opt/rh/|/wheelkiln/(?:gcc|cuda|toolkit)/")

_PRAGMA = re.compile(rb"^[ \t]*#[ \t]*pragma[ \t]+(.*)", re.MULTILINE)
# These pragmas can be ignored: warnings don't affect the binary, and a loop hint appears in the
# lowered C beside its loop.
_HARMLESS_PRAGMA = re.compile(
    rb"(?:GCC|clang) diagnostic|nv_diag|diag_|message|GCC warning|unroll|omp |GCC (?:unroll|ivdep)"
)
_PRAGMA_WITH_VISIBLE_EFFECT = re.compile(
    rb"pack\b|GCC visibility|nv_exec_check_disable|hd_warning_disable|(?:push|pop)_macro"
)
_ARGUMENTS = rb"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_ATTRIBUTE_START = re.compile(rb"\b__attribute(?:__)?\s*\(\s*\(|\[\s*\[")
_ATTRIBUTE_ITEM = re.compile(rb"[\s,]*(?:\w+\s*::\s*)?(\w+)\s*(%s)?" % _ARGUMENTS)
_ATTRIBUTE_END = re.compile(rb"[\s,]*(?:\)\s*\)|\]\s*\])")
# Each of these attributes either appears in the lowered C with its arguments evaluated, or has no
# effect on device code.
_KNOWN_ATTRIBUTES = b"""
    host device global shared constant device_builtin cudart_builtin aligned packed
    always_inline noinline gnu_inline const pure nv_pure noreturn nothrow cold weak used may_alias
    visibility externally_visible abi_tag mode no_unique_address unused maybe_unused deprecated
    nodiscard warn_unused_result fallthrough format format_arg access leaf nonnull returns_nonnull
    malloc alloc_size alloc_align returns_twice
"""
_KNOWN_ATTRIBUTE_NAMES = set(_KNOWN_ATTRIBUTES.split())


class CannotFingerprint(Exception):
    """The source contains something whose effect the lowered C may not show."""


def device_fingerprint(
    lowered: bytes, preprocessed: bytes, varying: tuple[bytes, ...], *, line_info: bool
) -> str | None:
    """Return the fingerprint of a file's device code, or None if it would be unreliable.

    It covers the live declarations in `lowered`, and the parts of `preprocessed` that the lowered C
    may omit. `varying` has the folders whose headers differ between cells. With `line_info`, the
    fingerprint also covers line numbers.
    """
    declarations = _live_declarations(lowered)
    # Sort the typedefs, because a typedef's position depends on which header used it first.
    typedefs = sorted(plain for _, plain in declarations if _PLAIN_TYPEDEF.fullmatch(plain))
    ordered = (marked for marked, plain in declarations if not _PLAIN_TYPEDEF.fullmatch(plain))
    live = b"\n" + b"\n".join(ordered)
    if _HIDDEN_VALUE.search(live):
        return None
    try:
        statements = sorted(_source_statements(live, preprocessed))
        from_source = [*_pragmas(preprocessed), *statements]
    except CannotFingerprint:
        return None
    from_source += named_constants(b"\n".join(statements), live, _parts(preprocessed, varying))
    digest = hashlib.sha256(_renumber(live if line_info else _MARKER_LINES.sub(b"", live)))
    digest.update(b"\0".join([b"", *typedefs, *from_source]))
    return digest.hexdigest()


def _pragmas(preprocessed: bytes) -> list[bytes]:
    """Return the pragmas that can affect code, or raise CannotFingerprint for an unknown one."""
    pragmas = sorted(p for p in set(_PRAGMA.findall(preprocessed)) if not _HARMLESS_PRAGMA.match(p))
    if not all(map(_PRAGMA_WITH_VISIBLE_EFFECT.match, pragmas)):
        raise CannotFingerprint
    return pragmas


def _has_unprinted_attribute(statement: bytes) -> bool:
    """Return whether a statement has an attribute that the lowered C may not show.

    Raise CannotFingerprint if an attribute can't be parsed, or if such an attribute has an
    identifier among its arguments.
    """
    code = _LITERALS.sub(b'""', statement)
    found = False
    for start in _ATTRIBUTE_START.finditer(code):
        position = start.end()
        while not _ATTRIBUTE_END.match(code, position):
            item = _ATTRIBUTE_ITEM.match(code, position)
            if not item:
                raise CannotFingerprint
            if not _is_printed(item[1].strip(b"_"), item[2] or b""):
                # The text `__maxnreg__(kLimit)` stays the same when the limit changes.
                if re.search(rb"\b[A-Za-z_]", item[2] or b""):
                    raise CannotFingerprint
                found = True
            position = item.end()
    return found


def _is_printed(attribute: bytes, arguments: bytes) -> bool:
    """Return whether the lowered C shows an attribute with all its arguments, or need not."""
    if attribute == b"launch_bounds":
        # It shows the first two. A comma in a nested call or template only costs the fingerprint.
        return arguments.count(b",") < 2
    return attribute in _KNOWN_ATTRIBUTE_NAMES


def _declarations(lowered: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each top-level declaration as a pair: with its line markers, and without them."""
    marked: list[bytes] = []
    plain: list[bytes] = []
    depth = 0
    for line in lowered.replace(_EMPTY_GUARD, b"").split(b"\n"):
        marked.append(line)
        if not line or line.startswith(b"# "):
            continue
        plain.append(line)
        code = _LITERALS.sub(b'""', line) if b'"' in line or b"'" in line else line
        depth += code.count(b"{") - code.count(b"}")
        if depth != 0 or line == _ALIGNMENT:
            continue
        if code.rstrip().endswith((b";", b"}")) or (len(plain) == 1 and line.startswith(b"#")):
            yield b"\n".join(marked), b"\n".join(plain)
            marked, plain = [], []
    if plain:
        yield b"\n".join(marked), b"\n".join(plain)


def _names_if_prunable(declaration: bytes) -> list[bytes]:
    """Return the names that a declaration defines, or an empty list if it must always be kept.

    The declaration can be pruned if no live declaration uses any of these names.
    """
    aligned = declaration.startswith(_ALIGNMENT)
    text = declaration[len(_ALIGNMENT) + 1 :] if aligned else declaration
    if function := _FUNCTION.match(text):
        head, body, _ = text[function.end() :].partition(b"{")
        called = _CALLED.search(_ATTRIBUTE.sub(b"", head))
        if not called or _ALWAYS_LIVE.search(head):
            return []
        if function[1] == b"extern":
            return [] if body else [called[1]]
        return [called[1]] if called[1].startswith(b"_Z") else []
    if match := _TYPE.match(text):
        return [match[1] or match[2] or match[3]]
    if match := _ENUM.match(text):
        return [match[1], *re.findall(rb"(?:^|,)\s*(\w+)", match[2])]
    if match := _LOCAL_VARIABLE.match(text):
        return [match[1]]
    return []


def _live_declarations(lowered: bytes) -> list[tuple[bytes, bytes]]:
    """Return, in order, the declarations that must be kept and all that they refer to."""
    declarations = list(_declarations(lowered))
    by_name: dict[bytes, list[int]] = {}
    pending = []
    for index, (_, plain) in enumerate(declarations):
        names = _names_if_prunable(plain)
        for name in names:
            by_name.setdefault(name, []).append(index)
        if not names:
            pending.append(index)
    live = set()
    while pending:
        index = pending.pop()
        if index not in live:
            live.add(index)
            for word in (
                by_name.keys() & declarations[index][1].translate(_NON_WORD_TO_SPACE).split()
            ):
                pending += by_name.pop(word)
    return [declarations[index] for index in sorted(live)]


def _renumber(program: bytes) -> bytes:
    """Renumber generated names in order of first use, which keeps distinct names distinct."""
    numbers: dict[bytes, bytes] = {}

    def replace(match: re.Match[bytes]) -> bytes:
        return match[1] or numbers.setdefault(match[0], b"@%d@" % len(numbers))

    return _GENERATED_NAMES.sub(replace, program)


def _numbered_lines(text: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the source file, line number and text of each line, following the line markers."""
    file, number = b"", 0
    for line in text.split(b"\n"):
        if line.startswith(b"# ") and (marker := _MARKER.match(line)):
            file, number = marker[2] or file, int(marker[1])
        else:
            yield file, number, line
            number += 1


def _parts(preprocessed: bytes, varying: tuple[bytes, ...]) -> Iterator[tuple[bytes, bool]]:
    """Yield the runs of code outside the toolchain's headers, each with whether its files vary."""
    lines = (
        (line, file.startswith(varying))
        for file, _, line in _numbered_lines(preprocessed)
        if not (_SYSTEM_FILE.match(file) or line.lstrip().startswith(b"#"))
    )
    for varies, run in groupby(lines, key=lambda item: item[1]):
        yield b"".join(line + b"\n" for line, _ in run), varies


def _source_statements(live: bytes, preprocessed: bytes) -> Iterator[bytes]:
    """Yield the source statements behind `live`, and any with an attribute that lowered C omits.

    Statements keep their whitespace, so the fingerprint covers their columns.
    """
    # Most markers repeat, so each distinct one is parsed once, with the lines that it spans.
    spans = {(block[: block.find(b"\n")], block.count(b"\n")) for block in live.split(b"\n# ")[1:]}
    wanted: set[tuple[bytes | None, int]] = set()
    for position, length in spans:
        if marker := _MARKER.match(b"# " + position):
            wanted.update((marker[2], int(marker[1]) + offset) for offset in range(length))
    statement: list[bytes] = []
    used = False
    for file, number, line in _numbered_lines(preprocessed):
        if not line.strip():
            continue
        statement.append(line)
        used = used or (file, number) in wanted or (None, number) in wanted
        if line.rstrip().endswith((b";", b"{", b"}")):
            text = b"\n".join(statement)
            unprinted = _ATTRIBUTE_START.search(text) and _has_unprinted_attribute(text)
            if used or unprinted:
                yield text
            statement, used = [], False
    yield b"\n".join(statement)


def main(lowered_file: str, preprocessed_file: str, line_info: str, *varying: str) -> None:
    """Print a file's fingerprint, or nothing if it has none. `line_info` is empty for no."""
    folders = tuple(f"{folder}/".encode() for folder in varying)
    with open(lowered_file, "rb") as gpu, open(preprocessed_file, "rb") as text:
        found = device_fingerprint(gpu.read(), text.read(), folders, line_info=bool(line_info))
    sys.stdout.write(found or "")
