"""Knows the options that the cache can reproduce. A command with any other runs as given.

An option belongs here only if it reads and writes no file of its own, puts no real path into the
object, and means the same on every machine.
"""

from __future__ import annotations

import re
from contextlib import suppress

from .arguments import Command
from .options import ARCH, DEPENDENCY, FORCED_INCLUDE, MACROS, SEARCH_PATH, Option

MODULE_OPTIONS = ("-fmodule-mapper=", "-fdeps-format=")

_COMMON = {"", "-c", "-o", "-x", "-L", "-l", "-Xlinker", *DEPENDENCY}
_COMMON |= {*SEARCH_PATH, *FORCED_INCLUDE, *MACROS}
_GCC_FEATURES = r"""
    PIC PIE pic pie plt common semantic-interposition visibility\S* function-sections data-sections
    wrapv trapv strict-\S+ signed-char unsigned-char short-enums delete-null-pointer-checks
    exceptions non-call-exceptions rtti permissive ms-extensions gnu89-inline gnu-unique
    operator-names threadsafe-statics sized-deallocation aligned-new\S* char8_t concepts\S*
    coroutines elide-\S+
    template-\S+ constexpr-\S+ abi-\S+ ext-numeric-literals lax-vector-conversions builtin\S*
    openmp openmp-simd stack-protector\S* stack-clash-protection cf-protection\S* ident
    omit-frame-pointer asynchronous-unwind-tables unwind-tables optimize-sibling-calls
    fast-math finite-math-only math-errno trapping-math rounding-math signed-zeros signaling-nans
    unsafe-math-optimizations associative-math reciprocal-math fp-contract=\S+ excess-precision=\S+
    cx-\S+ unroll-\S+ peel-loops unswitch-loops tree-\S+ inline\S* ipa-\S+ align-\S+ gcse\S*
    vect-cost-model=\S+ merge-\S+ schedule-\S+ var-tracking\S* prefetch-loop-arrays
    lto lto=\S+ lto-partition=\S+ fat-lto-objects use-linker-plugin use-ld=\S+ random-seed=\S+
    diagnostics-(?:color|show|urls)\S* message-length=\S+ max-errors=\S+ fatal-errors
    (?:file|macro|debug)-prefix-map=.+
"""
_GCC_FLAG = re.compile(
    r"-O\w*|--?std=\S+|-ansi|-pedantic(?:-errors)?|-w|-pipe|-pthread|-shared|-rdynamic|-static-lib\S+"
    r"|-W(?![ap],)\S*|-Wp(?:,-[DU][\w=]+)+|-Wa,--noexecstack|-m(?!\S*=native)\S+|--param=\S+"
    r"|-g(?:gdb)?[012]?|-gdwarf(?:-\d)?|-gz|-g(?:no-)?record-gcc-switches|--sysroot=/.*"
    rf"|-f(?:no-)?(?:{'|'.join(_GCC_FEATURES.split())})"
)
_NVCC_OWN = """
    -dc -dw -rdc -std -O -g -lineinfo -m -m64 -ccbin -allow-unsupported-compiler -cudart -cudadevrt
    -t -target-dir
    -shared -Xnvlink -use_fast_math -ftz -prec-div -prec-sqrt -fmad -maxrregcount -restrict
    -extra-device-vectorization -default-stream -expt-relaxed-constexpr -extended-lambda
    -expt-extended-lambda -static-global-template-stub -device-entity-has-hidden-visibility
    -ftemplate-backtrace-limit -ftemplate-depth -frandom-seed -compress-mode -no-compress
    -keep-device-functions -forward-unknown-to-host-compiler -forward-unknown-to-host-linker
    -forward-unknown-opts -res-usage -w -Werror -Wreorder -Wdefault-stream-launch
    -Wmissing-launch-bounds -Wext-lambda-captures-this -Wno-deprecated-declarations
    -Wno-deprecated-gpu-targets -diag-error -diag-suppress -diag-warn -err-no -no-err-no -brief-diag
"""
_NVCC_NAMES = {*_COMMON, *ARCH, *_NVCC_OWN.split()}
# What nvcc may pass on to each of its tools. A word with no dash is the value of the one before.
_FORWARDED = {
    "-Xcompiler": re.compile(rf"(?!-flto)(?:{_GCC_FLAG.pattern})|-[DU]\w+(?:=[\w.]*)?"),
    "-Xptxas": re.compile(
        r"-O\d|-v|-w|--?(?:verbose|opt-level|warn-\S+|Werror|warning-as-error|disable-warnings"
        r"|suppress-\S+|maxrregcount|register-usage-level|dlcm|dscm|def-(?:load|store)-cache"
        r"|allow-expensive-optimizations|fmad)(?:=\w+)?|\w+"
    ),
    "-Xcudafe": re.compile(r"-w|--(?:diag_\w+|display_error_number|error_limit)(?:=\w+)?|\w+"),
    "-Xfatbin": re.compile(r"--?compress[\w=-]*"),
}


def reason_not_to_cache(command: Command) -> str | None:
    """Return why a command that compiles must run as given, or None if it can be cached."""
    if command.has_unread_flags:
        return "its NVCC_*_FLAGS or its options file has quotes that only nvcc can read"
    if unknown := next(filter(None, (_unknown_word(o, command) for o in command.options)), None):
        return f"the cache doesn't know the option {unknown}"
    if len(command.inputs) != 1:
        return "the command has several inputs"
    if command.language not in (("cu",) if command.tool == "nvcc" else ("c", "c++")):
        return f"the cache doesn't know this language under {command.tool}"
    return None


def _unknown_word(option: Option, command: Command) -> str | None:
    """Return the word of an option that keeps its command out of the cache, if there is one."""
    word = option.words[0]
    if word.startswith("@"):
        return word
    if command.tool != "nvcc":
        is_known = option.name in _COMMON or _GCC_FLAG.fullmatch("=".join(option.words))
        is_module_flag = word == "-fmodules-ts" or word.startswith(MODULE_OPTIONS)
        return None if is_known or (is_module_flag and _uses_no_module(command)) else word
    if option.name in _FORWARDED:
        words = (part.strip("'\"") for part in re.split(r"[,\s]+", option.value))
        return next((w for w in words if w and not _FORWARDED[option.name].fullmatch(w)), None)
    # Under `-forward-unknown-to-host-compiler`, the rest are gcc's.
    is_known = option.name in _NVCC_NAMES or _FORWARDED["-Xcompiler"].fullmatch(word)
    return None if is_known else word


def _uses_no_module(command: Command) -> bool:
    """Return whether CMake's scan of this file found no C++ module in it.

    Under C++20, CMake gives every file a module map, which then names only its root folder.
    """
    for word in command.words():
        if word.startswith(MODULE_OPTIONS[0]):
            with suppress(OSError), open(word[len(MODULE_OPTIONS[0]) :], "rb") as file:
                return all(line.startswith(b"$root ") for line in file if line.strip())
    return False
