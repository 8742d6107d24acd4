"""Works out with clang which of torch's headers can be left out, and on what conditions.

`python tests/header_audit.py VERSION SITE/torch/include` writes the launcher's record for that
torch. docs/compile-cache.md lists the rules. A header that breaks one is not left out.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from clang import cindex
from clang.cindex import Cursor, TypeKind
from clang.cindex import CursorKind as Kind

from wheelkiln.launcher.light_headers import cuts

UMBRELLA = "torch/extension.h"
# What the umbrella gives besides torch::nn, torch::data, torch::optim, serialization and Python.
SMALL = "types autograd cuda enum fft mps nested print sparse special utils version xpu"
CUTS = {"python": SMALL.split(), "nn": [*SMALL.split(), "python"]}
# torch declares these without Python. None has a base or a converting constructor that takes one of
# torch's types, so no call depends on their being complete. Code that names one gets Python.
DECLARED_FOR_PYTHON = {"_object", "THPPointer", "class_"}
# It defines newer functions of Python's API for older Pythons, under Python's own prefix.
PYTHON_POLYFILLS = "/pythoncapi_compat.h"

CLASSES = {Kind.CLASS_DECL, Kind.STRUCT_DECL, Kind.UNION_DECL, Kind.CLASS_TEMPLATE}
TYPES = {*CLASSES, Kind.ENUM_DECL}
FUNCTIONS = {Kind.FUNCTION_DECL, Kind.FUNCTION_TEMPLATE}
ALIASES = {Kind.TYPEDEF_DECL, Kind.TYPE_ALIAS_DECL, Kind.TYPE_ALIAS_TEMPLATE_DECL}
OTHER_NAMED = {Kind.VAR_DECL, Kind.USING_DECLARATION, Kind.CONCEPT_DECL, Kind.UNEXPOSED_DECL}
COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)

# A name that is no member's, with its qualifier, and with any sign of a call or a type.
NAME = re.compile(rb"(?:(\w*)::)?(?<![\w.])(?<!->)([A-Za-z_]\w*)(?=(\s*(?:[(<{]|::))?)")

real_path = cache(os.path.realpath)


class Declaration(NamedTuple):
    """A declaration at namespace scope."""

    cursor: Cursor
    namespace: tuple
    file: str
    usr: str


def file_of(cursor):
    file = cursor.location.file
    return real_path(file.name) if file else ""


class Headers:
    """What clang makes of the umbrella."""

    def __init__(self, root, python):
        self.root, self.python = real_path(root), real_path(python)
        builtins = subprocess.check_output(["gcc", "-print-file-name=include"], text=True).strip()
        flags = [f"-I{root}", f"-I{root}/torch/csrc/api/include", f"-I{python}"]
        flags += ["-std=c++20", "-ferror-limit=0", "-isystem", builtins]
        self.unit = cindex.TranslationUnit.from_source(
            "audit.cpp",
            flags,
            [("audit.cpp", f"#include <{UMBRELLA}>")],
            cindex.TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
        )
        for problem in self.unit.diagnostics:
            # gcc's own intrinsics use built-in functions that clang lacks.
            is_ours = not str(problem.location.file).startswith(builtins)
            assert problem.severity < (problem.Error if is_ours else problem.Fatal), problem

        self.includes = defaultdict(set)
        self.declarations = []
        self._read(self.unit.cursor, ())
        self.files = self.reached_from(self.includes[real_path("audit.cpp")])
        self.sources = {file: Path(file).read_bytes() for file in self.files}

    def _read(self, scope, namespace):
        for cursor in scope.get_children():
            kind = cursor.kind
            if kind == Kind.INCLUSION_DIRECTIVE:
                self.includes[file_of(cursor)].add(real_path(str(cursor.get_included_file())))
            elif kind == Kind.LINKAGE_SPEC or (kind == Kind.NAMESPACE and is_transparent(cursor)):
                self._read(cursor, namespace)
            elif not kind.is_preprocessing():
                declaration = Declaration(cursor, namespace, file_of(cursor), cursor.get_usr())
                self.declarations.append(declaration)
                if kind == Kind.NAMESPACE:
                    self._read(cursor, (*namespace, cursor.spelling))

    def reached_from(self, files):
        reached, pending = set(), set(files)
        while pending:
            reached |= pending
            pending = {new for old in pending for new in self.includes[old]} - reached
        return reached

    def is_pythons(self, file):
        return file.startswith((f"{self.python}/", f"{self.root}/pybind11/"))

    def inactive_lines(self, file):
        """Return the ranges of lines that a condition kept clang from reading."""

        class Ranges(ctypes.Structure):
            _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(cindex.SourceRange)))

        ask = cindex.conf.lib.clang_getSkippedRanges
        ask.argtypes, ask.restype = [cindex.TranslationUnit, cindex.File], ctypes.POINTER(Ranges)
        found = ask(self.unit, self.unit.get_file(file)).contents
        lines = self.sources[file].split(b"\n")
        ranges = [(skipped.start.line, skipped.end.line) for skipped in found.ranges[: found.count]]
        return [
            range(first, last)
            for first, last in ranges
            if any(line.strip()[:1] not in b"#" for line in lines[first:last])
        ]


def is_transparent(namespace):
    """Return whether a namespace's members are found in the one around it."""
    ask = cindex.conf.lib.clang_Cursor_isInlineNamespace
    ask.argtypes = [Cursor]
    return not namespace.spelling or bool(ask(namespace))


