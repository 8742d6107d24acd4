"""gcc through the launcher gives what it gives alone."""

import pytest
from plain_comparison import Cases, compare

CASES = Cases()
case = CASES.add
GXX = "g++ -c a.cpp -o out.o "
USE = '#include "k.h"\nint answer() { return V; }'
V1, V2 = "#define V 1", "#define V 2"
PROBE = "\nint answer() { return 2; }\n#else\nint answer() { return 1; }\n#endif"
WRAPPED = {"compilers": {"c++": "@SRC@/cxx"}}


def during(action):
    """A g++ that does `action` once, right after preprocessing: a change that lands mid-compile."""
    return (
        '#!/bin/sh\n/usr/bin/g++ "$@" || exit\n'
        f'case " $* " in *" -E "*) [ -e @BOX@/once ] || {{ touch @BOX@/once; cd @SRC@; '
        f"{action}; }};; esac"
    )


# Finding headers.
case("unchanged", {"a.cpp": USE, "k.h": V1}, GXX, "", hit=True)
case(
    "same size and mtime",
    {"a.cpp": USE, "k.h": V1},
    GXX,
    "cp -p k.h t; sed -i s/1/2/ k.h; touch -r t k.h",
)
case("shadow on -I", {"a.cpp": USE, "b/k.h": V1}, GXX + "-Ia -Ib", {"a/k.h": V2})
case("shadow beside source", {"a.cpp": USE, "b/k.h": V1}, GXX + "-Ib", {"k.h": V2})
case(
    "shadow system header",
    {"a.cpp": "#include <limits.h>\nint answer() { return CHAR_BIT; }"},
    GXX + "-Ia",
    {"a/limits.h": "#define CHAR_BIT 9"},
)
case(
    "shadow include_next",
    {"a.cpp": USE, "a/k.h": "#include_next <k.h>", "c/k.h": V1},
    GXX + "-Ia -Ib -Ic",
    {"b/k.h": V2},
)
case(
    "shadow computed include",
    {"a.cpp": "#define S(x) #x\n#include S(s/k.h)\nint answer() { return V; }", "b/s/k.h": V1},
    GXX + "-Ia -Ib",
    {"a/s/k.h": V2},
)
case(
    "shadow -include in cwd",
    {"s/a.cpp": "int answer() { return V; }", "inc/k.h": V1},
    "g++ -c s/a.cpp -o out.o -Iinc -include k.h",
    {"k.h": V2},
)
case(
    "-include edited",
    {"a.cpp": "int answer() { return V; }", "k.h": V1},
    GXX + "-include k.h",
    {"k.h": V2},
)
case(
    "-imacros edited",
    {"a.cpp": "int answer() { return V; }", "k.h": V1},
    GXX + "-imacros k.h",
    {"k.h": V2},
)
case("has_include appears", {"a.cpp": '#if __has_include("n.h")' + PROBE}, GXX, {"n.h": ""})
case(
    "has_include vanishes",
    {"a.cpp": "#if __has_include(<n.h>)" + PROBE, "i/n.h": ""},
    GXX + "-Ii",
    "rm i/n.h",
)
case(
    "has_include computed in site",
    {"a.cpp": "#include <l.h>", "@SITE@/l.h": "#define S(x) #x\n#if __has_include(S(n.h))" + PROBE},
    GXX + "-I@SITE@ -I.",
    {"n.h": ""},
)
case(
    "file symlink retarget",
    {"a.cpp": USE, "1.h": V1, "2.h": V2},
    GXX,
    "ln -sfn 2.h k.h",
    setup="ln -s 1.h k.h",
)
case(
    "folder symlink retarget",
    {"a.cpp": USE, "1/k.h": V1, "2/k.h": V2},
    GXX + "-isystem i",
    "ln -sfn 2 i",
    setup="ln -s 1 i",
)
case(
    "pragma once twins mtime",
    {
        "a.cpp": '#include "1.h"\n#include "2.h"\nint answer() { return __COUNTER__; }',
        "1.h": "#pragma once\nstatic_assert(__COUNTER__+1);",
        "2.h": "#pragma once\nstatic_assert(__COUNTER__+1);",
    },
    GXX,
    "touch -d 2001-01-01 2.h",
    setup="touch -r 1.h 2.h",
)
case(
    "CPATH changes",
    {"a.cpp": USE, "1/k.h": V1, "2/k.h": V2},
    "CPATH=1 " + GXX,
    then="CPATH=2 " + GXX,
)
TWO = {"a.cpp": USE, "1/i/k.h": V1, "2/i/k.h": V2}
for label, before, flag in [
    ("-I", "", "-Ii"),
    ("CPATH", "CPATH=i", ""),
    ("--include-directory", "", "--include-directory=i"),
]:
    case(
        f"relative {label} from another cwd",
        TWO,
        f"cd 1; {before} g++ -c @SRC@/a.cpp -o out.o {flag}",
        then=f"cd 2; {before} g++ -c @SRC@/a.cpp -o out.o {flag}",
        as_given=label == "--include-directory",
    )
