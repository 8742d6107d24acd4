"""Input past a stated limit is refused with a message, and input below it is planned."""

import json
import subprocess

import pytest
from support import commit_all

from wheelkiln.errors import ConfigError
from wheelkiln.run.pipeline import plan_change, plan_for_github
from wheelkiln.sources.listing import list_files

HUNDRED = json.dumps([str(n) for n in range(100)])
TORCHES = json.dumps([f"3.{n}" for n in range(1000)])
PYTHONS = json.dumps([f"3.{n}" for n in range(10, 100)])
THREE_WHEELS = "wheels = { a = {}, b = {}, c = {} }"
FROM_FILE = 'images.a.matrix = "m.yml"'
DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def write(root, table, **files):
    (root / "pyproject.toml").write_text(f"[tool.wheelkiln]\n{table}\n")
    for name, text in files.items():
        (root / f"{name}.yml").write_text(text)
    return root


def chain(count, more=""):
    links = (f'images.i{n + 1} = {{ base = "i{n}"{more} }}' for n in range(count))
    return "\n".join(["images.i0 = {}", *links])


def inputs(count, uses):
    links = (f'inputs.i{n} = "' + f"{{i{n + 1}}}" * uses + '"' for n in range(count))
    return "\n".join([*links, f'inputs.i{count} = "x"', 'images.a.build-args.A = "{i0}"'])


@pytest.mark.parametrize(
    ("table", "matrix_file", "said"),
    [
        (
            "images.a.matrix = {" + ",".join(f"{a} = {HUNDRED}" for a in "abcd") + "}",
            "",
            "100,000,000 cells",
        ),
        (chain(4, f", matrix.a = {HUNDRED}"), "", "images has 1,010,101 cells"),
        (
            f"matrix = {{ python = {PYTHONS}, torch = {TORCHES}, tensorflow = {TORCHES} }}",
            "",
            "cells",
        ),
        (
            f"matrix = {{ python = {PYTHONS}, torch = {TORCHES} }}\n" + THREE_WHEELS,
            "",
            "270,000 cells",
        ),
        ("images.a.matrix.a = " + "[" * 1000 + "]" * 1000, "", "pyproject.toml is nested"),
        ("images.a.matrix." + "a." * 1000 + "a = 1", "", "pyproject.toml is nested"),
        ("#" * 8_000_000, "", "pyproject.toml has 8,000,0.. bytes"),
        (FROM_FILE, "a: " + "[" * 1000 + "]" * 1000, "m.yml is nested"),
        (FROM_FILE, "".join(" " * n + "a:\n" for n in range(1000)), "m.yml is nested"),
        (FROM_FILE, "a: &a [*a]", "m.yml is nested"),
        (FROM_FILE, DOUBLING, "m.yml holds more than"),
        (inputs(1000, uses=1), "", "i0 is nested"),
        (inputs(60, uses=2), "", "expands to over"),
    ],
    ids=lambda value: value[:24],
)
def test_input_past_a_limit_is_refused(tmp_path, table, matrix_file, said):
    with pytest.raises(ConfigError, match=f"{said}.*limit"):
        plan_change(write(tmp_path, table, m=matrix_file), None, select_all=True)


@pytest.mark.parametrize("in_git", [False, True])
def test_folders_nested_too_deeply_are_refused(tmp_path, in_git):
    deepest = "examples/" + "a/" * 1000
    subprocess.run(f"mkdir -p {deepest} && touch {deepest}f", shell=True, cwd=tmp_path, check=True)
    try:
        if in_git:
            commit_all(tmp_path)
        with pytest.raises(ConfigError, match="more than 200 folders deep"):
            plan_change(write(tmp_path, ""), None, select_all=True)
        with pytest.raises(ConfigError, match="more than 200 folders deep"):
            list_files(tmp_path, tmp_path / "cache")
    finally:
        # pytest's own clean-up would overflow the stack.
        subprocess.run(["rm", "-rf", tmp_path / "examples"], check=True)


def test_a_long_chain_of_images_needs_no_deep_stack(tmp_path):
    lines = chain(1500).split("\n")
    plan, outputs = plan_for_github(write(tmp_path, "\n".join(reversed(lines))), None, True)
    assert [job.name for job in plan.jobs] == [f"i{n}" for n in range(1501)]
    assert len(json.loads(outputs["matrix"])["include"]) == 1
