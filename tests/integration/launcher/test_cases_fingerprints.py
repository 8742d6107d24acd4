"""Only a header in the environment changes, as between two torch versions."""

import pytest
from plain_comparison import Cases, compare

from wheelkiln.launcher import paths

CASES = Cases()
case = CASES.add
NV = "nvcc $A -c a.cu -o out.o "
KERNEL = "__global__ void k(float* x) { x[0] = sinf(x[1]) * x[2] + x[3] / x[4]; }"


def fingerprint(name, header, a, b, source, flags="", arch="8.0+PTX", **kw):
    case(
        name,
        {"a.cu": "#include <l.h>\n" + source, "@SITE@/l.h": header.replace("%s", a)},
        NV + "-I@SITE@ " + flags,
        {"@SITE@/l.h": header.replace("%s", b)},
        settings={"varying_roots": [paths.SITE], "fingerprint_seconds": -1, "archs": [arch]},
        **kw,
    )


fingerprint(
    "host-only edit reuses",
    "inline int h() { return %s; }",
    "1",
    "2",
    KERNEL + "\nint answer() { return h(); }",
    fingerprinted=True,
    exhaustive=True,
)
fingerprint(
    "launch_bounds 2nd argument",
    "constexpr int K = %s;",
    "1",
    "2",
    "__global__ void __launch_bounds__(128, K) k(int* x) { *x = 1; }",
    exhaustive=True,
)
fingerprint(
    "launch_bounds 3rd argument",
    "constexpr int K = %s;",
    "2",
    "4",
    "__global__ void __launch_bounds__(128, 1, K) k(int* x) { *x = 1; }",
    arch="9.0+PTX",
)
fingerprint(
    "asm C operand",
    'constexpr char mode[] = "%s";',
    ".rn",
    ".rz",
    '__global__ void k(float* x) { asm("add%1.f32 %0, %0, %0;" : "+f"(*x) : "C"(mode)); }',
    exhaustive=True,
)
fingerprint(
    "asm C operand, braces",
    "constexpr char mode[] = {'.', 'r', '%s', 0};",
    "n",
    "z",
    '__global__ void k(float* x) { asm("add%1.f32 %0, %0, %0;" : "+f"(*x) : "C"(mode)); }',
)
fingerprint(
    "NaN sign",
    'constexpr float K = %s__builtin_nanf("");',
    "",
    "-",
    "__global__ void k(float* x) { *x = K; }",
)
fingerprint(
    "NaN payload",
    'constexpr float K = __builtin_nanf("%s");',
    "1",
    "2",
    "__global__ void k(float* x) { *x = K; }",
    exhaustive=True,
)
fingerprint(
    "nonnull on a declaration",
    "__device__ int f(int*) %s;",
    "__attribute__((nonnull))",
    "",
    "__device__ __noinline__ int f(int* p) { return p ? *p : 7; }\n"
    "__global__ void k(int* x, int* y) { *x = f(y); }",
)
fingerprint(
    "pack moved",
    "#pragma pack(push, 1)\n%s",
    "#pragma pack(pop)\nstruct P { int a, b; };",
    "struct P { int a, b; };\n#pragma pack(pop)",
    "__global__ void k(P* p) { p[0] = p[1]; }",
    exhaustive=True,
)
fingerprint(
    "shared alignment",
    "constexpr int K = %s;",
    "16",
    "32",
    "__global__ void k(int* x) { extern __shared__ __align__(K) char s[]; *x = s[1]; }",
    exhaustive=True,
)
fingerprint(
    "restrict in a typedef",
    "typedef float* %s P;",
    "",
    "__restrict__",
    "__global__ void k(P a, P b) { a[0] = b[0]; a[1] = b[0]; }",
    exhaustive=True,
)
fingerprint(
    "quiet to signaling NaN",
    "#include <limits>\nconstexpr float K = std::numeric_limits<float>::%s_NaN();",
    "quiet",
    "signaling",
    "__global__ void k(float* x) { *x = K; }",
    exhaustive=True,
)
HEAVY = (
    "__global__ void __launch_bounds__(128, 1, K) k(float* x) {\n#pragma unroll\n"
    "for (int i = 0; i < 120; i++) x[i] = sinf(x[i + 1]); }"
)
case(
    "launch_bounds 3rd argument, default threshold",
    {"a.cu": "#include <l.h>\n" + HEAVY, "@SITE@/l.h": "constexpr int K = 2;"},
    NV + "-I@SITE@",
    {"@SITE@/l.h": "constexpr int K = 4;"},
    settings={"varying_roots": [paths.SITE], "archs": ["9.0+PTX"]},
    exhaustive=True,
)


@pytest.mark.parametrize("each", CASES, ids=str)
def test_it_equals_the_plain_compiler(each, tmp_path, toolkit):
    compare(each, tmp_path, toolkit)