case(
    "edit mid-compile",
    {"a.cpp": USE, "k.h": V1, "cxx": during("echo '#define V 2' > k.h")},
    GXX,
    "",
    settings=WRAPPED,
)
case(
    "symlink retarget mid-compile",
    {"a.cpp": USE, "1.h": V1, "2.h": V2, "cxx": during("ln -sfn 2.h k.h")},
    GXX,
    "",
    setup="ln -s 1.h k.h",
    settings=WRAPPED,
)
case(
    "folder swapped mid-compile",
    {"a.cpp": USE, "i/k.h": V1, "new/k.h": V2, "cxx": during("mv i old; mv new i")},
    GXX + "-Ii",
    "",
    settings=WRAPPED,
)
case(
    "folder further up swapped mid-compile",
    {"a.cpp": USE, "o/p/i/k.h": V1, "o/new/i/k.h": V2, "cxx": during("cd o; mv p old; mv new p")},
    GXX + "-Io/p/i",
    "",
    settings=WRAPPED,
)
case(
    "probed header's folders removed mid-compile",
    {
        "a.cpp": '#if __has_include("o/p/q/n.h")' + PROBE,
        "o/p/q/n.h": "",
        "cxx": during("rm -r o/p"),
    },
    GXX,
    "",
    settings=WRAPPED,
)
case(
    "probed header removed mid-compile",
    {"a.cpp": '#if __has_include("n.h")' + PROBE, "n.h": "", "cxx": during("rm n.h")},
    GXX,
    "",
    settings=WRAPPED,
)
case(
    "compiler replaced in place",
    {"a.cpp": "int answer() { return V; }", "cxx": '#!/bin/sh\nexec /usr/bin/g++ -DV=1 "$@"'},
    GXX,
    "cp -p cxx t; sed s/V=1/V=2/ t > cxx; touch -r t cxx",
    settings=WRAPPED,
)

# Compiling preprocessed text.
case(
    "LINE COUNTER",
    {"a.cpp": "int answer() { return __LINE__ + __COUNTER__; }"},
    GXX,
    "sed -i '1i //' a.cpp",
)
case(
    "DATE",
    {"a.cpp": "auto f() { return __DATE__; }"},
    GXX,
    then="SOURCE_DATE_EPOCH=999999999 " + GXX,
)
case("TIMESTAMP", {"a.cpp": "auto f() { return __TIMESTAMP__; }"}, GXX, "touch -d 2001-01-01 a.cpp")
case(
    "TIMESTAMP in -D",
    {"a.cpp": "auto f() { return T; }"},
    GXX + "-DT=__TIMESTAMP__",
    "touch -d 2001-01-01 a.cpp",
)
case("FILE", {"a.cpp": "auto f() { return __FILE__; }"}, "g++ -c @SRC@/a.cpp -o out.o")
SHOW = "#include <cstdio>\nint main() { puts(%s); }"
case(
    "FILE plus prefix length",
    {
        "a.cpp": "#include <cstdio>\nint main() { "
        'printf("%d\\n", N < sizeof __FILE__); puts(__FILE__ + N); }'
    },
    "g++ -w -c @SRC@/a.cpp -DN=@LEN@ -o a.o && g++ a.o -o prog && ./prog",
    as_given=True,
)
case(
    "own file-prefix-map",
    {"a.cpp": SHOW % "__FILE__"},
    "g++ -c @SRC@/a.cpp -ffile-prefix-map=@SRC@/= -o a.o && g++ a.o -o prog && ./prog",
)
case(
    "own macro-prefix-map",
    {"a.cpp": SHOW % "__FILE__"},
    "g++ -c @SRC@/a.cpp -fmacro-prefix-map=@SRC@/= -o a.o && g++ a.o -o prog && ./prog",
)
case(
    "line marker in raw string",
    {"a.cpp": SHOW % 'R"(\n# 1 "kernel.cu"\n)"'},
    "g++ -c a.cpp -o a.o && g++ a.o -o prog && ./prog",
)
case(
    "input-charset",
    {"a.cpp": b'const char s[] = "\xe9";\nconst char* f() { return s; }\n'},
    GXX + "-finput-charset=latin1",
    as_given=True,
)
case(
    "C pragma target",
    {"a.c": '#pragma GCC target("avx2")\n#ifdef __AVX2__' + PROBE},
    "gcc -c a.c -o out.o",
    as_given=True,
)
case(
    "C++ pragma target",
    {"a.cpp": '#pragma GCC target("avx2")\n#ifdef __AVX2__' + PROBE},
    GXX,
    as_given=True,
)
case(
    "C pragma target intrinsics",
    {
        "a.c": '#pragma GCC target("avx2")\n#include <immintrin.h>\n'
        "void f(__m256i* x) { *x = _mm256_add_epi32(*x, *x); }"
    },
    "gcc -O2 -c a.c -o out.o",
    as_given=True,
)
case(
    "openmp macro",
    {"a.cpp": "void f(int* x) {\n#pragma omp parallel num_threads(N)\n*x = 1; }"},
    GXX + "-fopenmp -DN=2",
    then=GXX + "-fopenmp -DN=3",
)
case(
    "incbin",
    {"a.cpp": r'asm(".data\n.incbin \"b\"");', "b": "one"},
    GXX,
    {"b": "two"},
    as_given=True,
)
case(
    ".include in raw string, absolute",
    {"a.cpp": 'asm(R"(.include "@SRC@/b.s")");', "b.s": "mov $1,%eax"},
    GXX,
    {"b.s": "mov $2,%eax"},
    as_given=True,
)
case(
    ".include in raw string, relative",
    {"a.cpp": 'asm(R"(.include "b.s")");', "b.s": "mov $1,%eax"},
    GXX,
    as_given=True,
)
case(
    "gch beside header",
    {"a.cpp": USE, "k.h": V1},
    GXX + "-Winvalid-pch",
    "echo '#define V 2' > k.h; g++ -x c++-header k.h",
    setup="g++ -x c++-header k.h",
    as_given=True,
)
case(
    "gch without header",
    {"a.cpp": USE, "p/k.h": V1},
    GXX,
    setup="g++ -x c++-header p/k.h -o k.h.gch",
    as_given=True,
)

