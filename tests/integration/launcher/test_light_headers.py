"""Light headers and their audit, on a small library that is laid out as torch's headers are."""

import json
import random
import subprocess

import header_calls
import pytest
from header_audit import write_audit
from support import write_files

from wheelkiln.launcher.light_headers.cuts import names_in
from wheelkiln.launcher.light_headers.text import join, split


def header(code, *includes):
    return "\n".join(["#pragma once", *(f"#include <{name}>" for name in includes), code, ""])


def marker(name):
    """Code that leaves `name` in any object whose compile read it."""
    return f'__attribute__((used)) static const char {name}_[] = "{name}";'


API = "torch/csrc/api/include/torch"
TYPES = """
    namespace at {
    struct List { List(int, int) {} };
    struct Index;
    struct Tensor {
      int value;
      int index(List) const { return 1; }
      int index(std::initializer_list<Index>) const { return 40; }
      inline int twice() const;
    };
    inline int operator==(Tensor, long) { return 1; }
    inline int add(Tensor, long) { return 1; }
    inline int sum(Tensor) { return 1; }
    template <class T> struct Rank { enum { value = 1 }; };
    template <class T> constexpr int rank = 1;
    template <class T> int describe(T, ...) { return 1; }
    template <class T> int show(T item) { return describe(item, 0); }
    inline int& count() { static int calls; return calls; }
    }
    namespace torch { using namespace at; }
"""
LIBRARY = {
    f"{API}/types.h": header(TYPES, "initializer_list"),
    f"{API}/nn.h": header(
        f"#define LAYERS 43\nnamespace torch::nn {{ struct Net {{}}; {marker('NN')} }}"
    ),
    f"{API}/extra.h": header(""),
    f"{API}/all.h": header("", "torch/types.h", "torch/nn.h", "torch/extra.h"),
    f"{API}/python.h": header(f"namespace torch::python {{ {marker('BINDINGS')} }}", "Python.h"),
    "torch/extension.h": header("", "torch/all.h", "torch/python.h"),
}


@pytest.fixture
def audit(launcher):
    """Audits the library, after writing `extra` into a header that would be left out."""

    def audit(extra=""):
        write_files(launcher.site, {**LIBRARY, f"{API}/extra.h": header(extra, "torch/types.h")})
        launcher.settings.header_audits = str(launcher.folder / "audits")
        return write_audit("0", launcher.site, python_of(launcher, 11), launcher.folder / "audits")

    return audit


def python_of(launcher, minor):
    folder = launcher.folder / f"python3.{minor}"
    if not folder.exists():
        version = f"#define PY_MINOR_VERSION {minor}\ninline int Py_Minor() {{ return {minor}; }}"
        write_files(folder, {"Python.h": header("\n" * minor + version, "stddef.h")})
    return folder


@pytest.fixture
def build(launcher, audit):
    """Compiles a function's body, or `code`, behind the umbrella."""
    audit()

    def build(body, *flags, code="", file="a.cpp", python=11, light_headers=True, **options):
        folder = python_of(launcher, python)
        text = f"#include <torch/extension.h>\n{code}\nint answer() {{\n{body}\n}}\n"
        launcher.write({file: text})
        options |= {
            "light_headers": light_headers,
            "more_roots": {str(folder): "/wheelkiln/python"},
        }
        folders = [f"-I{folder}", f"-I{(launcher.site / API).parent}"]
        return launcher.compile(file, *flags, *folders, **options)

    return build


def test_the_largest_cut_that_a_file_does_not_name_is_left_out(build):
    def parts(body, **options):
        compiled = build(body, **options)
        return {name for name in ("NN", "BINDINGS") if f"{name}\0".encode() in compiled.object}

    assert parts("return 1;") == set()
    assert parts("return Py_Minor();") == {"BINDINGS"}
    assert parts("return sizeof(torch::nn::Net);") == {"NN", "BINDINGS"}
    assert parts("return 1;", light_headers=False) == {"NN", "BINDINGS"}


