import random

import pytest

from wheelkiln.launcher.light_headers.declarations import read_declarations

NAMED = [
    "int NAME(int a, float b);",
    "inline auto NAME(Options o = {}, int n = 1) -> int { if (n) { return 1; } return '}'; }",
    'inline const char* NAME() noexcept { return "namespace x { ;"; }',
    "template <class T, int N = (1 > 2)> std::pair<T, T> NAME(T t) { return {t, t}; }",
    "struct NAME final : Base<int> { int member; void method() {} };",
    'class __attribute__((visibility("default"))) NAME { public: int member; };',
    "template <typename T> struct NAME { T member; };",
    "enum class NAME : char { member };",
    "enum { first = 1, NAME };",
    "using NAME = std::vector<int>;",
    "using other::NAME;",
    "typedef void (*NAME)(int);",
    "typedef struct { int member; } NAME;",
    "constexpr int NAME = f(1, 2);",
    "extern const int NAME[];",
    'constexpr auto NAME = R"x(} ; ")x";',
    "[[nodiscard]] static Result NAME(const Tensor& self);",
    'extern "C" { int NAME(void); }',
]


def random_header(rng, namespace, expected):
    parts = []
    for _ in range(rng.randrange(1, 5)):
        name = f"n{rng.getrandbits(40)}"
        if len(namespace) < 3 and rng.random() < 0.3:
            inner = random_header(rng, (*namespace, name), expected)
            parts.append(f"namespace {name} {{ {inner} }}")
        else:
            expected.add((namespace, name))
            parts.append(rng.choice(NAMED).replace("NAME", name))
    return rng.choice([" ", "\n", "\n#pragma GCC diagnostic push\n"]).join(parts)


@pytest.mark.parametrize("seed", range(20))
def test_every_declared_name_is_found_in_its_namespace_and_no_member_is(seed):
    rng = random.Random(seed)
    for _ in range(20):
        expected = set()
        text = random_header(rng, (), expected)
        found = {(each.namespace, each.name) for each in read_declarations(text)}
        assert expected <= found, text
        assert {"member", "method"}.isdisjoint(name for _, name in found), text


@pytest.mark.parametrize(
    ("code", "extends"),
    [
        ("bool operator<(const A& a, const A& b);", ""),
        ("using namespace at;", ""),
        ("template <> struct hash<A> { int member; };", "hash"),
        ("template <class T> struct Traits<List<T>> {};", "Traits"),
        ("inline int Tensor::size(int dim) const { return dim; }", "Tensor"),
        ("inline Tensor& Tensor::operator+=(int n) { return *this; }", "Tensor"),
    ],
)
def test_what_code_can_use_without_naming_it_has_no_name(code, extends):
    [found] = read_declarations(code)
    assert (found.name, found.extends) == ("", extends)