class Cut:
    """The headers that remain out if `roots` stay, with what they declare."""

    def __init__(self, headers, roots):
        self.headers = headers
        kept = headers.reached_from(roots)
        # Under `#pragma once`, gcc reads only one of two equal files.
        texts = {headers.sources[file] for file in kept}
        self.files = {
            file
            for file in headers.files - kept
            if file.startswith(f"{headers.root}/") or headers.is_pythons(file)
            if headers.sources[file] not in texts
        }
        staying = [d for d in headers.declarations if d.file not in self.files]
        self._kept_usrs = {d.usr for d in staying}
        self._kept_names = {(d.namespace, d.cursor.spelling) for d in staying}
        self._shared = {
            (),
            *((*d.namespace, d.cursor.spelling) for d in staying if is_namespace(d)),
        }
        # So many namespaces are called `impl` or `detail` that their members must count singly.
        for cursor, namespace, _, _ in filter(is_namespace, headers.declarations):
            if namespace == ("torch",) and cursor.spelling in ("impl", "detail"):
                self._shared.add((*namespace, cursor.spelling))
        if any(map(headers.is_pythons, self.files)):
            self._shared -= {("pybind11",)}

        self._kept_classes = {(d.namespace, d.cursor.spelling) for d in staying if is_class(d)}
        self._with_classes = {namespace for namespace, _ in self._kept_classes}
        self._exposed = {
            part.spelling
            for d in staying
            if d.cursor.kind in (Kind.USING_DIRECTIVE, Kind.NAMESPACE_ALIAS)
            for part in list(d.cursor.get_children())[-1:]
        }

        self.names, self.offenders = defaultdict(list), {}
        for declaration in headers.declarations:
            if declaration.file in self.files and (problem := self._judge(declaration)):
                self.offenders[declaration.file] = f"{declaration.cursor.displayname} {problem}"

    def _judge(self, declaration):
        """Note the name that a declaration brings, and return the rule that it breaks, if any."""
        cursor, namespace, _, usr = declaration
        kind, name = cursor.kind, cursor.spelling
        if runs_at_start(cursor):
            return "is initialized at run time"
        is_declared = usr and usr in self._kept_usrs and name not in DECLARED_FOR_PYTHON
        is_defined = kind in {*TYPES, Kind.VAR_DECL} and cursor.is_definition()
        if is_declared and (is_defined or kind in FUNCTIONS):
            return "completes a declaration that stays"
        if namespace not in self._shared or kind == Kind.STATIC_ASSERT:
            return None
        if kind in (Kind.NAMESPACE, Kind.NAMESPACE_ALIAS):
            if (*namespace, name) not in self._shared:
                self.names[f"{name}::"].append(declaration)
            return None

        parent = cursor.semantic_parent
        if parent.kind in {*CLASSES, Kind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION}:
            return None if file_of(parent) in self.files else "defines a member of a kept class"
        if template := specialized_template(cursor):
            is_inert = self._is_cut(template) or any(
                map(self._refers_to_cut, cursor.get_children())
            )
            return None if is_inert else "specializes a template that stays"
        if kind in FUNCTIONS and name.startswith("operator"):
            return None if self._needs_a_cut_type(cursor) else "may accept types that stay"
        if kind == Kind.UNEXPOSED_DECL and (namespace, name) in self._kept_names:
            return "may specialize a variable that stays"
        if guided := re.fullmatch(r"<deduction guide for (\w+)>", name):
            return (
                "guides a class that stays" if (namespace, guided[1]) in self._kept_names else None
            )
        if kind == Kind.USING_DECLARATION and self._repeats_a_class_of_atens(declaration):
            return None
        if kind not in TYPES | FUNCTIONS | ALIASES | OTHER_NAMED:
            return f"is a {kind.name}, for which there is no rule"

        if usr not in self._kept_usrs or not usr or name in DECLARED_FOR_PYTHON:
            self.names[name].append(declaration)
        if kind == Kind.ENUM_DECL and not cursor.is_scoped_enum():
            for constant in cursor.get_children():
                self.names[constant.spelling].append(declaration)
        return None

    def _repeats_a_class_of_atens(self, using):
        """Return whether `using namespace at`, in torch/types.h, already does what this does."""
        words = [token.spelling for token in using.cursor.get_tokens()]
        is_class = (("at",), using.cursor.spelling) in self._kept_classes
        return is_class and using.namespace == ("torch",) and words[1:-1] == ["at", "::"]

    def not_pythons(self):
        """Return the names with Python's prefix that belong to torch's remaining classes."""
        classes = {name for namespace, name in self._kept_classes if namespace}
        return sorted(filter(cuts.PYTHONS_NAME.match, classes.difference(self.names)))

    def way_in(self, declaration):
        """Return the name that code needs to reach a declaration's namespace, or "" for none."""
        cursor, namespace = declaration[:2]
        is_found_by_arguments = cursor.kind in FUNCTIONS and namespace in self._with_classes
        if len(namespace) < 2 or namespace[-1] in self._exposed or is_found_by_arguments:
            return ""
        return namespace[-1]

    def _is_cut(self, cursor):
        return cursor.kind in TYPES | FUNCTIONS and file_of(cursor.canonical) in self.files

    def _refers_to_cut(self, cursor):
        return cursor.kind in (Kind.TYPE_REF, Kind.TEMPLATE_REF) and self._is_cut(cursor.referenced)

    def _needs_a_cut_type(self, function):
        """Return whether a parameter has a type of the cut's to which nothing converts."""
        for parameter in (p for p in function.get_children() if p.kind == Kind.PARM_DECL):
            first = next(
                (c for c in parameter.get_children() if c.kind != Kind.NAMESPACE_REF), None
            )
            if first is None or not self._refers_to_cut(first):
                continue
            is_reference = parameter.type.kind == TypeKind.LVALUEREFERENCE
            is_changed = is_reference and not parameter.type.get_pointee().is_const_qualified()
            is_deduced = first.kind == Kind.TEMPLATE_REF and function.kind == Kind.FUNCTION_TEMPLATE
            if is_changed or is_deduced or first.referenced.kind == Kind.ENUM_DECL:
                return True
        return False

    def find_unread_code(self):
        """Add to the offenders each header that declares more under other macros."""
        headers = self.headers
        bodies = defaultdict(list)
        for cursor, _, file, _ in headers.declarations:
            if file in self.files and cursor.kind in FUNCTIONS:
                bodies[file].append(range(cursor.extent.start.line + 1, cursor.extent.end.line))
        for file in self.files:
            if not (headers.is_pythons(file) or file.endswith(PYTHON_POLYFILLS)):
                for lines in headers.inactive_lines(file):
                    if not any(lines.start in body for body in bodies[file]):
                        self.offenders[file] = f"line {lines.start} depends on a macro"

    def find_uses(self):
        """Add to the offenders each header with a name that the remaining headers may find."""
        unit = self.headers.unit
        for file in sorted(self.headers.files - self.files):
            code = COMMENT_OR_STRING.sub(lambda m: b" " * len(m[0]), self.headers.sources[file])
            for word in NAME.finditer(code):
                name = word[2].decode()
                for declaration in self.names.get(name, ()):
                    place = cindex.SourceLocation.from_offset(
                        unit, unit.get_file(file), word.start(2)
                    )
                    use = Cursor.from_location(unit, place)
                    is_unread = use.kind == Kind.MACRO_DEFINITION or self._is_inactive(file, place)
                    if self._may_find(None if is_unread else use, word, declaration):
                        self.offenders[declaration.file] = f"{name} is used at {file}:{place.line}"

    def _is_inactive(self, file, place):
        is_torchs = file.startswith(f"{self.headers.root}/")
        return is_torchs and any(place.line in lines for lines in self.headers.inactive_lines(file))

    def _may_find(self, use, word, declaration):
        """Return whether a word may mean a declaration. `use` is None if clang didn't parse it."""
        cursor, namespace = declaration[:2]
        qualifier, _, opening = (part and part.decode() for part in word.groups())
        if cursor.spelling in DECLARED_FOR_PYTHON:
            return False
        if use is not None and use.kind != Kind.OVERLOADED_DECL_REF:
            return bool(use.referenced) and file_of(use.referenced.canonical) in self.files
        if qualifier and qualifier not in ("torch", *namespace):
            return False
        if use is None:
            return bool(opening)
        # A call in a template, which also finds later functions by its arguments' namespaces.
        return cursor.kind in FUNCTIONS and not self._needs_a_cut_type(cursor)