# Each gives 40 with the header, and compiles to something else without it.
@pytest.mark.parametrize(
    ("extra", "body"),
    [
        pytest.param(
            "namespace at { struct Index { Index(int) {} }; }",
            "return at::Tensor{}.index({0, 1});",
            id="an incomplete class",
        ),
        pytest.param(
            "namespace at { inline int add(Tensor, int) { return 40; } }",
            "return add(at::Tensor{}, 2);",
            id="a better overload",
        ),
        pytest.param(
            "namespace torch { inline int sum(Tensor) { return 40; } }",
            "#define OP(x) torch::s##x\nreturn OP(um)({});",
            id="a name that hides another, pasted",
        ),
        pytest.param(
            "namespace at { inline int describe(Tensor, int) { return 40; } }",
            "return at::show(at::Tensor{});",
            id="a function that a template finds",
        ),
        pytest.param(
            "namespace at { inline int operator==(Tensor, int) { return 40; } }",
            "return at::Tensor{} == 2;",
            id="an operator",
        ),
        pytest.param(
            "namespace at { struct Any { Any(Tensor) {} };\n"
            "inline int operator+(const Any&, Tensor) { return 40; } }",
            "return at::Tensor{} + at::Tensor{};",
            id="an operator, by a conversion",
        ),
        pytest.param(
            "namespace at { template <> struct Rank<Tensor> { enum { value = 40 }; }; }",
            "return at::Rank<at::Tensor>::value;",
            id="a specialization",
        ),
        pytest.param(
            "namespace at { template <class T> struct Rank<T*> { enum { value = 40 }; }; }",
            "return at::Rank<int*>::value;",
            id="a partial specialization",
        ),
        pytest.param(
            "namespace at { template <> constexpr int rank<int> = 40; }",
            "return at::rank<int>;",
            id="a variable's specialization",
        ),
        pytest.param(
            "namespace at { template <> inline int show(char) { return 40; } }",
            "return at::show('c');",
            id="a function's specialization",
        ),
        pytest.param(
            "inline int at::Tensor::twice() const { return 40; }",
            "return at::Tensor{}.twice();",
            id="a member's body",
        ),
        pytest.param(
            "namespace other { inline int sum(at::Tensor) { return 40; } }\n"
            "namespace torch { using other::sum; }",
            "return torch::sum({});",
            id="a using-declaration",
        ),
        pytest.param(
            "namespace other { inline int add(at::Tensor, int) { return 40; } }\n"
            "namespace at { using namespace other; }",
            "using namespace at; return add({}, 2);",
            id="a using-directive",
        ),
        pytest.param(
            "namespace other { static int registered = at::count() = 40; }",
            "return at::count();",
            id="an initializer",
        ),
        pytest.param(
            "__attribute__((constructor)) static void f() { at::count() = 40; }",
            "return at::count();",
            id="a constructor function",
        ),
        pytest.param(
            "#ifdef LATER\nnamespace at { inline int add(Tensor, int) { return 40; } }\n#endif",
            "return add(at::Tensor{}, 2);",
            id="code that the audit's macros hid",
        ),
        pytest.param(
            "#pragma pack(1)",
            "struct Packed { long l; }; return alignof(Packed) * 40;",
            id="a pragma",
        ),
        pytest.param("#define ANSWER 40", "#if ANSWER\nreturn 40;\n#endif", id="a macro"),
    ],
)
def test_no_header_that_may_change_the_program_is_left_out(build, audit, extra, body):
    audit(extra)
    assert build(body, "-DLATER").call() == 40


def test_a_specialization_for_a_type_of_the_cut_is_left_out(audit):
    code = "namespace at { struct Own {}; template <> struct Rank<Own> {}; }"
    assert f"{API}/extra.h" in json.loads(audit(code).read_text())["cuts"][0]["files"]


def test_a_torch_that_differs_from_the_audited_one_gets_the_real_headers(build, launcher):
    assert build("return 1;").tally.light_header_files == {"a.cpp"}
    better = "namespace at { inline int operator==(Tensor, int) { return 40; } }"
    write_files(launcher.site, {f"{API}/extra.h": header(better)})
    compiled = build("return at::Tensor{} == 2;")
    assert compiled.call() == 40 and "not been audited" in compiled.tally.real_headers["a.cpp"]


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
def test_a_file_that_uses_no_python_is_compiled_once_for_all_pythons(build, file):
    kernel = "__global__ void k(at::Tensor* t) { t->value = 7; }" if file == "a.cu" else ""
    first = build("return LAYERS;", "-g", code=kernel, file=file, python=11, verify=True)
    second = build("return LAYERS;", "-g", code=kernel, file=file, python=12)
    assert (first.hit, second.hit) == (False, True)
    assert set(second.steps) == {"preprocess"}
    assert second.object == first.object and second.call() == 43
    assert second.tally.light_header_files == {file}


