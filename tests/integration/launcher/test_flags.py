import re

import pytest

from wheelkiln.steps.known_causes import advice_for

KERNEL = "__global__ void k(int* x) { *x = 1; }"


def targets(compiled):
    return re.findall(r"sm_(\w+\.(?:cubin|ptx))", compiled.dump("--list-elf", "--list-ptx"))


def test_archs_hold_whatever_the_build_asks_for(launcher):
    launcher.write({"a.cu": KERNEL, "options": "-arch=sm_75"})
    for own in [
        "-gencode arch=compute_75,code=sm_75 --generate-code=arch=compute_87,code=[sm_87] -t 4",
        "-arch=native",
        "--options-file options",
        "-arch sm_75 -G",
    ]:
        compiled = launcher.compile("a.cu", *own.split(), archs=["8.0", "9.0+PTX"])
        assert sorted(targets(compiled)) == ["80.cubin", "90.cubin", "90.ptx"], own


def test_a_file_for_a_special_architecture_keeps_it(launcher):
    launcher.write({"a.cu": KERNEL})
    assert targets(launcher.compile("a.cu", "-gencode=arch=compute_90a,code=sm_90a")) == [
        "90a.cubin"
    ]


def test_a_file_gets_an_older_gpu_only_if_it_names_the_one_that_its_build_was_told_of(
    launcher, tmp_path, monkeypatch
):
    launcher.write({"a.cu": "#if __CUDA_ARCH__ == 800\n#error too old\n#endif"})
    launcher.compile("a.cu", "-arch=sm_90")

    (tmp_path / "record").write_text("90\n")
    monkeypatch.setenv("WHEELKILN_GPU_RECORD", str(tmp_path / "record"))
    for own, count in [("-arch=sm_90", 1), ("-arch=sm_75", 0)]:
        advice = advice_for(launcher.compile("a.cu", own, succeeds=False).output, building=True)
        assert ["compiled for 8.0" in line for line in advice] == [True] * count


def test_flags_are_added_and_replaced(launcher):
    launcher.write({"a.cu": "consteval int f() { return ONE + TWO; } int answer() { return f(); }"})
    replaced = {"-std=c++17": "-std=c++20 -DONE=1", "--no-such-flag": ""}
    changes = {"replaced_flags": replaced, "extra_flags": {"nvcc": ["-DTWO=2"]}}
    assert launcher.compile("a.cu", "-std=c++17", "--no-such-flag", **changes).call() == 3


def test_adding_an_architecture_compiles_only_that_one(launcher):
    launcher.write({"a.cu": KERNEL})
    launcher.compile("a.cu", archs=["9.0"])
    more = launcher.compile("a.cu", archs=["8.0", "9.0"])
    assert (more.counts("cicc"), more.counts("ptxas")) == ((1, 1), (1, 1))
    assert more.object == launcher.uncached("a.cu", archs=["8.0", "9.0"]).object


def test_code_that_reads_the_architecture_list_is_compiled_again(launcher):
    launcher.write({"a.cu": "__device__ int list[] = {__CUDA_ARCH_LIST__};"})
    launcher.compile("a.cu")
    assert launcher.compile("a.cu", archs=["8.0", "9.0"]).counts("cicc") == (0, 2)


def test_relocatable_device_code_is_cached(launcher):
    launcher.write({"a.cu": "__device__ int f() { return 1; }"})
    assert [launcher.compile("a.cu", "-rdc=true").hit for _ in range(2)] == [False, True]


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
def test_a_standard_is_raised_only_for_a_file_whose_headers_demand_it(launcher, file):
    demand = "#if __cplusplus < 202002L\n#error C++20 or later is required\n#endif\n"
    launcher.write({file: demand, f"old{file}": "int concept;"})
    assert "C++20 is used" in launcher.compile(file, "-std=c++17").tally.warnings[0]
    assert launcher.compile(f"old{file}", "-std=c++17").tally.warnings == []


@pytest.mark.parametrize(("own", "is_kept"), [([], False), (["-g"], True)])
def test_debug_information_that_only_python_asks_for_is_left_out(launcher, own, is_kept):
    launcher.write({"a.cpp": "int answer() { return 1; }"})
    pythons = ["-DNDEBUG", "-g", "-O3"]
    compiled = launcher.compile("a.cpp", *pythons, *own, python_flags=pythons)
    assert (b".debug_info" in compiled.object) == is_kept


def test_the_quoted_paths_in_cmakes_options_files_are_cached(launcher):
    options = f'-I"{launcher.source}/a b" -isystem "{launcher.source}/c"'
    launcher.write({"a.cu": "#include <k.h>", "a b/k.h": KERNEL, "includes.rsp": options})
    assert launcher.compile("a.cu", "--options-file", "includes.rsp").counts("cicc") == (0, 1)
