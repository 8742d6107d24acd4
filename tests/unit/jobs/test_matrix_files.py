"""Matrix files mean what YAML says, and any branch gives a valid tag."""

import re

import pytest
from support import commit_all, git

from wheelkiln.errors import ConfigError
from wheelkiln.run.pipeline import plan_change

MERGED = """
image:
  - &c {cuda: 12.10, os: jammy}
  - <<: *c
    os: noble
"""


def plan(root, image, more=""):
    (root / "pyproject.toml").write_text(f"[tool.wheelkiln.images.a]\n{image}\n{more}")
    return plan_change(root, None, select_all=True).jobs


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        (MERGED, [{"image.cuda": "12.10", "image.os": os} for os in ("jammy", "noble")]),
        ("a: [null]\nb: [~]\nc: ['null']", [{"a": "", "b": "", "c": "null"}]),
        ("a: [True]\nb: [FALSE]\nc: ['True']", [{"a": "true", "b": "false", "c": "True"}]),
        ("a: [3.10]\nb: [no]\nc: [010]", [{"a": "3.10", "b": "no", "c": "010"}]),
        ("a: [1]\nexclude:\n#  - a: 1\ninclude:\n", [{"a": "1"}]),
        ("a: [True, False]\nexclude: [{a: true}]", [{"a": "false"}]),
        ("a: [null, x]\nexclude:\n  - a:\n", [{"a": "x"}]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_matrix_file_has_yamls_meaning(tmp_path, text, cells, encoding):
    (tmp_path / "m.yml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    tag = "x{image.os}" if text == MERGED else "x{a}"
    jobs = plan(tmp_path, f'matrix = "m.yml"\ntag = "{tag}"')
    assert [job.cell for job in jobs] == cells
    assert not any("null" in tag for job in jobs for tag in job.tags)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a:\n#  - 1\n", "m.yml.a is empty"),
        ("a: [1]\na: [2]", "has a key twice"),
        ("a:\n  - <<: 5", "not valid YAML"),
    ],
)
def test_mistakes_in_a_matrix_file(tmp_path, text, said):
    (tmp_path / "m.yml").write_text(text)
    with pytest.raises(ConfigError, match=said):
        plan(tmp_path, 'matrix = "m.yml"')


@pytest.mark.parametrize(
    "naming", ['tag = "{branch}-{n}"', 'tag-prefix = "{branch}-"\ntag = "{n}"']
)
def test_any_branch_gives_valid_tags_that_no_other_branch_has(tmp_path, naming):
    image = f'matrix.n = [1, 2]\ncache-key = "{{branch}}"\n{naming}'
    child = '[tool.wheelkiln.images.b]\nbase = "a"\ntag = "{base.tag}-{branch}-b"'
    commit_all(tmp_path)
    tags = []
    for branch in ("überarbeitung", "äberarbeitung", "修复", "测试", "x" * 200, "x" * 201, "fix/a"):
        git(tmp_path, "checkout", "-qb", branch)
        jobs = plan(tmp_path, image, child)
        assert all(re.fullmatch(r"[ab]:\w[\w.-]{0,127}", j.tags[0], re.ASCII) for j in jobs)
        tags += [job.tags[0] for job in jobs if job.name == "a"]
    assert len(set(tags)) == len(tags) and tags[-1] == "a:fix-a-2"