def is_class(declaration):
    return declaration.cursor.kind in CLASSES


def is_namespace(declaration):
    return declaration.cursor.kind == Kind.NAMESPACE


def specialized_template(cursor):
    return cindex.conf.lib.clang_getSpecializedCursorTemplate(cursor)


def runs_at_start(cursor):
    """Return whether a declaration, or a static member of it, runs code when a library loads."""
    if cursor.kind in CLASSES:
        return any(map(runs_at_start, cursor.get_children()))
    if cursor.kind == Kind.FUNCTION_DECL:
        return bool(re.search(r"__attribute__\(\((?:con|de)structor", printed(cursor)))
    if cursor.kind != Kind.VAR_DECL or not cursor.is_definition():
        return False
    calls = any(part.kind == Kind.CALL_EXPR for part in cursor.walk_preorder())
    return calls and "constexpr " not in printed(cursor)


def printed(cursor):
    """Return a declaration as clang spells it. Unlike its tokens, that has no macros."""
    ask = cindex.conf.lib.clang_getCursorPrettyPrinted
    ask.argtypes, ask.restype = [Cursor, ctypes.c_void_p], cindex._CXString
    return cindex._CXString.from_result(ask(cursor, None))


def largest_cut(headers, staying, log):
    """Return the cut that is left once every header that breaks a rule stays too."""
    roots = {file for file in headers.files if file.endswith(staying)}
    while True:
        cut = Cut(headers, roots)
        if not cut.offenders:
            cut.find_unread_code()
            cut.find_uses()
        if not cut.offenders:
            return cut
        for file, reason in sorted(cut.offenders.items()):
            log(f"{os.path.relpath(file, headers.root)} stays: {reason}")
        roots |= cut.offenders.keys()


