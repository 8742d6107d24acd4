"""Light headers, on a small library that is laid out as torch's headers are."""

import os

import pytest
from support import write_files


def header(code, *includes):
    return "\n".join(["#pragma once", *(f"#include <{name}>" for name in includes), code, ""])


def marker(name):
    """Code that leaves `name` in any object whose compile read it."""
    return f'__attribute__((used)) static const char {name}_[] = "{name}";'


TENSOR = "ATen/core/Tensor.h"
OPERATORS = {
    "add": "namespace at { inline int add(Tensor a, long b) { return a.value + b; } }",
    "add_exact": "namespace at { inline int add(Tensor a, int) { return 40; } }",
    "mul": f"namespace at {{ inline int mul(Tensor a) {{ return a.value * 3; }} {marker('MUL')} }}",
    "equal": "namespace at { inline int operator==(Tensor, int) { return 41; } }",
    "rank": "namespace at { template <> struct Rank<Tensor> { enum { value = 42 }; }; }",
    "twice": "namespace at { inline int Tensor::twice() const { return 2 * value; } }",
}
LIBRARY = {
    TENSOR: header("""
        namespace at {
        struct Tensor { int value; inline int twice() const; };
        inline int operator==(Tensor, long) { return 1; }
        template <class T> struct Rank { enum { value = 1 }; };
        }"""),
    **{f"ATen/ops/{name}.h": header(code, TENSOR) for name, code in OPERATORS.items()},
    "ATen/Functions.h": header("", *(f"ATen/ops/{name}.h" for name in OPERATORS)),
    "torch/nn.h": header(f"#define LAYERS 43\nnamespace nn {{ struct Net {{}}; {marker('NN')} }}"),
    # This header counts on the umbrella to have included another before it.
    "torch/careless.h": header("namespace torch { inline int net() { return sizeof(nn::Net); } }"),
    # This one gives another result, and no error, without that other header.
    "torch/probe.h": header("""
        namespace nn { struct Net; }
        namespace torch {
        template <class T> int size_of(decltype(sizeof(T))) { return 44; }
        template <class T> int size_of(...) { return 0; }
        inline int probe() { return size_of<nn::Net>(0); }
        }"""),
    "torch/all.h": header(
        "", "ATen/Functions.h", "torch/nn.h", "torch/careless.h", "torch/probe.h"
    ),
    "torch/python.h": header("", "Python.h"),
    "torch/extension.h": header("", "torch/all.h", "torch/python.h"),
}


@pytest.fixture
def build(launcher):
    """Compiles a function's body, or `code`, behind the umbrella."""
    write_files(launcher.site, LIBRARY)

    def build(body, *, code="", file="a.cpp", python=11, light_headers=True, **options):
        folder = launcher.folder / f"python3.{python}"
        version = f"#define PY_MINOR_VERSION {python}\ninline int Py_Minor() {{ return {python}; }}"
        if not folder.exists():
            write_files(folder, {"Python.h": header(version)})
        text = f"#include <torch/extension.h>\n{code}\nint answer() {{\n{body}\n}}\n"
        launcher.write({file: text})
        roots = {str(folder): "/wheelkiln/python"}
        own_flags = [] if file.endswith(".cu") else ["-g", f"-fdebug-prefix-map=/py{python}=/src"]
        options |= {"light_headers": light_headers, "more_roots": roots, "python_flags": own_flags}
        return launcher.compile(file, *own_flags, f"-I{folder}", **options)

    return build


def test_only_the_headers_that_a_file_names_are_compiled(build):
    body = "return at::mul(at::Tensor{5});"
    light, real = build(body), build(body, light_headers=False)
    assert light.call() == real.call() == 15
    assert b"NN" in real.object and b"NN" not in light.object
    assert b"MUL" in light.object and b"MUL" not in build("return 1;").object
    assert (light.tally.light_header_files, real.tally.light_header_files) == ({"a.cpp"}, set())


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        pytest.param("return at::add(at::Tensor{1}, 2);", 40, id="a better overload"),
        pytest.param("return add(at::Tensor{1}, 2);", 40, id="argument-dependent lookup"),
        pytest.param("return at::Tensor{1} == 2;", 41, id="an operator"),
        pytest.param("return at::Rank<at::Tensor>::value;", 42, id="a specialization"),
        pytest.param("return at::Tensor{4}.twice();", 8, id="a member's body"),
        pytest.param("#if LAYERS\nreturn LAYERS;\n#endif", 43, id="a macro"),
        pytest.param("#define OP(x) at::m##x\nreturn OP(ul)({2});", 6, id="a pasted name"),
        pytest.param("namespace n = nn; return sizeof(n::Net);", 1, id="a namespace alias"),
    ],
)
def test_what_a_file_uses_without_including_it_is_kept(build, body, expected):
    compiled = build(body, verify=True)
    assert compiled.tally.light_header_files == {"a.cpp"}, compiled.tally.real_headers
    assert compiled.call() == expected


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
def test_a_file_that_uses_no_python_is_compiled_once_for_all_pythons(build, file):
    kernel = "__global__ void k(at::Tensor* t) { t->value = 7; }" if file == "a.cu" else ""
    first = build("return at::mul({1});", code=kernel, file=file, python=11, verify=True)
    second = build("return at::mul({1});", code=kernel, file=file, python=12)
    assert (first.hit, second.hit) == (False, True)
    assert set(second.steps) == {"preprocess"}
    assert second.object == first.object
    assert second.tally.light_header_files == {file}


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
@pytest.mark.parametrize("folder", ["ATen/ops", "torch"])
@pytest.mark.parametrize("body", ["return 1;", "return sizeof(Twin);"])
def test_pythons_share_a_compile_whether_or_not_gcc_skips_a_twin(
    build, launcher, file, folder, body
):
    twins = [f"{folder}/second.h", f"{folder}/first.h"]
    write_files(launcher.site, dict.fromkeys(twins, header("using Twin = char;")))
    code = "#include <torch/utils.h>"
    write_files(launcher.site, {"torch/utils.h": header("", *twins)})
    results = []
    # gcc takes the two for one file if they were written in the same second.
    for python, seconds_apart in [(11, 0), (12, 5)]:
        for twin, seconds in zip(twins, [100, 100 + seconds_apart], strict=True):
            os.utime(launcher.site / twin, (seconds, seconds))
        results.append(build(body, code=code, file=file, python=python))
    assert [compiled.hit for compiled in results] == [False, True]
    assert results[1].tally.light_header_files == {file}
    assert results[1].call() == 1


