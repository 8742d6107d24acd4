"""Generates calls to all of torch's API, and has clang resolve them under each kind of header.

The audit reasons from the language's rules. This is the experiment that checks its result: the text
is what gcc preprocesses and the launcher cuts, and each call must mean what it meant before.
"""

import re
import subprocess
from typing import NamedTuple

from clang import cindex
from clang.cindex import CursorKind as Kind
from header_audit import FUNCTIONS, UMBRELLA, Headers

from wheelkiln.launcher.light_headers.cuts import Audit, names_in
from wheelkiln.launcher.light_headers.text import join, split

PRELUDE = f"""#include <{UMBRELLA}>
template <class T> T& any();
extern at::Tensor t;
"""
TENSOR_CLASSES = ("Tensor", "TensorBase")
# Every operator has a class here, which only the generated wrappers call.
GENERATED = "_ops"

# The arguments that people write, by a pattern for the parameter's type. The first match counts.
FORMS = {
    r"Index>": ["{0, 1}", "{t}", "{t, t}", '{"...", 0}', "{at::indexing::Slice(), t}", "{0}"],
    r"(ArrayRef|ListRef|List|vector)<.*Tensor": ["{t, t}", "{t}", "{}", "{0, 1}", "t"],
    r"ArrayRef<(long|c10::SymInt)>": ["{0, 1}", "{0}", "1", "t.sizes()", "{}", "{t.size(0), -1}"],
    r"ArrayRef<|array<|vector<|tuple<": ["{1, 2}", "{1.5}", "{}", "{true, false}"],
    r"TensorOptions": ["t.options()", "at::kFloat", "at::kCUDA", "{}", "t.dtype()"],
    r"ScalarType": ["at::kFloat", "t.scalar_type()", "{}"],
    r"c10::Device\b": ["at::kCUDA", "t.device()", '"cuda:0"', "{at::kCUDA, 0}"],
    r"c10::Scalar\b": ["1", "1.5", "true", "1.5f", "{1}", "0"],
    r"at::Tensor(Base)?\b": ["t", "t", "{t}", "t[0]", "{}", "1"],
    r"string|char \*": ['"mean"', '{"mean"}', "{}"],
    r"^(std::optional<)?(long|int|c10::SymInt)\b": ["1", "0", "t.size(0)", "{1}", "-1L", "{}"],
    r"^(std::optional<)?(double|float)\b": ["1.5", "1", "1.5f", "{}"],
    r"^(std::optional<)?bool\b": ["true", "0", "{}"],
    r"type-parameter": ["t", "1", "{0, 1}", "1.5"],
}


class Comparison(NamedTuple):
    functions: int
    """How many overloads calls were made for."""
    called: int
    """How many of them some call really reached, under the real headers."""
    compared: list[int]
    """For each cut, the calls that are valid and that the launcher would compile under it."""
    differing: list[str]


def api_of(headers):
    """Yield how a call starts and the function, for `Tensor` and all of `at::` and `torch::`."""
    for cursor, namespace, _, _ in headers.declarations:
        if namespace[:1] not in (("at",), ("torch",)) or GENERATED in namespace:
            continue
        if cursor.kind in FUNCTIONS and not cursor.spelling.startswith("<"):
            yield "::".join((*namespace, cursor.spelling)), cursor
            if namespace == ("at",):
                # Through `using namespace at`, and by the arguments' namespace.
                yield f"torch::{cursor.spelling}", cursor
                yield cursor.spelling, cursor
        elif namespace == ("at",) and cursor.spelling in TENSOR_CLASSES:
            for member in cursor.get_children():
                is_public = member.access_specifier == cindex.AccessSpecifier.PUBLIC
                if is_public and member.kind in (Kind.CXX_METHOD, Kind.FUNCTION_TEMPLATE):
                    yield f"t.{member.spelling}", member


def forms_of(parameter):
    spelling = parameter.type.get_canonical().spelling
    plain = spelling.removeprefix("const ").rstrip("& ")
    found = (forms for pattern, forms in FORMS.items() if re.search(pattern, plain))
    forms = [*next(found, ["{}"]), f"any<{plain}>()"]
    if "type-parameter" in plain or "(" in plain:
        forms[-1] = "t"
    return [*forms, "std::nullopt"] if re.search("[Oo]ptional", plain) else forms


