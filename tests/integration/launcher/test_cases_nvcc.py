"""nvcc through the launcher gives what it gives alone."""

import pytest
from plain_comparison import THRUST_TYPE, Cases, compare

CASES = Cases()
case = CASES.add
NV = "nvcc $A -c a.cu -o out.o "
ONE = {"a.cpp": "int answer(int x) { return x * 3; }"}
V1, V2 = "#define V 1", "#define V 2"
KERNEL = "__global__ void k(float* x) { x[0] = sinf(x[1]) * x[2] + x[3] / x[4]; }"
KV = '#include "k.h"\n__global__ void k(int* x) { *x = V; }'
LINK = " -L@CU@/lib -lcudart -o prog && ./prog"
case(
    "header edit, depfile",
    {"a.cu": KV, "k.h": V1},
    NV + "-MD -MF out.d -MT x",
    {"k.h": V2},
    exhaustive=True,
)
case("shadow", {"a.cu": KV, "b/k.h": V1}, NV + "-Ia,b", {"a/k.h": V2}, exhaustive=True)
case(
    "NVCC_APPEND_FLAGS",
    {"a.cu": KV, "k.h": ""},
    "NVCC_APPEND_FLAGS=-DV=1 " + NV,
    then="NVCC_PREPEND_FLAGS=-DV=2 " + NV,
)
case(
    "NVCC_CCBIN",
    {"a.cu": "int answer() { return V; }", "cxx": '#!/bin/sh\nexec /usr/bin/g++ -DV=2 "$@"'},
    "NVCC_CCBIN=@SRC@/cxx " + NV,
)
case(
    "options-file",
    {"a.cu": KV, "k.h": "", "r": "-DV=1"},
    NV + "--options-file r",
    {"r": "-DV=2"},
    exhaustive=True,
)
case(
    "two options-files",
    {"a.cu": KV, "k.h": "", "r": "-DV=1", "q": "-O2"},
    NV + "--options-file q,r",
    {"r": "-DV=2"},
)
case(
    "quotes in options-file",
    {"a.cu": "int answer() { return C; }", "r": "-DC='1'"},
    NV + "--options-file r",
    as_given=True,
)
case(
    "quotes in NVCC_APPEND_FLAGS",
    {"a.cu": "int answer() { return C; }"},
    "NVCC_APPEND_FLAGS=\"-DC='1'\" " + NV,
    as_given=True,
)
case(
    "string macros",
    {"a.cu": "const char* f() { return SS; }"},
    NV + """'-DSS="a b\\\\n"'""",
    exhaustive=True,
)
case(
    "ptxas options-file",
    {"a.cu": KERNEL, "r": "-O3"},
    NV + "-Xptxas --options-file=@SRC@/r",
    {"r": "-O0"},
    as_given=True,
)
case(
    "relative -Xcompiler -I from another cwd",
    {"a.cu": KV, "1/i/k.h": V1, "2/i/k.h": V2},
    "cd 1; nvcc $A -c @SRC@/a.cu -o out.o -Xcompiler -Ii",
    then="cd 2; nvcc $A -c @SRC@/a.cu -o out.o -Xcompiler -Ii",
    as_given=True,
    exhaustive=True,
)
case(
    "-Xcompiler -include",
    {"a.cu": "int answer() { return V; }", "k.h": V1},
    NV + "-Xcompiler -include,k.h",
    as_given=True,
)
case("-Xcompiler -MMD", {"a.cu": KERNEL}, NV + "-Xcompiler -MMD", as_given=True, exhaustive=True)
case(
    "fast math, Xptxas, maxrregcount",
    {"a.cu": KERNEL},
    NV,
    then=NV + "--use_fast_math -Xptxas -O1,-v -maxrregcount=32 --threads 2",
    exhaustive=True,
)
case("PTXAS_FLAGS", {"a.cu": KERNEL}, NV, then="PTXAS_FLAGS=-O0 " + NV, exhaustive=True)
case(
    "lineinfo assert FILE LINE",
    {
        "a.cu": "#include <cassert>\n__global__ void k(int* x) { assert(x); "
        "*x = __LINE__ + __COUNTER__; }"
    },
    NV + "-lineinfo",
    "sed -i '1i //' a.cu",
    exhaustive=True,
)
VARS = (
    '#include "k.h"\n__constant__ int c = V; __device__ int d = V; '
    "__managed__ int m = V;\nstruct P { char a[V * 4]; int b; };\n"
    "namespace { __global__ void __maxnreg__(32 * V) k(P p) { m = c + d + p.b; } }\n"
    "template <class F> __global__ void g(F f) { f(); }\n"
    "void go() { k<<<1, 1>>>({}); g<<<1, 1>>>([=] __device__ { d = V; }); }"
)
case(
    "variables, layout, lambda",
    {"a.cu": VARS, "k.h": V1},
    NV + "--extended-lambda",
    {"k.h": V2},
    exhaustive=True,
)
case("warning on a hit", {"a.cu": "__global__ void k() { int u; }"}, NV, "", hit=True)
case(
    "nv_diag_error added",
    {"a.cu": '#include "k.h"\n__global__ void k() { int u; }', "k.h": ""},
    NV,
    {"k.h": "#pragma nv_diag_error 177"},
    error="declared but never referenced",
    exhaustive=True,
)
for flag in ["--fmad false", "--split-compile 2", "-G"]:
    case(f"flag {flag}", {"a.cu": KERNEL}, NV + flag, as_given="fmad" not in flag)