@pytest.mark.parametrize("body", ["return SCALE;", "return SCALE * at::numel({1});"])
@pytest.mark.parametrize(
    "operator",
    [
        pytest.param(header("#define SCALE 46"), id="its own"),
        pytest.param(header("", "ATen/ops/inner.h"), id="another operator's"),
        pytest.param(header("", "library.h"), id="a library's"),
    ],
)
def test_an_unused_operator_still_gives_its_macros(build, launcher, operator, body):
    numel = "namespace at { inline int numel(Tensor a) { return a.value; } }"
    files = dict.fromkeys(["ATen/ops/inner.h", "library.h"], header("#define SCALE 46"))
    files["ATen/Functions.h"] = LIBRARY["ATen/Functions.h"] + header(numel, "ATen/ops/scale.h")
    write_files(launcher.site, {**files, "ATen/ops/scale.h": operator})
    compiled = build(body, verify=True)
    assert compiled.tally.light_header_files == {"a.cpp"}, compiled.tally.real_headers
    assert compiled.call() == 46 and b"MUL" not in compiled.object


def test_a_file_is_preprocessed_only_twice_while_other_cells_come_and_go(build, launcher):
    wrapper = launcher.folder / "g++"
    other_cell = f"mkdir {launcher.folder}/cell$$"
    wrapper.write_text(f'#!/bin/sh\n{other_cell}\nexec {launcher.settings.compilers["c++"]} "$@"\n')
    wrapper.chmod(0o755)
    launcher.settings.compilers["c++"] = str(wrapper)
    assert build("return Py_Minor();").steps == ["preprocess", "preprocess", "c++"]


def test_a_header_that_is_shadowed_during_a_light_compile_leaves_no_entry(build, launcher):
    write_files(launcher.site, {"k.h": "#define VALUE 1"})
    shadow, body = launcher.source / "k.h", "Py_Minor(); return VALUE;"
    edit = f"mkdir {launcher.folder}/once 2>/dev/null && echo '#define VALUE 2' > {shadow}"
    options = {"code": '#include "k.h"', "compilers": launcher.wrapped_gxx(edit)}
    assert build(body, **options).call() == 2
    shadow.unlink()
    assert build(body, **options).call() == 1


@pytest.mark.parametrize(
    "body",
    [
        "return Py_Minor();",
        "return PY_MINOR_VERSION;",
        "#if PY_MINOR_VERSION > 11\nreturn 12;\n#else\nreturn 11;\n#endif",
    ],
)
def test_a_file_that_uses_python_is_compiled_for_each(build, body):
    assert [build(body, python=minor).call() for minor in (11, 12)] == [11, 12]


def test_an_error_that_light_headers_cause_is_never_shown(build):
    for hit in (False, True):
        compiled = build("return torch::net();")
        assert (compiled.call(), compiled.output, compiled.hit) == (1, "", hit)
        assert "nn" in compiled.tally.real_headers["a.cpp"]
        assert not compiled.tally.light_header_files


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
def test_a_files_own_error_is_the_one_that_the_real_headers_give(build, file):
    light, real = (
        build("return at::add(1, 2, 3);", file=file, light_headers=is_light, succeeds=False)
        for is_light in (True, False)
    )
    assert "add" in real.output and light.output == real.output


def test_an_edit_to_a_header_that_was_left_out_is_seen(build, launcher):
    body = "return at::Tensor{1} == 'c';"
    write_files(launcher.site, {"ATen/ops/equal.h": header("")})
    assert build(body).call() == 1
    better = "namespace at { inline int operator==(Tensor, char) { return 45; } }"
    write_files(launcher.site, {"ATen/ops/equal.h": header(better, TENSOR)})
    assert build(body).call() == 45


@pytest.mark.parametrize("is_cached", [False, True])
def test_verification_fails_if_light_headers_change_the_code(build, is_cached):
    assert build("return torch::probe();", light_headers=False).call() == 44
    if is_cached:
        build("return torch::probe();")
    failed = build("return torch::probe();", verify=True, succeeds=False)
    assert "probe" in failed.output and "light-headers = false" in failed.output
