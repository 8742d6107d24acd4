import os
import shutil
import subprocess
import time

import pytest
from plain_comparison import FEWER_HEADERS

from wheelkiln.launcher.store import Store

ANSWER = '#include "k.cuh"\nint answer() { return VALUE; }\n'
KERNEL = """
    #include <cassert>
    namespace { __global__ void k(int* x) { assert(x); *x = 1; } }
    template <class T> void launch(T*);
    template <> void launch(int* x) { k<<<1, 1>>>(x); }
"""


@pytest.mark.parametrize(
    ("file", "text", "flags"),
    [
        ("a.cu", KERNEL, ["-lineinfo", "-g"]),
        ("a.cpp", "auto f() { return __FILE__; }", ["-g"]),
    ],
)
def test_another_checkout_hits_and_would_have_given_the_same_bytes(launcher, file, text, flags):
    launcher.write({file: text})
    other = shutil.copytree(launcher.source, launcher.folder / "a longer name, with é")
    first = launcher.compile(file, *flags)
    second = launcher.compile(file, *flags, source=other)
    assert (first.hit, second.hit, second.steps) == (False, True, [])
    assert first.object == second.object == launcher.uncached(file, *flags, source=other).object
    assert os.fsencode(launcher.folder) not in first.object


@pytest.mark.parametrize("debug", ["-g", "-g0"])
def test_an_lto_object_from_another_checkout_hits_and_is_verified(launcher, debug):
    launcher.write({"a.cpp": "auto f() { return __FILE__; }"})
    other = shutil.copytree(launcher.source, launcher.folder / "a longer name")
    launcher.compile("a.cpp", "-flto=auto", "-O2", debug)
    second = launcher.compile("a.cpp", "-flto=auto", "-O2", debug, source=other, verify=True)
    assert second.hit and second.steps.count("link") == 2


def test_cuda_12_has_no_random_seed_flag_and_still_gives_the_same_bytes(launcher, toolkit_for):
    launcher.toolkit = toolkit_for("12.8")
    launcher.settings.compilers["nvcc"] = launcher.toolkit.nvcc
    launcher.write({"a.cu": KERNEL})
    first = launcher.compile("a.cu")
    assert first.counts("cicc") == (0, 1) and first.object == launcher.uncached("a.cu").object


def test_the_device_code_is_what_plain_nvcc_gives(launcher):
    launcher.write({"a.cu": "__global__ void k(float* x) { x[0] = sinf(x[1]); }"})
    ours = launcher.compile("a.cu", "--use_fast_math")
    through_launcher = ours.dump("--dump-elf")
    plain = [launcher.toolkit.nvcc, "-c", launcher.source / "a.cu", "--use_fast_math"]
    plain += ["-gencode=arch=compute_80,code=sm_80", FEWER_HEADERS, "-o", ours.job / "out.o"]
    subprocess.run(plain, check=True)
    identifier = str(launcher.source), "/wheelkiln/src"
    assert ours.dump("--dump-elf").replace(*identifier) == through_launcher


def test_pips_random_build_folders_hit(launcher):
    launcher.write({"setup.py": "", "csrc/a.cu": KERNEL})
    copies = [shutil.copytree(launcher.source, launcher.folder / f"pip-req-{n}") for n in "ab"]
    assert [launcher.compile("csrc/a.cu", source=c, roots={}).hit for c in copies] == [False, True]


