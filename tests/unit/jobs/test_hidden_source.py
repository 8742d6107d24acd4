"""Tests can import a package only from its wheel, whatever the project's layout."""

import pytest
from support import make_wheel, write_files

from wheelkiln.steps.checks.hidden_source import hide_package_source
from wheelkiln.steps.checks.packages import has_code

SHIPPED = {"demo/__init__.py": "import helpers\n"}
KEPT = ["conftest.py", "check.py", "tests/demo/cases.py", "tests/helpers.py", "tools/helpers.py"]


@pytest.mark.parametrize(
    "hidden",
    [
        ["demo/__init__.py", "demo/forgotten/ops.py", "demo/_C.so", "helpers.py"],
        ["src/demo/__init__.py", "src/demo/ops/__init__.py", "src/second/__init__.py"],
        ["python/lib/demo/__init__.py", "python/lib/helpers/__init__.py"],
        ["demo.py"],
        ["renamed/__init__.py"],
    ],
    ids=["flat", "src", "deep", "one module", "package-dir"],
)
def test_the_package_goes_and_the_tests_stay(tmp_path, hidden):
    copy, kept = tmp_path / "copy", [*KEPT, "demo/data.txt", "demo/tests/test_inside.py"]
    write_files(copy, dict.fromkeys(kept, "") | dict.fromkeys(hidden, "import helpers\n"))
    hide_package_source(copy, copy, make_wheel(tmp_path, "demo", "1", SHIPPED))
    left = [str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()]
    assert sorted(left) == sorted(kept)


def test_a_projects_folder_may_be_named_like_its_package(tmp_path):
    copy = tmp_path / "copy"
    write_files(copy, dict.fromkeys(["demo/setup.py", "demo/check.py", "demo/demo/ops.py"], ""))
    hide_package_source(copy, copy / "demo", make_wheel(tmp_path, "demo", "1", SHIPPED))
    assert sorted(path.name for path in copy.rglob("*.py")) == ["check.py", "setup.py"]


@pytest.mark.parametrize(
    ("file", "is_code"),
    [
        ("space/part/ops.py", True),
        ("demo-1.data/purelib/demo.py", True),
        ("demo-1.data/scripts/tool", True),
        ("tests/test_a.py", False),
        ("demo/README", False),
    ],
)
def test_what_counts_as_code(tmp_path, file, is_code):
    assert has_code(make_wheel(tmp_path, "demo", "1", {file: ""})) == is_code