def audit(headers, log):
    """Return the launcher's record for these headers."""
    root = headers.root

    def in_torch(files):
        names = (os.path.relpath(file, root) for file in files if not headers.is_pythons(file))
        return sorted(name for name in names if not name.startswith(("..", cuts.OPERATORS)))

    record = {"audited": in_torch(headers.files), "cuts": []}
    for title, modules in CUTS.items():
        log(f"== without {title}")
        cut = largest_cut(headers, tuple(f"/api/include/torch/{m}.h" for m in modules), log)
        pythons = set(filter(headers.is_pythons, headers.files))
        assert pythons <= cut.files or not pythons & cut.files, "a part of Python must stay"
        files = in_torch(cut.files)
        names = defaultdict(set)
        for name, declarations in cut.names.items():
            for declaration in declarations:
                # Python's own names differ by version, so the launcher goes by their prefix.
                is_pythons = declaration.file.startswith(f"{headers.python}/")
                if name.removesuffix("::").isidentifier() and not is_pythons:
                    names[cut.way_in(declaration)].add(name)
        record["cuts"].append(
            {
                "python": pythons <= cut.files,
                "files": files,
                "not_pythons": cut.not_pythons(),
                "names": {way_in: sorted(names[way_in]) for way_in in sorted(names)},
            }
        )
    return record


def write_audit(version, root, python, folder, log=print):
    file = Path(folder, f"torch-{version}-{cuts.digest_of_headers(str(root))}.json")
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(audit(Headers(root, python), log), separators=(",", ":")) + "\n")
    return file


if __name__ == "__main__":
    version, include = sys.argv[1:]
    print(write_audit(version, real_path(include), sysconfig.get_path("include"), cuts.AUDITS))