@pytest.mark.parametrize("body", ["return Py_Minor();", "return PY_MINOR_VERSION;"])
def test_a_file_that_uses_python_is_compiled_for_each(build, body):
    assert [build(body, python=minor).call() for minor in (11, 12)] == [11, 12]


def test_an_error_that_light_headers_cause_is_never_shown(build, launcher):
    python_h = python_of(launcher, 11) / "Python.h"
    python_h.write_text(python_h.read_text() + "typedef int digit;\n")
    for hit in (False, True):
        compiled = build("return sizeof(digit);")
        assert (compiled.call(), compiled.output, compiled.hit) == (4, "", hit)
        assert "digit" in compiled.tally.real_headers["a.cpp"]


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
def test_a_files_own_error_is_the_one_that_the_real_headers_give(build, file):
    light, real = (
        build("return at::add(1, 2, 3);", file=file, light_headers=is_light, succeeds=False)
        for is_light in (True, False)
    )
    assert "add" in real.output and light.output == real.output


@pytest.mark.parametrize("is_cached", [False, True])
def test_verification_names_the_function_that_a_wrong_audit_changes(build, audit, is_cached):
    wrong = audit().read_text()
    audit("namespace at { struct Index { Index(int) {} }; }").write_text(wrong)
    body = "return at::Tensor{}.index({0, 1});"
    if is_cached:
        assert build(body).call() == 1
    failed = build(body, verify=True, succeeds=False)
    assert "other code for answer()" in failed.output and "light-headers = false" in failed.output


# The compiles alternate between light headers and the real ones.
@pytest.mark.parametrize(("values", "agrees"), [([1, 2, 3, 1], True), ([1, 2, 3, 4] * 3, False)])
def test_verification_allows_for_nvccs_own_variation(build, launcher, values, agrees):
    kernel = "__global__ void k(int* x) { *x = 1234; }"
    options = {"compilers": launcher.varying_cicc(*values), "fingerprints": False, "verify": True}
    compiled = build("return 1;", code=kernel, file="a.cu", succeeds=agrees, **options)
    assert compiled.steps.count("cicc") == (4 if agrees else 10)
    assert ("other code for k(int*)" in compiled.output) != agrees


def test_verification_compares_the_text_that_the_builds_own_flags_give(build):
    body = "#ifdef __OPTIMIZE__\nreturn 40;\n#endif\nreturn 1;"
    assert build(body, "-O2", verify=True).call() == 40


def test_generated_calls_show_what_a_wrong_audit_changes(launcher, audit):
    def differing():
        audits = launcher.settings.header_audits
        return header_calls.compare(launcher.site, python_of(launcher, 11), audits).differing

    wrong = audit().read_text()
    record = audit("namespace at { struct Index { Index(int) {} }; inline int sum(Index); }")
    assert differing() == []
    record.write_text(wrong)
    assert "t.index({0, 1})" in differing()


@pytest.mark.parametrize(
    ("code", "found", "missed"),
    [
        ('f("load"); x.data(); 1.f', {"f", "x"}, {"load", "data"}),
        ("g('\"', load, '\"')", {"load"}, set()),
        ('R"a(")a" load R"(")"', {"load"}, set()),
        ("auto f() -> Net; void g(T... load); x.nn::Net::f()", {"Net", "load", "nn::"}, set()),
        ("using namespace torch :: data; int optim;", {"data::"}, {"optim::"}),
    ],
)
def test_names_are_read_past_literals_and_members(code, found, missed):
    names = names_in(code.encode())
    assert found <= names and not missed & names


def test_joined_text_has_every_line_where_gcc_had_it(tmp_path):
    rng = random.Random(29)
    for number in range(8):
        lines = [
            rng.choice(["", "\n" * 9, f'#include "{rng.randint(number + 1, 8)}.h"', "int a = ;"])
            for _ in range(6)
        ]
        write_files(tmp_path, {f"{number}.h": "\n".join(lines) + "\nint last = ;\n"})
    write_files(tmp_path, {"8.h": ""})

    def errors(text):
        argv = ["gcc", "-fsyntax-only", "-x", "cpp-output", "-"]
        return subprocess.run(argv, input=text, cwd=tmp_path, capture_output=True).stderr

    for number in range(4):
        text = subprocess.check_output(["gcc", "-E", f"{number}.h"], cwd=tmp_path)
        assert b"error" in errors(text) and errors(join(split(text))) == errors(text)
