import json
import random
import re

import pytest
from support import REPOSITORY

from wheelkiln.config.project import read_project
from wheelkiln.config.request import Request
from wheelkiln.errors import ConfigError
from wheelkiln.matrix.compatibility import compat_tables
from wheelkiln.matrix.expand import expand
from wheelkiln.run.planning.sessions import plan_session


def plan(matrix, wheel="", top="", **flags):
    text = f"[tool.wheelkiln]\n{top}\n[tool.wheelkiln.matrix]\n{matrix}\n"
    project = read_project(REPOSITORY, f"{text}[tool.wheelkiln.wheels.ops]\n{wheel}".encode())
    axes = {axis: flags.pop(axis) for axis in ("python", "torch", "cuda") if axis in flags}
    planned = plan_session("wheels", project, Request(axes=axes, **flags))
    return planned.plan, list(planned.kinds["wheel"].targets.values())


def cells(*arguments, **request):
    jobs = plan(*arguments, **request)[0].jobs
    return [tuple(map(job.cell.get, ("python", "torch", "cuda"))) for job in jobs]


def test_include_follows_githubs_rules():
    include = [
        {"colour": "green"},
        {"colour": "pink", "b": 1},
        {"a": 1, "shape": "round"},
        {"a": 3},
        {"a": 3, "b": 1},
    ]
    assert [cell.values for cell in expand({"a": [1, 2], "b": [1, 2]}, [], include)] == [
        {"a": 1, "b": 1, "colour": "pink", "shape": "round"},
        {"a": 1, "b": 2, "colour": "green", "shape": "round"},
        {"a": 2, "b": 1, "colour": "pink"},
        {"a": 2, "b": 2, "colour": "green"},
        {"a": 3},
        {"a": 3, "b": 1},
    ]


@pytest.mark.parametrize("seed", range(30))
def test_any_matrix_gives_just_the_cells_that_it_allows(seed):
    rng = random.Random(seed)
    known = {"python": ["3.10", "3.11", "3.12"], "torch": ["2.9.1", "2.13.0", "2.14.1"]}
    known["cuda"] = ["12.6", "13.0"]
    axes = {axis: rng.sample(values, 2) for axis, values in known.items()}
    rule = {axis: rng.choice(axes[axis]) for axis in rng.sample(sorted(axes), rng.randint(1, 3))}
    lines = [f"{axis} = {json.dumps(values)}" for axis, values in axes.items()]
    lines.append("exclude = [{" + ",".join(f'{k} = "{v}"' for k, v in rule.items()) + "}]")

    result, _ = plan("\n".join(lines))

    assert len({job.id for job in result.jobs}) == len(result.jobs) == 8 - 8 // 2 ** len(rule)
    for job in result.jobs:
        assert not rule.items() <= job.cell.items()
        flags = {axis: [job.cell[axis]] for axis in axes}
        assert [again.id for again in plan("\n".join(lines), **flags)[0].jobs] == [job.id]


def test_a_flag_replaces_the_list_and_drops_other_included_cells():
    matrix = 'python = ["3.11"]\ntorch = ["2.14.1"]\ninclude = [{python = "3.10", torch = "2.9.1"}]'
    assert cells(matrix, python=["3.12", "3.13"]) == [
        ("3.12", "2.14.1", None),
        ("3.13", "2.14.1", None),
    ]


def test_a_flag_picks_from_a_matrix_made_of_include_alone():
    matrix = 'include = [{python = "3.11", torch = "2.9.1"}, {python = "3.12", torch = "2.14.1"}]'
    assert cells(matrix, python=["3.12"]) == [("3.12", "2.14.1", None)]


def test_impossible_cells_are_dropped_with_the_reason():
    result, targets = plan('python = ["3.12"]\ntorch = ["2.9.1", "2.14.1"]\ncuda = ["12.8"]')
    assert [target.cell.framework.version for target in targets] == ["2.9.1"]
    assert "torch 2.14.1 has no build for CUDA 12.8" in result.skipped[0].reason


def test_pairs_that_exist_are_kept():
    matrix = 'python = ["3.12"]\ntorch = ["2.13.0"]\ncuda = ["12.9"]'
    assert cells(matrix) == [("3.12", "2.13.0", "12.9")]
    matrix = 'python = ["3.12"]\ntorch = ["2.16.0"]\ncuda = ["13.2"]'
    assert plan(matrix, 'archs = ["8.8"]')[0].warnings == []


