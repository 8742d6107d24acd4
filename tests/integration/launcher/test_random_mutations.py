"""Edits a declaration that a kernel reaches, at random. The object must be an empty cache's."""

import random

import pytest
from support import write_files

from wheelkiln.launcher import paths

# The ways in which a kernel may reach the constant: its declaration, and the expression.
ROUTES = [
    ("constexpr auto N = VALUE;", "lib::N"),
    ("constexpr auto A_N = VALUE;\nconstexpr auto N = A_N;", "lib::N"),
    ("struct N {\n  static constexpr auto value = VALUE;\n};", "lib::N::value"),
    ("__host__ __device__ constexpr auto N() { return VALUE; }", "lib::N()"),
    (
        "template <class T> struct A_N { static constexpr auto v = VALUE; };\nusing N = A_N<int>;",
        "lib::N::v",
    ),
    ("struct A_N { static constexpr auto v = VALUE; };\nstruct N : A_N {};", "lib::N::v"),
]
NANS = ['__builtin_nanf("")', '-__builtin_nanf("")', '__builtin_nanf("3")', '__builtin_nansf("")']
# The places where a kernel may use one: its attribute, its statement, and the values to try.
SHOWN_USES = [
    ("", "x[0] *= USE;", ["2.f", "3.f", "0.f", "-0.f", "1e-40f", "__builtin_inff()"]),
    ("", "x[0] = double(USE) * x[1];", ["0.1", "0.1f", "0.10000000000000002"]),
    ("", "\n#pragma unroll (USE)\nfor (int i = 0; i < n; i++) x[i] += x[i + 1];", ["1", "2", "8"]),
    ("", "__shared__ alignas(USE) float s[8]; s[n] = x[0]; x[1] = s[1];", ["8", "16", "64"]),
    ("", 'asm("add.s32 %0, %0, %1;" : "+r"(n) : "n"(USE)); x[n] = 1;', ["1", "2", "3"]),
    ("", "__builtin_assume(n < USE); x[0] = n < 5;", ["4", "9"]),
    ("", "x[0] = ((float*)__builtin_assume_aligned(x, USE))[n];", ["4", "16"]),
    ("__launch_bounds__(USE)", "", ["64", "128"]),
    ("__launch_bounds__(128, USE)", "", ["1", "2"]),
]
# The lowered C doesn't show these values, so the file must get no fingerprint.
HIDDEN_USES = [
    ("", "x[0] = USE;", NANS),
    ("__launch_bounds__(128, 1, USE)", "", ["2", "4"]),
    ("__maxnreg__(USE)", "", ["32", "64"]),
    ("__cluster_dims__(USE, 1, 1)", "", ["2", "4"]),
]
USES = SHOWN_USES + HIDDEN_USES
# One use of each kind always runs.
SEEDS = [
    pytest.param(n, marks=[] if n in (0, len(SHOWN_USES)) else [pytest.mark.exhaustive])
    for n in range(2 * len(USES))
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_mutation(launcher, seed):
    rng = random.Random(seed)
    launcher.settings.varying_roots = [paths.SITE]
    launcher.settings.fingerprint_seconds = -1
    launcher.settings.archs = ["9.0+PTX"]
    declaration, expression = rng.choice(ROUTES)
    use = USES[seed % len(USES)]
    attribute, statement, values = use
    if rng.random() < 0.5:
        own, expression = f"constexpr auto kOwn = {expression};", "kOwn"
    else:
        own = ""
    kernel = f"__global__ void {attribute} k(float* x, int n) {{\n{statement}\n}}"
    launcher.write({"a.cu": f"#include <lib.h>\n{own}\n{kernel.replace('USE', expression)}"})

    def compile_with(value):
        library = f"namespace lib {{\n{declaration.replace('VALUE', value)}\n}}\n"
        write_files(launcher.site, {"lib.h": library})
        return launcher.compile("a.cu")

    first, second = map(compile_with, rng.sample(values, 2))
    assert "fingerprint" in first.steps
    # The second compile takes a fingerprint only if the first has stored one to compare it with.
    assert ("fingerprint" in second.steps) == (use in SHOWN_USES)
    assert second.object == launcher.uncached("a.cu").object
