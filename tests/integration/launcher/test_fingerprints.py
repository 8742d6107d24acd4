"""Mutation tests: device code is reused after an edit to host code, and after no other."""

import shutil

import pytest
from support import write_files

from wheelkiln.launcher import paths

LIBRARY = """
    #pragma once
    struct OldError { OldError(const char*) {} };
    struct NewError { NewError(const char*) {} };
    #define LIBRARY_SCALE 3.f
    #define LIBRARY_CHECK(x) if (!(x)) throw OldError("old wording")
    namespace library {
    struct Params { int count; float gain; };
    struct alignas(4) Pair { float a, b; };
    enum class Mode { first, second };
    constexpr int kStep = 2;
    constexpr int kUnroll = 2;
    using Index = int;
    __constant__ float table[2] = {1.f, 2.f};
    __device__ inline float shape(float x) { return x * x + 1; }
    __device__ inline float helper(float x) { return sqrtf(x) + x; }
    __device__ inline int lane() { int r; asm("mov.u32 %0, %%laneid;" : "=r"(r)); return r; }
    __device__ inline void add(float* out, const float* in, int n) {
    #pragma unroll kUnroll
      for (int i = 0; i < n; i++) out[i] += in[i] * in[0];
    }
    template <class T> struct Traits { static constexpr int width = 1; };
    inline int host_only() { return 1; }
    }
"""
KERNELS = """
    #include <library.h>
    #define OWN_BIAS 5.f
    struct Own { float u; int v; };
    __device__ inline float own(float x) { return x - 7; }
    __global__ void __launch_bounds__(128)
    kernel(float* out, const float* in, library::Params p, library::Pair* pairs, Own o) {
      library::Index i = threadIdx.x * library::kStep + library::lane();
      library::add(out, in, p.count);
    #pragma unroll 4
      for (int j = 0; j < o.v; j++) out[j] += in[j + 1];
      pairs[i] = pairs[i + library::Traits<float>::width];
      out[i] = own(library::shape(in[i])) * p.gain * LIBRARY_SCALE + OWN_BIAS + o.u / in[2]
          + library::helper(in[1]) + library::table[i & 1] + int(library::Mode::second);
    }
    int answer() {
      [] { LIBRARY_CHECK(library::host_only()); }();
      return library::host_only();
    }
"""
HOST_EDITS = [
    ("return 1; }\n    }", "return 2; }\n    struct Added { long x; };\n    }"),
    ('throw OldError("old wording")', 'throw NewError("new wording")'),
]
LIBRARY_MUTATIONS = {
    "layout": ("int count; float gain;", "float gain; int count;"),
    "alignment": ("alignas(4)", "alignas(8)"),
    "packing": ("struct Params {", "#pragma pack(1)\nstruct Params { char c;"),
    "inline function": ("x * x + 1", "x * x + 2"),
    "constant": ("kStep = 2", "kStep = 4"),
    "constant memory": ("{1.f, 2.f}", "{1.f, 4.f}"),
    "enumerator": ("first, second", "second, first"),
    "typedef": ("Index = int", "Index = short"),
    "macro": ("SCALE 3.f", "SCALE 6.f"),
    "pragma": ("unroll kUnroll", "unroll 8"),
    "qualifier": (
        "float* out, const float* in",
        "float* __restrict__ out, const float* __restrict__ in",
    ),
    "attribute": ("__device__ inline float helper", "__noinline__\n__device__ inline float helper"),
    "assembly": ("%%laneid", "%%warpid"),
    "specialisation": (
        "inline int host",
        "template <> struct Traits<float> { static constexpr int width = 2; };\ninline int host",
    ),
    "assumption": ("{ return sqrtf(x)", "{ __builtin_assume(threadIdx.x == 0); return sqrtf(x)"),
    "redeclaration": (
        "inline int host",
        "__noinline__ __device__ inline float shape(float);\ninline int host",
    ),
    "unroll factor": ("kUnroll = 2", "kUnroll = 8"),
    "unused kernel": ("inline int host", "__global__ void extra() {}\ninline int host"),
    "unused variable": ("inline int host", "__device__ int extra = 1;\ninline int host"),
}
# The key has the bytes of the project's files, so every kind of edit there takes the same path.
PROJECT_MUTATIONS = {"macro": ("BIAS 5.f", "BIAS 6.f"), "launch bounds": ("(128)", "(256)")}


def edited(text, *edits):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def use_library(launcher, *edits):
    write_files(launcher.site, {"library.h": edited(LIBRARY, *edits)})


@pytest.fixture
def primed(launcher):
    launcher.settings.varying_roots = [paths.SITE]
    launcher.settings.fingerprint_seconds = -1
    launcher.settings.archs = ["8.0+PTX"]
    launcher.write({"a.cu": KERNELS})
    use_library(launcher)
    return launcher


@pytest.fixture
def unmutated(primed, tmp_path_factory):
    """Returns the unmutated compile. Its store is copied from test to test, so it compiles once."""

    def compile_once(*flags):
        kept = tmp_path_factory.getbasetemp() / "".join(["unmutated", *flags])
        if kept.exists():
            shutil.copytree(kept, primed.settings.store, dirs_exist_ok=True)
        compiled = primed.compile("a.cu", *flags)
        if not kept.exists():
            shutil.copytree(primed.settings.store, kept)
        return compiled

    return compile_once


