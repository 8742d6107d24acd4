"""The troubleshooting page quotes messages that wheelkiln really raises or shows."""

import ast
import re
from collections import defaultdict

from support import REPOSITORY

# The calls that put their arguments before the user, besides making an exception.
SHOWING = {"print", "print_text", "say", "warn", "accept", "if_accepted", "failed"}
SHOWING |= {"Finding", "JobRecord", "Outcome", "Progress"}
ENDS = (ast.Return, ast.Yield, ast.YieldFrom)


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def shown_texts(modules):
    """Return the strings that flow into a `raise` or into a call that shows them.

    A text is followed through the variables of its file, and through what functions return.
    """
    returned, pending = defaultdict(list), []
    for module in modules:
        assigned = defaultdict(list)
        for node in ast.walk(module):
            match node:
                case ast.Raise(ast.expr() as error):
                    pending.append((error, assigned))
                case ast.Call(function) if name_of(function) in SHOWING:
                    pending.append((node, assigned))
                case ast.Call(ast.Attribute(target, "append" | "extend"), [value]):
                    assigned[name_of(target)].append(value)
                case (
                    ast.Assign([target], value)
                    | ast.AugAssign(target, _, value)
                    | ast.NamedExpr(target, value)
                ):
                    assigned[name_of(target)].append(value)
                case ast.For(target, value) | ast.comprehension(target, value):
                    assigned[name_of(target)].append(value)
                case ast.FunctionDef(name):
                    ends = (n for n in ast.walk(node) if isinstance(n, ENDS))
                    returned[name] += [(end, assigned) for end in ends]

    texts = []
    while pending:
        expression, assigned = pending.pop()
        for node in ast.walk(expression):
            match node:
                case ast.Constant(str(text)):
                    texts.append(text)
                case ast.Name(name) | ast.Attribute(ast.Name("self"), name):
                    pending += [(value, assigned) for value in assigned.pop(name, [])]
                case ast.Call(function):
                    pending += returned.pop(name_of(function), [])
    return texts


def test_only_text_that_reaches_the_user_counts():
    source = """
PATTERN = "a pattern"
def fix():
    "A docstring."
    return "a fix"
def unused():
    return "unused"
def check():
    cause = "a cause"
    raise Error(f"{cause}{fix()}")
"""
    assert sorted(shown_texts([ast.parse(source)])) == ["a cause", "a fix"]


def test_every_quoted_message_is_raised_or_shown():
    texts = shown_texts(ast.parse(path.read_text()) for path in REPOSITORY.glob("src/**/*.py"))
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    quoted = re.findall(r"^\| `([^`]+)` \|", page, re.M)
    assert quoted
    assert [message for message in quoted if not any(message in text for text in texts)] == []
