"""What a merged wheel holds, and how it behaves once it is installed."""

import pytest
from merged_project import BETWEEN, FILES, NEW, OLD, SETUP_PY, MergedProject, User
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from support import OTHER_PYTHON, PYTHON

from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.cells import make_cell
from wheelkiln.steps.check import check
from wheelkiln.steps.checks.base import Subject
from wheelkiln.wheels.filenames import read_metadata
from wheelkiln.wheels.merged import held_build
from wheelkiln.wheels.wheelfile import open_wheel


def user_with(tmp_path, torch, project):
    return User(tmp_path / torch, f"torch=={torch}", project.merged_wheel)


@pytest.mark.parametrize(("torch", "minor"), [(OLD, 12), (NEW, 14)])
def test_every_way_of_loading_gets_the_installed_torchs_build(built, tmp_path, torch, minor):
    user = user_with(tmp_path, torch, built)
    before = sorted(user.folder.rglob("*"))
    assert user.run("import tiny; print(tiny.minors(), tiny.__doc__)") == (
        f"{{{minor}}} A docstring, which must stay first."
    )
    beside = "import sys, tiny_cuda; print(tiny_cuda.answer(), 'torch' in sys.modules)"
    assert user.run(beside) == f"{minor} False"
    assert sorted(user.folder.rglob("*")) == before


def test_it_requires_exactly_the_versions_that_it_holds(built):
    [text] = parse_email(read_metadata(built.merged_wheel))[0]["requires_dist"]
    versions = [
        "2.11.0",
        "2.12.0a0+nv",
        "2.12.0",
        "2.12.1+cu130",
        "2.13.0",
        "2.14.1",
        "2.15.0",
        "2.15.0rc1",
    ]
    allowed = Requirement(text).specifier.filter(versions, prereleases=True)
    assert list(allowed) == ["2.12.0a0+nv", "2.12.0", "2.12.1+cu130", "2.14.1"]


@pytest.mark.parametrize("module", ["tiny", "tiny_cuda", "tiny._C"])
def test_under_another_torch_the_error_says_what_to_do(built, tmp_path, module):
    output = user_with(tmp_path, BETWEEN, built).run(f"import {module}")
    error = output.partition("\nImportError: ")[2]
    assert error.startswith(f"tiny has no build for torch {BETWEEN} for the CPU. This wheel holds")
    assert "\n  torch 2.12\n  torch 2.14\n" in error and "--no-binary tiny" in error


def test_without_torch_the_error_says_so(built, tmp_path):
    output = User(tmp_path / "user", built.merged_wheel).run("import tiny")
    assert "ImportError: tiny needs torch, which is not installed" in output


def test_a_child_process_chooses_for_itself(built, tmp_path):
    old, new = (user_with(tmp_path, torch, built) for torch in (OLD, NEW))
    child = [str(new.python), "-I", "-c", "import tiny_cuda; print(tiny_cuda.answer())"]
    assert old.run(f"import subprocess, tiny; tiny.minors(); subprocess.run({child})") == "14"


def test_one_build_of_it_can_be_checked_with_no_project(built, steps, tmp_path):
    wheel = open_wheel(built.merged_wheel, tmp_path / "contents")
    target, toolchain, options = steps.set_up({"torch": OLD})
    subject = Subject(held_build(wheel, target.cell), target, toolchain, options)
    names = ["install", "symbols", "import"]
    assert check(subject, steps, names).statuses == dict.fromkeys(names, "passed")
    with pytest.raises(WheelkilnError, match=r"holds the builds torch2\.12, torch2\.14"):
        held_build(wheel, make_cell({"torch": BETWEEN}))


def test_the_manifest_lists_its_cells_and_a_second_run_repeats_nothing(merged):
    [entry] = [entry for entry in merged.manifest if "holds" in entry]
    assert [held["cell"]["torch"] for held in entry["holds"]] == [OLD, NEW]
    assert entry["version"] == "1.0" and set(entry["cell"]) == {"python", "platform"}
    assert entry["checks"] == dict.fromkeys(
        ["twine", "install", "import", "modules", "test-command"], "passed"
    )
    merged.build()
    assert [job["up_to_date"] for job in merged.jobs] == [True] * 3

    before = merged.merged_wheel.read_bytes()
    merged.merged_wheel.unlink()
    merged.build()
    assert merged.merged_wheel.read_bytes() == before


def test_test_command_runs_against_it_in_every_cell(project):
    fails_when_merged = """
        import importlib.util, torch
        assert not (importlib.util.find_spec("_tiny_variants") and "2.14" in torch.__version__)
    """
    project = MergedProject(project.root).create().write({"check.py": fails_when_merged})
    assert f"under tiny py{PYTHON} torch{NEW} x86_64, check 'test-command'" in project.fail()
    assert len(project.wheels) == 2


def test_a_module_that_one_cell_lacks_is_missing_only_there(project, tmp_path):
    setup = SETUP_PY.replace('beside.c")]', 'beside.c")][: 2 if MINOR == "14" else 1]')
    project = MergedProject(project.root).create().write({"setup.py": setup, "check.py": ""})
    assert "only some cells of tiny have tiny_cuda." in project.fail()
    table = (project.root / "pyproject.toml").read_text()
    accepting = table.replace("[tool.wheelkiln]", '[tool.wheelkiln]\naccept = ["partial-files"]')
    project.write({"pyproject.toml": accepting}).build()
    assert user_with(tmp_path, NEW, project).run("import tiny_cuda") == ""
    output = user_with(tmp_path, OLD, project).run("import tiny_cuda")
    assert "ModuleNotFoundError: No module named 'tiny_cuda'" in output


def test_pythons_that_hold_other_cells_get_their_own_abi3_wheels(project):
    low, high = sorted([PYTHON, OTHER_PYTHON])
    setup = SETUP_PY.replace("define_macros", "py_limited_api=True, define_macros")
    config = "[bdist_wheel]\npy_limited_api = cp310\n"
    project.write(FILES | {"setup.py": setup, "setup.cfg": config}).configure(f"""
        merge = true
        matrix.python = ["{low}", "{high}"]
        matrix.torch = ["{OLD}", "{NEW}"]
        matrix.exclude = [{{ python = "{high}", torch = "{OLD}" }}]
    """).build()
    tags = [wheel.name.split("-")[2:4] for wheel in project.wheels if "+" not in wheel.name]
    assert tags == [[f"cp{python.replace('.', '')}", "abi3"] for python in (low, high)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("merge = true", "a cell of this matrix has neither"),
        ("share-device-code = true", "Add merge = true"),
        (
            'merge = true\nmatrix.python = ["3.13"]\nmatrix.cuda = ["13.0"]\n'
            'matrix.include = [{ torch = "2.13" }, { jax = "0.10", python = "3.12" }]',
            "requires one framework",
        ),
    ],
)
def test_what_cannot_be_merged_is_refused_before_any_build(project, table, message):
    assert message in project.package("pure").configure(table).invoke("plan", "--all").stderr