@pytest.mark.parametrize(
    ("matrix", "wheel", "message"),
    [
        ('torch = ["2.15.0"]\npython = ["3.10"]', "", "no build for Python 3.10"),
        ('torch = ["2.8"]\ncuda = ["12.8"]\nplatform = ["aarch64"]', "", "on aarch64 has no"),
        ('torch = ["2.14.1"]\npython = ["3.9"]', "", "no build for Python 3.9"),
        ('cuda = ["12.7"]', "", "there is no CUDA 12.7"),
        ('torch = ["2.9.1"]\ninclude = [{torch = "2.14.1", cuda = "12.8"}]', "", "include: torch"),
        ('cuda = ["13.0"]', 'archs = ["7.0"]', "can't compile for 7.0 (sm_70). It supports sm_75"),
        ('cuda = ["12.6"]', 'archs = ["12.0"]', "(sm_120). It supports sm_50 to sm_90"),
        ('torch = ["2.14.0", "2.14.1"]', "", "would share a file name"),
    ],
)
def test_what_cannot_be_built_is_refused_at_planning(matrix, wheel, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        plan(matrix, wheel)


def test_a_newer_version_is_tried_with_a_warning():
    result, targets = plan('torch = ["2.40.0"]\ncuda = ["15.0"]', 'archs = ["20.0"]')
    assert len(targets) == 1
    assert [("torch 2.40" in w, "CUDA 15.0" in w) for w in result.warnings] == [(1, 0), (0, 1)]


def test_version_data_can_be_overridden():
    top = 'compat.torch."2.14".cuda = ["12.8"]'
    assert cells('python = ["3.12"]\ntorch = ["2.14.1"]\ncuda = ["12.8"]', top=top) == [
        ("3.12", "2.14.1", "12.8")
    ]


def test_archs_come_from_the_flag_the_cell_the_wheel_or_the_stated_default():
    def archs(*arguments, **request):
        return [" ".join(map(str, target.archs)) for target in plan(*arguments, **request)[1]]

    matrix = 'cuda = ["12.6", "13.0"]'
    assert archs(matrix) == ["5.0 6.0 7.0 7.5 8.0 8.6 9.0+PTX", "7.5 8.0 8.6 9.0 10.0 12.0+PTX"]
    matrix += '\ninclude = [{ cuda = "13.0", archs = ["12.0"] }]'
    assert archs(matrix, 'archs = [8.6, "sm_80;9.0a", 80]') == ["8.0 8.6 9.0a", "12.0"]
    assert archs(matrix, 'archs = ["8.0"]', archs=["9.0"]) == ["9.0", "9.0"]


def test_only_cells_that_could_share_kernels_count_as_varying():
    def varying(*arguments, **request):
        return {target.varying_axes for target in plan(*arguments, **request)[1]}

    matrix = 'torch = ["2.13.0", "2.14.1"]\ncuda = ["13.0"]'
    assert varying(matrix) == varying(matrix, torch=["2.14.1"]) == {("torch",)}
    apart = 'include = [{torch = "2.9.1", cuda = "12.8"}, {torch = "2.14.1", cuda = "13.0"}]'
    assert varying(apart) == {()}


def test_wheels_are_chosen_by_name_recipe_or_source():
    def names(**request):
        return [target.name for target in plan("", "default = false", **request)[1]]

    with pytest.raises(ConfigError, match="default = false"):
        names()
    assert names(names=["OPS", "causal-conv1d"]) == ["ops", "causal-conv1d"]
    assert names(source="mamba_ssm==2.2.4") == ["mamba_ssm"]
    assert names(source="git+ssh://git@example.invalid/team/kernels.git@v1") == ["kernels"]
    with pytest.raises(ConfigError, match="Did you mean 'ops'"):
        names(names=["opps"])


def test_our_version_data_agrees_with_the_shared_research():
    file = REPOSITORY.parent / "shared/data/compat.json"
    if not file.exists():
        pytest.skip("../shared is absent")
    research, config = json.loads(file.read_text()), read_project(REPOSITORY, b"").config
    ours = {axis: table.entries(config) for axis, table in compat_tables().items()}
    for version, facts in research["torch"].items():
        if facts["python"]:
            assert set(facts["cuda"]) <= set(ours["torch"][version].cuda)
            assert set(facts["python"]) <= set(ours["torch"][version].python)
    assert {version: facts.max_gcc for version, facts in ours["cuda"].items()} == {
        version: facts["max_gcc"] for version, facts in research["cuda"].items()
    }
