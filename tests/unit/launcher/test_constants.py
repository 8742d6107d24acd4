"""Which of a library's declarations a kernel's text leads to."""

import pytest

from wheelkiln.launcher.tools.nvcc.constants import named_constants


def changes_the_result(library, project, kernel):
    def found(value):
        text = f"namespace lib {{\n{library.replace('VALUE', value)}\n}}\n"
        return named_constants(kernel.encode(), [(text.encode(), True), (project.encode(), False)])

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