def calls_to(start, function):
    """Yield calls in which every parameter gets each of its forms, with and without defaults."""
    parameters = [child for child in function.get_children() if child.kind == Kind.PARM_DECL]
    forms = list(map(forms_of, parameters))
    has_default = [any(c.kind.is_expression() for c in p.get_children()) for p in parameters]
    required = has_default.index(True) if any(has_default) else len(parameters)
    is_method = start.startswith("t.")

    lists = [[each[0] for each in forms], [each[-1] for each in forms]]
    lists.append(lists[0][:required])
    for position, each in enumerate(forms):
        # One wrong argument would hide the others, so they vary one at a time.
        is_first_of_its_kind = each not in forms[:position]
        for form in each[1:] if is_first_of_its_kind else ():
            arguments = lists[0][: max(required, position + 1)]
            lists.append([*arguments[:position], form, *arguments[position + 1 :]])
    if start.count("::") != 1 and not is_method:
        # Unqualified calls, and those into nested namespaces, get only the three plain lists.
        lists = lists[:3]

    for arguments in lists:
        yield f"{start}({', '.join(arguments)})"
        if function.kind == Kind.FUNCTION_TEMPLATE:
            yield f"{start}<float>({', '.join(arguments)})"
        if operator := re.search(r"operator(\W+)$", start):
            operands = ["t", *arguments] if is_method else arguments
            if len(operands) == 2 and operator[1] != "()":
                pattern = "{}[{}]" if operator[1] == "[]" else f"{{}} {operator[1]} {{}}"
                yield pattern.format(*operands)


def resolve(headers_text, calls):
    """Return the type and the callee of each part of every call that has no error."""
    lines = (f"void call_{number}() {{ {call}; }}\n" for number, call in enumerate(calls))
    text = headers_text + "".join(lines).encode()
    flags = ["-x", "c++", "-std=c++20", "-ferror-limit=0", "-w", "-fno-spell-checking"]
    unit = cindex.TranslationUnit.from_source("text.cpp", flags, [("text.cpp", text)])
    invalid = set()
    for problem in unit.diagnostics:
        assert problem.severity < problem.Fatal, problem
        # An error in a template has a note for the call that instantiated it.
        invalid.update(part.location.line for part in (problem, *problem.children))

    meanings = {}
    for function in unit.cursor.get_children():
        name = re.fullmatch(r"call_(\d+)", function.spelling)
        if name and function.location.line not in invalid:
            meanings[calls[int(name[1])]] = [
                (part.type.get_canonical().spelling, part.referenced and part.referenced.get_usr())
                for part in function.walk_preorder()
                if part.kind == Kind.CALL_EXPR
            ]
    return meanings


def compare(root, python, audits=""):
    """Compare every call under the real headers and under each audited cut."""
    headers = Headers(root, python)
    api = list(api_of(headers))
    calls = sorted({call for start, function in api for call in calls_to(start, function)})

    include = [f"-I{headers.root}", f"-I{headers.root}/torch/csrc/api/include", f"-I{python}"]
    argv = ["g++", "-std=c++20", "-E", *include, "-x", "c++", "-"]
    pieces = split(subprocess.check_output(argv, input=PRELUDE.encode()))
    real = resolve(join(pieces), calls)

    compared, differing = [], []
    files = {piece.place.file for piece in pieces}
    for cut in Audit(audits, headers.root, headers.root, files).cuts:
        # The launcher doesn't use a cut for a file that has one of its names.
        allowed = [call for call in calls if not cut.name_used_in(names_in(call.encode()))]
        light = resolve(join(cut.remove_from(pieces)), allowed)
        differing += [call for call in allowed if light.get(call) != real.get(call)]
        compared.append(len(light))

    wanted = {function.get_usr() for _, function in api if function.kind != Kind.FUNCTION_TEMPLATE}
    reached = {usr for meaning in real.values() for _, usr in meaning}
    return Comparison(len(wanted), len(wanted & reached), compared, differing)
