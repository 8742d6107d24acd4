"""Which of a library's declarations a kernel's text leads to."""

import pytest

from wheelkiln.launcher.tools.nvcc.constants import named_constants


def changes_the_result(library, project, kernel, lowered=""):
    def found(value):
        text = f"namespace lib {{\n{library.replace('VALUE', value)}\n}}\n"
        parts = [(text.encode(), True), (project.encode(), False)]
        return named_constants(kernel.encode(), lowered.encode(), parts)

    return found("1") != found("2")


@pytest.mark.parametrize(
    ("library", "project", "kernel"),
    [
        ("constexpr int K = VALUE;", "", "f(lib::K);"),
        ("const int K = VALUE;", "using namespace lib;", "f(K);"),
        ("const int K = VALUE;", "using lib::K;", "f(K);"),
        ("const int K = VALUE;", "namespace lib { void own(); }", "f(K);"),
        ("const int K = VALUE;", "namespace l = lib;", "f(l::K);"),
        ("constexpr char K[] = {'}', VALUE};", "constexpr auto L = lib::K;", "f(L);"),
        ("enum class E : int { a = VALUE, b };", "", "f(lib::E::b);"),
        ("enum { a = VALUE, b };", "", "f(lib::b);"),
        (
            "namespace d { constexpr int g() { return VALUE; } }\nconstexpr int K = d::g();",
            "",
            "lib::K",
        ),
        (
            "template <class T = int> struct B { enum { v = VALUE }; };\nstruct S : B<> {};",
            "",
            "lib::S::v",
        ),
        (
            "struct S {\npublic:\n void f() {}\n static constexpr int v{VALUE};\n};\ntypedef S T;",
            "",
            "lib::T::v",
        ),
        ("__attribute__((device)) int g(int*) __attribute__((nonnull(VALUE)));", "", "lib::g(p);"),
    ],
)
def test_a_reached_declaration_counts(library, project, kernel):
    assert changes_the_result(library, project, kernel)


@pytest.mark.parametrize(
    ("library", "kernel"),
    [
        ("constexpr int K = 1;\nconstexpr int other = VALUE;", "f(lib::K);"),
        ("constexpr int max = VALUE;", "f(max(a, b));"),
        ("inline int host() { const int a = VALUE; return a; }", "f(lib::host);"),
        ("struct S { static constexpr int v = 1; int host() const { return VALUE; } };", "lib::S"),
    ],
)
def test_host_code_and_other_names_do_not(library, kernel):
    assert not changes_the_result(library, "", kernel)


@pytest.mark.parametrize(
    "head",
    [
        "template <int N> constexpr std::enable_if_t<N >= 64, bool> f(int)",
        "template <int N> constexpr std::enable_if_t<(N < 64), bool> f(int)",
        "template <int N> constexpr std::enable_if_t<(N > 1) == true, bool> f(int)",
        "template <int N, std::enable_if_t<(N > 1), int> = 0> constexpr bool f(int)",
        "template <int N = 1 << 3> constexpr auto f(int) -> bool",
        'template <class T> [[deprecated(\n"old")]] constexpr bool f(T)',
    ],
)
def test_a_function_is_kept_apart_from_the_next_declaration(head):
    in_function = f"{head} {{ return VALUE; }}\nconstexpr int K = 1;"
    after_it = f"{head} {{ return 1; }}\nconstexpr int K = VALUE;"
    assert changes_the_result(in_function, "", "lib::f(1)")
    assert changes_the_result(after_it, "", "lib::K")
    assert not changes_the_result(in_function, "", "lib::K")
    assert not changes_the_result(after_it, "", "lib::f(1)")


@pytest.mark.parametrize(
    "addition",
    [
        "template <> struct limits<TYPE> : lib::Other { static constexpr int v = VALUE; };",
        "constexpr int limits(const TYPE& x) { return VALUE; }",
    ],
)
@pytest.mark.parametrize(
    ("for_type", "kernel", "lowered", "counts"),
    [
        ("lib::Half", "std::limits<T>", "_Z1kIfEvPT_", False),
        ("lib::Half", "std::limits<T>", "_Z1kIN3lib4HalfEEvPT_", True),
        ("lib::Half", "std::limits<lib::Half>", "", True),
        ("lib::Half", "std::limits<lib::Alias>", "", True),
        ("lib::Index", "std::limits<T>", "_Z1kIiEvPT_", True),
        ("int", "std::limits<T>", "_Z1kIiEvPT_", True),
    ],
)
def test_an_addition_to_std_counts_unless_its_class_is_unused(
    addition, for_type, kernel, lowered, counts
):
    types = "struct Half {};\nstruct Other {};\nusing Alias = Half;\nusing Index = int;"
    library = f"{types}\n}}\nnamespace std {{\n{addition.replace('TYPE', for_type)}"
    assert changes_the_result(library, "", kernel, lowered) == counts
