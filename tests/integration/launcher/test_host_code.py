"""A CUDA file's host code is compiled again only if it has changed."""

import pytest

KERNELS = """
    #include <cassert>
    template <class T> __global__ void fill(T* x) {
      %s
    }
    __global__ void plain(int* x) {
      %s
    }
    void launch(float* x) { fill<<<1, 1>>>(x); assert(x); }
    int answer() { return __builtin_LINE(); }
"""
BEFORE = KERNELS % ("x[0] = 1;\n x[1] = 2;", "x[0] = 3;\n\n x[1] = 4;")
AFTER = KERNELS % ("if (x[0]) { x[1] = 7654; }\n", "int y = 5;\n x[y] = y;\n x[0] = 6;")


@pytest.mark.parametrize("flags", [["-O2"], ["-g", "-rdc=true"]], ids=" ".join)
def test_an_edit_inside_a_kernel_compiles_no_host_code(launcher, flags):
    launcher.write({"a.cu": BEFORE})
    first = launcher.compile("a.cu", *flags)
    launcher.write({"a.cu": AFTER})
    second = launcher.compile("a.cu", *flags)
    assert "c++" in first.steps and "c++" not in second.steps
    assert second.tally.host_code_reused == 1
    assert first.object != second.object == launcher.uncached("a.cu", *flags).object


def test_host_code_that_has_moved_is_compiled_again(launcher):
    launcher.write({"a.cu": BEFORE})
    line = launcher.compile("a.cu").call()
    launcher.write({"a.cu": BEFORE.replace("x[0] = 3;", "x[0] = 3;\n")})
    assert launcher.compile("a.cu").call() == line + 1


def test_blank_lines_in_a_raw_string_count(launcher):
    text = 'int answer() { return sizeof(R"(\n%s\n)"); }'
    launcher.write({"a.cu": (text % " ").encode()})
    assert launcher.compile("a.cu").call() == 4
    launcher.write({"a.cu": (text % "  ").encode()})
    assert launcher.compile("a.cu").call() == 5


def test_a_kernel_that_newly_uses_a_variable_has_it_registered(launcher):
    text = "template <int N> __device__ int table;\n__global__ void k() { table<%d> = 1; }"
    launcher.write({"a.cu": text % 1})
    launcher.compile("a.cu")
    launcher.write({"a.cu": text % 2})
    assert launcher.compile("a.cu").object == launcher.uncached("a.cu").object


def test_one_more_architecture_compiles_only_its_device_code(launcher):
    launcher.write({"a.cu": BEFORE})
    launcher.compile("a.cu")
    more = launcher.compile("a.cu", archs=["8.0", "9.0"])
    assert more.steps.count("cicc") == 1 and not {"c++", "cudafe++"} & set(more.steps)
    assert more.object == launcher.uncached("a.cu", archs=["8.0", "9.0"]).object
    assert "sm_90" in more.dump("--list-elf")


def test_host_code_that_reads_the_list_of_architectures_follows_it(launcher):
    text = "int answer() { int archs[] = {__CUDA_ARCH_LIST__}; return sizeof archs / 4; }"
    launcher.write({"a.cu": text})
    assert launcher.compile("a.cu").call() == 1
    assert launcher.compile("a.cu", archs=["8.0", "9.0"]).call() == 2


def test_other_flags_for_the_host_compile_it_again(launcher):
    launcher.write({"a.cu": BEFORE})
    launcher.compile("a.cu", "-O0")
    assert "c++" in launcher.compile("a.cu", "-O2").steps


def test_a_cubin_is_shared_between_host_compilers_and_ptx_is_not(launcher):
    launcher.write({"a.cu": BEFORE})
    launcher.compile("a.cu")
    other = launcher.compile("a.cu", compilers=launcher.wrapped_gxx("true"))
    assert (other.counts("cicc"), other.counts("ptxas")) == ((0, 1), (1, 0))
    assert not other.tally.host_code_reused
