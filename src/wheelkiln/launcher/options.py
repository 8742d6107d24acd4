"""Groups the words of a gcc or nvcc command line into options."""

from __future__ import annotations

from typing import NamedTuple

SEARCH_PATH = ("-I", "-isystem", "-iquote", "-idirafter")
FORCED_INCLUDE = ("-include", "-imacros")
MACROS = ("-D", "-U")
DEPENDENCY = ("-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")
ARCH = ("-gencode", "-arch", "-code")

# Options whose value may follow in the same word, as in `-Iinclude`.
_JOINED_VALUE = ("-I", "-D", "-U", "-L", "-l")
_GCC_JOINED_VALUE = (*SEARCH_PATH, *_JOINED_VALUE, "-MF", "-MT", "-MQ", "-o", "-x")
_GCC_OTHERS_WITH_VALUE = """
    -isysroot --sysroot --param -B -Xlinker -Xassembler -Xpreprocessor -z -u -T -e -specs -wrapper
    -iprefix -iwithprefix -iwithprefixbefore -imultilib -aux-info -dumpbase -dumpdir
    --include --imacros --include-directory --define-macro --undefine-macro --language --output
"""
_GCC_TAKES_VALUE = {*_GCC_JOINED_VALUE, *FORCED_INCLUDE, *_GCC_OTHERS_WITH_VALUE.split()}

# Each of nvcc's options has a long and a short name. Most differ only by a dash.
_NVCC_SHORT_NAMES = {
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-w": "-dw",
    "--preprocess": "-E",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--generate-dependency-targets": "-MP",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--output-file": "-o",
    "--output-directory": "-odir",
    "--options-file": "-optf",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--library": "-l",
    "--library-path": "-L",
    "--generate-code": "-gencode",
    "--gpu-architecture": "-arch",
    "--gpu-code": "-code",
    "--compiler-bindir": "-ccbin",
    "--archiver-binary": "-arbin",
    "--libdevice-directory": "-ldir",
    "--target-directory": "-target-dir",
    "--compiler-options": "-Xcompiler",
    "--linker-options": "-Xlinker",
    "--archive-options": "-Xarchive",
    "--ptxas-options": "-Xptxas",
    "--nvlink-options": "-Xnvlink",
    "--fatbin-options": "-Xfatbin",
    "--threads": "-t",
    "--machine": "-m",
    "--optimize": "-O",
    "--optimization-info": "-opt-info",
    "--Ofast-compile": "-Ofc",
    "--debug": "-g",
    "--device-debug": "-G",
    "--generate-line-info": "-lineinfo",
    "--dlink-time-opt": "-dlto",
    "--relocatable-device-code": "-rdc",
    "--entries": "-e",
    "--disable-warnings": "-w",
    "--resource-usage": "-res-usage",
    "--display-error-number": "-err-no",
    "--no-display-error-number": "-no-err-no",
    "--brief-diagnostics": "-brief-diag",
    "--host-linker-script": "-hls",
    "--jump-table-density": "-jtd",
    "--version": "-V",
    "--help": "-h",
}
_NVCC_OTHERS_WITH_VALUE = """
    -o -odir -optf -isystem -include -MF -MT -ccbin -arbin -ldir -target-dir -x -std -t -m -O -Ofc
    -Xcompiler -Xlinker -Xarchive -Xptxas -Xnvlink -Xfatbin -Xcudafe -Xcicc -cudart -cudadevrt
    -opt-info -dopt -ftemplate-backtrace-limit -ftemplate-depth -static-global-template-stub
    -device-entity-has-hidden-visibility -split-compile -split-compile-extended -fdevice-time-trace
    -keep-dir -time -run-args -rdc -e -maxrregcount -ftz -prec-div -prec-sqrt -fmad -default-stream
    -Werror -diag-error -diag-suppress -diag-warn -hls -brief-diag -jtd -device-stack-protector
    -compress-mode -frandom-seed -sanitize
"""
_NVCC_TAKES_VALUE = {*_JOINED_VALUE, *ARCH, *_NVCC_OTHERS_WITH_VALUE.split()}
_NVCC_NOT_LIBRARIES = ("-lineinfo", "-lib", "-link", "-lto", "-ltoir")


class Option(NamedTuple):
    """One option with its value, or one input file."""

    name: str
    """The option's short spelling; empty for an input file."""
    value: str
    words: tuple[str, ...]
    """The option as it was written on the command line."""


def parse(tool: str, words: list[str]) -> list[Option]:
    """Group a compiler's arguments into options and input files, keeping every word in order."""
    is_nvcc = tool == "nvcc"
    takes_value = _NVCC_TAKES_VALUE if is_nvcc else _GCC_TAKES_VALUE
    may_join = _JOINED_VALUE if is_nvcc else _GCC_JOINED_VALUE
    options = []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=") if is_nvcc else (word, "", "")
        if is_nvcc and name.startswith("--"):
            name = _NVCC_SHORT_NAMES.get(name, name[1:])
        joined = next((start for start in may_join if word.startswith(start)), None)
        if not word.startswith("-"):
            options.append(Option("", word, (word,)))
        elif name in takes_value and not equals:
            value = next(remaining, "")
            options.append(Option(name, value, (word, value)))
        elif name in takes_value or not joined or (is_nvcc and name in _NVCC_NOT_LIBRARIES):
            is_threads = is_nvcc and word[:2] == "-t" and word[2:].isdigit()
            options.append(Option("-t" if is_threads else name, value, (word,)))
        else:
            options.append(Option(joined, word[len(joined) :], (word,)))
    return options