def test_a_header_edit_that_keeps_size_and_time_is_rebuilt(launcher):
    launcher.write({"a.cu": ANSWER, "k.cuh": "#define VALUE 1"})
    launcher.compile("a.cu")
    before = (launcher.source / "k.cuh").stat()
    launcher.write({"k.cuh": "#define VALUE 2"})
    os.utime(launcher.source / "k.cuh", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert launcher.compile("a.cu").call() == 2


def test_a_host_only_constant_changes_and_the_inner_steps_are_counted(launcher):
    text = "#ifndef __CUDA_ARCH__\nint answer() { return %d; }\n#endif\n__global__ void k() {}\n"
    launcher.write({"a.cu": text % 1})
    launcher.compile("a.cu")
    launcher.write({"a.cu": text % 2})
    again = launcher.compile("a.cu")
    assert again.call() == 2
    assert [again.counts(step) for step in ("nvcc", "cicc", "ptxas")] == [(0, 1), (1, 0), (1, 0)]


@pytest.mark.parametrize("shadow", ["k.cuh", "first/k.cuh", "absent/k.cuh"])
def test_a_new_header_shadows_an_old_one(launcher, shadow):
    launcher.write({"a.cpp": ANSWER, "first/other.h": "", "last/k.cuh": "#define VALUE 1"})
    flags = ["-Ifirst", "-Iabsent", "-Ilast"]
    launcher.compile("a.cpp", *flags)
    assert launcher.compile("a.cpp", *flags).steps == []
    launcher.write({shadow: "#define VALUE 2"})
    assert launcher.compile("a.cpp", *flags).call() == 2


@pytest.mark.parametrize(
    "probe",
    [
        "#if __has_include(<sub/new.h>)",
        '#define NAME "sub/new.h"\n#if __has_include(NAME)',
        "#define TEXT(x) #x\n#if __has_include(TEXT(sub/new.h))",
        "#define THERE __has_include\n#if THERE(<sub/new.h>)",
        "#if /* a comment\n of two lines */ __has_include(<sub/new.h>)",
    ],
)
def test_has_include_flips(launcher, probe):
    text = "\nint answer() { return 2; }\n#else\nint answer() { return 1; }\n#endif\n"
    launcher.write({"a.cpp": probe + text})
    assert launcher.compile("a.cpp", "-I.").call() == 1
    launcher.write({"sub/new.h": ""})
    assert launcher.compile("a.cpp", "-I.").call() == 2
    (launcher.source / "sub/new.h").unlink()
    assert launcher.compile("a.cpp", "-I.").call() == 1


def test_a_header_of_one_architecture_changes(launcher):
    text = '#if __CUDA_ARCH__ == 800\n#include "k.cuh"\n#else\n#define V 0\n#endif\n'
    launcher.write(
        {"a.cu": text + "__global__ void k(int* x) { *x = V; }", "k.cuh": "#define V 11"}
    )
    launcher.settings.archs = ["8.0+PTX", "9.0"]
    launcher.compile("a.cu")
    launcher.write({"k.cuh": "#define V 7654"})
    again = launcher.compile("a.cu")
    assert "7654" in again.dump("--dump-ptx") and again.counts("cicc") == (1, 1)


def test_a_file_that_is_edited_during_its_compile(launcher):
    launcher.write({"a.cpp": ANSWER, "k.cuh": "#define VALUE 1"})
    edit = f"echo '#define VALUE 2' > {launcher.source}/k.cuh"
    editing = launcher.wrapped_gxx(f"mkdir {launcher.folder}/once 2>/dev/null && {edit}")
    launcher.compile("a.cpp", compilers=editing)
    launcher.write({"k.cuh": "#define VALUE 1"})
    assert launcher.compile("a.cpp", compilers=editing).call() == 1


def test_a_file_that_is_edited_just_after_it_was_preprocessed(launcher):
    launcher.write({"a.cpp": ANSWER, "k.cuh": "#define VALUE 1"})
    wrapper = launcher.folder / "editing-g++"
    edit = f"echo '#define VALUE 2' > {launcher.source}/k.cuh"
    real = launcher.settings.compilers["c++"]
    wrapper.write_text(f'#!/bin/sh\n{real} "$@" || exit\ncase " $* " in *" -E "*) {edit};; esac\n')
    wrapper.chmod(0o755)
    launcher.settings.compilers["c++"] = str(wrapper)
    assert [launcher.compile("a.cpp").call() for _ in range(2)] == [2, 2]
    # The first compile had the text of VALUE 1 in its key, so it must have stored nothing.
    launcher.write({"k.cuh": "#define VALUE 1"})
    assert not launcher.compile("a.cpp").hit


def test_a_path_in_a_macro_is_code(launcher):
    launcher.write({"a.cpp": "auto f() { return DATA; }"})
    other = shutil.copytree(launcher.source, launcher.folder / "other")
    for source in (launcher.source, other):
        assert (
            bytes(source) in launcher.compile("a.cpp", f'-DDATA="{source}"', source=source).object
        )


def test_one_file_built_twice_with_other_macros_keeps_its_private_symbols_apart(launcher):
    launcher.write({"a.cu": "namespace { __global__ void k() {} } void NAME() { k<<<1, 1>>>(); }"})
    objects = [launcher.compile("a.cu", f"-DNAME={name}").job / "out.o" for name in "fg"]
    assert subprocess.run(["ld", "-r", *objects, "-o", launcher.folder / "both.o"]).returncode == 0


def test_another_compiler_or_flag_misses(launcher):
    launcher.write({"a.cpp": "int answer() { return 1; }"})
    launcher.compile("a.cpp")
    assert not launcher.compile("a.cpp", "-O2").hit
    assert not launcher.compile("a.cpp", compilers=launcher.wrapped_gxx(":")).hit
    assert launcher.compile("a.cpp").hit


def test_torchs_dependency_flags_hit_and_write_the_depfile(launcher):
    launcher.write({"a.cu": ANSWER, "k.cuh": "#define VALUE 1"})
    launcher.compile("a.cu", "-MD", "-MF", "first.d")
    spellings = ["-MD -MF", "--generate-dependencies-with-compile --dependency-output"]
    for number, flags in enumerate(spellings):
        again = launcher.compile("a.cu", *flags.split(), f"{number}.d")
        target, _, files = (launcher.source / f"{number}.d").read_text().partition(":")
        assert again.hit and target == str(again.job / "out.o")
        assert str(launcher.source / "k.cuh") in files.split()


def test_warnings_come_back_with_a_hit_and_errors_name_the_real_file(launcher):
    launcher.write({"a.cpp": "int f() { int unused; return 0; }", "b.cu": "int g() { return x; }"})
    launcher.compile("a.cpp", "-Wall")
    assert f"{launcher.source}/a.cpp:1:15: warning" in launcher.compile("a.cpp", "-Wall").output
    assert f"{launcher.source}/b.cu(1): error" in launcher.compile("b.cu", succeeds=False).output


def test_the_cache_is_pruned_during_a_build(launcher):
    launcher.write({"a.cu": KERNEL})
    compiling = launcher.start("a.cu")
    while compiling.process.poll() is None:
        Store(launcher.settings.store).prune(0)
        shutil.rmtree(launcher.settings.store, ignore_errors=True)
        time.sleep(0.002)
    assert "sm_80" in compiling.wait().dump("--list-elf")


def test_two_cells_never_compile_the_same_thing_at_once(launcher):
    launcher.write({"a.cu": KERNEL})
    compiles = [c.wait() for c in [launcher.start("a.cu") for _ in range(4)]]
    assert sorted(c.hit for c in compiles) == [False, True, True, True]
    assert sum(c.steps.count("cicc") for c in compiles) == 1


def test_verifying_finds_an_entry_with_wrong_bytes(launcher):
    launcher.write({"a.cpp": "int answer() { return 7; }"})
    launcher.compile("a.cpp")
    verified = launcher.compile("a.cpp", verify=True)
    assert verified.hit and "c++" in verified.steps
    store = Store(launcher.settings.store)
    for key in (entry.name for entry in launcher.folder.glob("store/*/*")):
        if "object" in store.get(key):
            store.put(key, {**store.get(key), "object": b"wrong"})
    assert "verification failed" in launcher.compile("a.cpp", verify=True, succeeds=False).output
    assert launcher.compile("a.cpp").call() == 7


@pytest.mark.parametrize(
    ("fresh", "message"),
    [
        ([2, 3, 1], None),
        ([2, 3, 2, 2, 2], "from one time to the next"),
        ([2, 2, 2, 2, 2], "other bytes than the cache"),
    ],
)
def test_verifying_allows_for_nvccs_own_variation(launcher, fresh, message):
    launcher.write({"a.cu": "__global__ void k(int* x) { *x = 1234; }"})
    options = {"compilers": launcher.varying_cicc(1, *fresh), "fingerprints": False}
    launcher.compile("a.cu", **options)
    verified = launcher.compile("a.cu", verify=True, succeeds=not message, **options)
    assert verified.steps.count("cicc") == len(fresh)
    assert message in verified.output if message else verified.hit


def test_pruning_keeps_what_was_used_last(tmp_path):
    store, keys = Store(str(tmp_path)), [letter * 64 for letter in "abc"]
    for age, key in enumerate(keys):
        store.put(key, {"data": os.urandom(1000)})
        os.utime(tmp_path / key[:2] / key, (age, age))
    store.get(keys[0])
    store.prune(2500)
    assert [key for key in keys if store.get(key)] == [keys[0], keys[2]]


def test_only_recently_used_entries_are_copied_to_another_store(tmp_path):
    store, old, new = Store(str(tmp_path / "a")), "a" * 64, "b" * 64
    for key in (old, new):
        store.put(key, {"object": key.encode()})
    os.utime(next(path for path in store.entry_paths() if path.endswith(old)), (1, 1))
    store.copy_entries_to(str(tmp_path / "b"), used_since=2)
    copy = Store(str(tmp_path / "b"))
    assert copy.get(new) == {"object": new.encode()} and copy.get(old) is None


@pytest.mark.parametrize(
    ("file", "flags"),
    [("a.cpp", ["-g3"]), ("a.cpp", ["-g3", "-MMD", "-MP", "-MF", "own.d"]), ("a.cu", ["-G"])],
)
def test_a_compile_that_bypasses_the_cache_reports_its_headers(launcher, file, flags):
    launcher.write({file: '#include "my value.h"\nint a = VALUE;', "my value.h": "#define VALUE 1"})
    compiled = launcher.compile(file, *flags)
    assert compiled.tally.not_cached == {file: f"the cache doesn't know the option {flags[0]}"}
    assert {
        str(launcher.source / name) for name in (file, "my value.h")
    } <= compiled.tally.files_read


def test_unchanged_device_code_is_not_compressed_again(launcher):
    def compile_with(device_value, host_value):
        kernel = f"__global__ void k(int* x) {{ *x = {device_value}; }}"
        launcher.write({"a.cu": f"{kernel}\nint answer() {{ return {host_value}; }}"})
        return launcher.compile("a.cu", compress_device_code=True)

    first, host_edit, device_edit = compile_with(1, 1), compile_with(1, 2), compile_with(2, 2)
    assert "fatbinary" in first.steps and "fatbinary" not in host_edit.steps
    assert "fatbinary" in device_edit.steps and device_edit.object != host_edit.object
    shutil.rmtree(launcher.settings.store)
    assert compile_with(1, 2).object == host_edit.object


def test_lto_code_beside_a_cubin_survives_an_edit_to_host_code(launcher):
    flags = ["-rdc=true", *(f"-gencode=arch=compute_80,code={kind}_80" for kind in ("lto", "sm"))]
    for value in (1, 2):
        host = f"#ifndef __CUDA_ARCH__\nint answer() {{ return {value}; }}\n#endif"
        launcher.write({"a.cu": f"__global__ void k() {{}}\n{host}"})
        assert "nvvm" in launcher.compile("a.cu", *flags).dump("--dump-ptx")


def test_device_code_is_compressed_for_size_unless_the_command_chooses(launcher):
    unrolled = "#pragma unroll\nfor (int i = 0; i < 300; i++) x[i * 300] = x[i] * x[i + 1] + i;"
    launcher.write({"a.cu": f"__global__ void k(float* x) {{\n{unrolled}\n}}"})
    default, small = launcher.compile("a.cu"), launcher.compile("a.cu", compress_device_code=True)
    assert len(small.object) < len(default.object) and "cicc" not in small.steps
    assert "sm_80" in small.dump("--list-elf")
    chosen = launcher.compile("a.cu", "--compress-mode=default", compress_device_code=True)
    assert len(chosen.object) == len(default.object)