# Flags and diagnostics.
ONE = {"a.cpp": "int answer(int x) { return x * 3; }"}
case("-O changes", ONE, GXX, then=GXX + "-O2")
for flag in ["-g", "-flto=auto", "-DBACKEND=native", "-pipe -fPIC -fvisibility=hidden -pthread"]:
    case(f"flag {flag}", ONE, f"{GXX} {flag}", "", hit=True)
for flag in [
    "-march=native",
    "--coverage",
    "-coverage",
    "-fprofile-generate",
    "-fsanitize=undefined",
    "-g3",
    "-gsplit-dwarf",
    "--include /dev/null",
]:
    case(f"flag {flag}", ONE, f"{GXX} {flag} -frandom-seed=1", as_given=True)
MODULES = GXX + "-std=c++20 -fmodules-ts -fmodule-mapper=map"
case("CMake's map of no modules", {**ONE, "map": "$root ."}, MODULES, "", hit=True)
case("a map of modules", {**ONE, "map": "$root .\nm m.gcm"}, MODULES, as_given=True)
case(
    "response file",
    {"a.cpp": "int answer() { return V; }", "r": "-DV=1"},
    GXX + "@r",
    {"r": "-DV=2"},
    as_given=True,
)
FALL = {
    "a.cpp": "int f(int x) { switch (x) { case 0: x++; // fall through\ncase 1: x++; } return x; }"
}
case("Werror fallthrough comment", FALL, GXX + "-Wextra -Werror")
case("Werror fallthrough comment, colour", FALL, GXX + "-Wextra -Werror -fdiagnostics-color=always")
case("fallthrough comment", FALL, GXX + "-Wextra")
case(
    "Werror misleading indentation",
    {"a.cpp": "int f(int x) {\n  if (x)\n    x++;\n    x++;\n  return x; }"},
    GXX + "-Wall -Werror",
    error="-Werror=misleading-indentation",
)
case(
    "Werror added after a warning",
    {"a.cpp": "int f() { int u; return 0; }"},
    GXX + "-Wall",
    then=GXX + "-Wall -Werror",
    error="-Werror=unused-variable",
)
case("warning on a hit", {"a.cpp": "int f() { int u; return 0; }"}, GXX + "-Wall", "", hit=True)
case("#warning on a hit", {"a.cpp": "#warning old API\nint x;"}, GXX, "", hit=True)
case(
    "source line in an error",
    {"a.cpp": "int f() { return nope; }"},
    GXX,
    error="int f() { return nope; }",
)
case(
    "C pragma silences Wundef",
    {"a.c": '#pragma GCC diagnostic ignored "-Wundef"\n#if FOO\n#endif\nint x;'},
    "gcc -c a.c -o out.o -Wundef -Werror",
    as_given=True,
)
case(
    "depfile on a hit",
    {"a.cpp": USE, "k.h": V1},
    GXX,
    then=GXX + "-MMD -MP -MT x -MQ 'y$' -MF out.d",
    hit=True,
)
case("depfile -Wp,-MD", {"a.cpp": USE, "k.h": V1}, GXX + "-Wp,-MD,out.d", "", as_given=True)
case("-S to stdout", ONE, "g++ -S a.cpp -o /dev/stdout | cat")
case(
    "space in path",
    {"a b/a.cpp": USE, "a b/k.h": V1},
    "g++ -c 'a b/a.cpp' -o out.o -MD",
    {"a b/k.h": V2},
)
case(
    "unused -I to a temporary folder",
    ONE,
    GXX + "-I@BOX@/tmp1",
    then=GXX + "-I@BOX@/tmp2",
    hit=True,
)
case(
    "build folder renamed, ../ source",
    ONE,
    "mkdir .b1; cd .b1; g++ -c ../a.cpp -o out.o",
    then="mkdir -p .b2; cd .b2; g++ -c ../a.cpp -o out.o",
    hit=True,
)


@pytest.mark.parametrize("each", CASES, ids=str)
def test_it_equals_the_plain_compiler(each, tmp_path, toolkit):
    compare(each, tmp_path, toolkit)