@pytest.fixture
def first(unmutated):
    return unmutated()


def assert_recompiled(launcher, first, *flags, **changes):
    cached = launcher.compile("a.cu", *flags, **changes)
    assert [cached.counts(step) for step in ("nvcc", "cicc", "ptxas")] == [(0, 1)] * 3
    assert cached.dump("--dump-ptx") != first.dump("--dump-ptx"), "this mutation tests nothing"
    return cached


@pytest.mark.parametrize("flags", [[], ["-lineinfo"]])
def test_new_host_code_in_the_library_reuses_the_device_code(primed, unmutated, flags):
    unmutated(*flags)
    use_library(primed, *HOST_EDITS)
    reused = primed.compile("a.cu", *flags)
    assert (reused.counts("cicc"), reused.counts("ptxas")) == ((1, 0), (1, 0))
    assert "cicc" not in reused.steps and reused.tally.fingerprinted_files == 1
    assert reused.call() == 2

    # Turning fingerprints off holds even for what is cached already.
    off = primed.compile("a.cu", *flags, fingerprints=False)
    assert (off.counts("cicc"), off.tally.fingerprinted_files) == ((0, 1), 0)
    assert reused.object == off.object


def test_cuda_12_reuses_it_too(primed, toolkit_for):
    primed.toolkit = toolkit_for("12.8")
    primed.settings.compilers["nvcc"] = primed.toolkit.nvcc
    primed.compile("a.cu")
    use_library(primed, *HOST_EDITS)
    assert primed.compile("a.cu", verify=True).counts("cicc") == (1, 0)


@pytest.mark.parametrize("name", LIBRARY_MUTATIONS)
def test_a_mutation_in_the_library(primed, first, name):
    use_library(primed, LIBRARY_MUTATIONS[name])
    assert "fingerprint" in assert_recompiled(primed, first).steps


@pytest.mark.parametrize(
    "library",
    [
        "__global__ void __maxnreg__(%d) k(float*);",
        "__global__ void __cluster_dims__(%d / 16, 1, 1) k(float*);",
        "constexpr int kLimit = %d;\n__global__ void __maxnreg__(kLimit) k(float*);",
    ],
)
def test_attributes_that_the_lowered_program_does_not_show(primed, library):
    primed.settings.archs = ["9.0+PTX"]
    primed.write({"a.cu": "#include <library.h>\n__global__ void k(float* x) { *x = 1; }"})
    write_files(primed.site, {"library.h": library % 32})
    first = primed.compile("a.cu")
    write_files(primed.site, {"library.h": library % 64})
    assert_recompiled(primed, first)


@pytest.mark.parametrize("name", PROJECT_MUTATIONS)
def test_a_mutation_in_the_project(primed, first, name):
    primed.write({"a.cu": edited(KERNELS, PROJECT_MUTATIONS[name])})
    assert_recompiled(primed, first)


@pytest.mark.parametrize(
    "edit",
    [("namespace library {", "namespace library {\n"), ("for (int i", "    for (int i")],
)
def test_under_lineinfo_a_moved_line_or_column_is_a_mutation(primed, unmutated, edit):
    first = unmutated("-lineinfo")
    use_library(primed, edit)
    assert_recompiled(primed, first, "-lineinfo")


@pytest.mark.parametrize("flag", ["--use_fast_math", "--fmad=false"])
def test_another_flag(primed, first, flag):
    assert_recompiled(primed, first, flag)


def test_another_ptxas_flag_reuses_only_the_ptx(primed, first):
    again = primed.compile("a.cu", "-Xptxas", "-O1")
    assert (again.counts("cicc"), again.counts("ptxas")) == ((1, 0), (0, 1))


def test_another_compiler(primed, first, toolkit_for):
    compilers = {**primed.settings.compilers, "nvcc": toolkit_for("12.8").nvcc}
    assert_recompiled(primed, first, compilers=compilers)


@pytest.mark.parametrize("changes", [{"varying_roots": []}, {"fingerprint_seconds": 600}])
def test_a_lone_cell_or_a_small_file_is_not_fingerprinted(primed, changes):
    steps = primed.compile("a.cu", **changes).steps
    use_library(primed, *HOST_EDITS)
    steps += primed.compile("a.cu", **changes).steps
    assert steps.count("cicc") == 2 and not {"fingerprint", "cicc front end"} & set(steps)


def test_relocatable_code_is_not_fingerprinted(primed):
    assert "fingerprint" not in primed.compile("a.cu", "-rdc=true").steps


def test_cells_that_start_together_optimise_once(primed):
    write_files(primed.folder / "other", {"library.h": edited(LIBRARY, *HOST_EDITS)})
    started = [primed.start("a.cu", site=site) for site in (primed.site, primed.folder / "other")]
    assert sorted(compiled.wait().counts("cicc") for compiled in started) == [(0, 1), (1, 0)]
