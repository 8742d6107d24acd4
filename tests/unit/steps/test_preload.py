import ast
import random

import pytest

from wheelkiln.errors import WheelkilnError
from wheelkiln.steps.preload import add_preload, with_first_statement

DOCSTRINGS = ["", '"Doc; é."', "'''Doc\n.'''", '("Doc" "."\n)']
FUTURES = ["", "from __future__ import annotations", "from __future__ import (\n  division,\n)"]
SIMPLE = ["", "import os", "from os import path", "'text'.upper()", "(1)", "x = 'é'"]
COMPOUND = ["", "@str\ndef f(): pass", "if 1: x = 1; y = 2"]


def test_the_statement_comes_first_however_the_module_starts():
    choose = random.Random(1).choice
    for _ in range(2000):
        parts = list(filter(None, map(choose, (DOCSTRINGS, FUTURES, SIMPLE))))
        text = "".join(part + choose(["\n", "; ", " # note\n\n"]) for part in parts)
        text += "\n" + choose(COMPOUND)
        start, encoding = choose([("", "utf-8-sig"), ("# coding: latin-1\n", "latin-1")])
        source = (start + text).replace("\n", choose(["\n", "\r\n"])).encode(encoding)

        before = [ast.unparse(node) for node in ast.parse(source).body]
        after = [ast.unparse(node) for node in ast.parse(with_first_statement(source, "ours")).body]
        leading = len([part for part in parts if part in (*DOCSTRINGS, *FUTURES)])
        assert after == [*before[:leading], "ours", *before[leading:]], source


def test_a_module_for_a_newer_python_gets_the_statement():
    assert with_first_statement(b"lazy import x\nt'{x!'}'", "ours").startswith(b"ours\nlazy")


def test_a_module_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "tiny").mkdir()
    (tmp_path / "tiny/__init__.py").write_bytes(b"\xff")
    (tmp_path / "tiny/_C.so").touch()
    with pytest.raises(WheelkilnError, match=r"tiny/__init__\.py can't be read"):
        add_preload(tmp_path, ["nvidia/lib/libcudart.so.13"])