case(
    "-odir=",
    {"a.cu": KERNEL},
    "rm -rf o a.o; mkdir o; nvcc $A -c a.cu -odir=o && ls o/a.o",
    as_given=True,
)
case("-dlto with -arch", {"a.cu": KERNEL}, "nvcc -arch=sm_80 -dlto -dc a.cu -o a.o", as_given=True)
case("nvcc on a .cpp", ONE, "nvcc $A -c a.cpp -o out.o", as_given=True, exhaustive=True)
case(
    "--preprocess",
    {"a.cu": "int marker;"},
    "nvcc --preprocess a.cu | grep -c marker",
)
case(
    "unused -I to a temporary folder",
    {"a.cu": KERNEL},
    NV + "-I@BOX@/tmp1",
    then=NV + "-I@BOX@/tmp2",
    hit=True,
)
ANON = "namespace { __global__ void k() {} } void %s() { k<<<1, 1>>>(); }"
MAIN = 'void f(), g();\n#include <cstdio>\nint main() { f(); g(); puts("ran"); }'
case(
    "same basename, rdc, device link",
    {"x/k.cu": ANON % "f", "y/k.cu": ANON % "g", "m.cpp": MAIN},
    "nvcc $A -dc x/k.cu -o 1.o && nvcc $A -dc y/k.cu -o 2.o && "
    "nvcc $A -dlink 1.o 2.o -o d.o && g++ m.cpp 1.o 2.o d.o" + LINK,
    exhaustive=True,
)
case(
    "one path regenerated, rdc",
    {"f": ANON % "f", "g": ANON % "g", "m.cpp": MAIN},
    "for v in f g; do cp $v k.cu; nvcc $A -dc k.cu -o $v.o || exit; done; "
    "nvcc $A -dlink f.o g.o -o d.o && g++ m.cpp f.o g.o d.o" + LINK,
    exhaustive=True,
)
case(
    "same basename, rdc, --fmad false",
    {"x/k.cu": ANON % "f", "y/k.cu": ANON % "g", "m.cpp": MAIN},
    "nvcc $A --fmad false -dc x/k.cu -o 1.o && "
    "nvcc $A --fmad false -dc y/k.cu -o 2.o && nvcc $A -dlink 1.o 2.o -o d.o && "
    "g++ m.cpp 1.o 2.o d.o" + LINK,
    exhaustive=True,
)
case(
    "thrust type in a file's interface",
    {"a.cu": THRUST_TYPE + "int f(thrust::Type*) { return 0; }"},
    NV,
)
case(
    "one path regenerated, no rdc",
    {"f": ANON % "f", "g": ANON % "g", "m.cpp": MAIN},
    "for v in f g; do cp $v k.cu; nvcc $A -c k.cu -o $v.o || exit; done; g++ m.cpp f.o g.o" + LINK,
)
case(
    "apostrophe in NVCC_APPEND_FLAGS",
    {"a.cu": "int answer() { return N; }"},
    "NVCC_APPEND_FLAGS=\"-DN=1'000'000'000\" " + NV,
    as_given=True,
    exhaustive=True,
)
case(
    "quoted string in NVCC_APPEND_FLAGS",
    {"a.cu": "const char* f() { return SS; }"},
    "NVCC_APPEND_FLAGS='-DSS=\"x\"' " + NV,
    as_given=True,
    exhaustive=True,
)


@pytest.mark.parametrize("each", CASES, ids=str)
def test_it_equals_the_plain_compiler(each, tmp_path, toolkit):
    compare(each, tmp_path, toolkit)
