"""A wheel must hold its source's files as `patches` and `before-build` left them."""

import shutil

import pytest
from small_backend import backend_files
from support import make_wheel, write_files

from wheelkiln.sources.changes import SourceChanges

pytestmark = pytest.mark.offline

PATCH = "--- a/tiny/core.py\n+++ b/tiny/core.py\n@@ -1 +1 @@\n-X = 'bug'\n+X = 'fixed'\n"


@pytest.mark.parametrize(
    "key", ['patches = ["fix.patch"]', "before-build = 'echo X = 1 > tiny/core.py'"]
)
def test_a_ready_made_wheel_is_refused(project, tmp_path, key):
    old = {"tiny/core.py": "X = 'bug'\n"}
    ready = make_wheel(tmp_path, "tiny", "1.0", old)
    download = f"return os.path.basename(__import__('shutil').copy({str(ready)!r}, folder))"
    table = f'[tool.wheelkiln]\nruntime = "host"\n[tool.wheelkiln.wheels.tiny]\n{key}'
    output = project.write(backend_files(download, table) | old | {"fix.patch": PATCH}).fail()
    assert "holds tiny/core.py as it was before" in output and "force-build variable" in output
    assert not project.wheels


def missing(tmp_path, original, changes, in_wheel, generated=()):
    """Return what a wheel lacks of `changes`, in which None deletes a file."""
    write_files(tmp_path / "original", original)
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    for name, content in changes.items():
        if content is None:
            (copy / name).unlink()
        else:
            write_files(copy, {name: content})

    found = SourceChanges(tmp_path / "original", copy)
    write_files(copy, dict(generated))
    return found.missing_from(make_wheel(tmp_path, "tiny", "1.0", in_wheel))


@pytest.mark.parametrize(
    ("name", "old", "new", "member"),
    [
        ("src/tiny/a.py", "old", "new", "tiny/a.py"),
        ("lib/a.py", "old", "new", "tiny/a.py"),
        ("bin/tool", "old", "new", "tiny-1.0.data/scripts/tool"),
        ("tiny/__init__.py", "", "new", "tiny/__init__.py"),
        ("tiny/a.py", "old", "", "tiny/a.py"),
        ("tiny/a.py", "old", None, "tiny/a.py"),
    ],
)
def test_an_old_file_is_found_wherever_the_backend_put_it(tmp_path, name, old, new, member):
    assert missing(tmp_path, {name: old}, {name: new}, {member: old}) == [name]


def test_a_file_that_the_build_changed_back_is_found(tmp_path):
    old = {"tiny/version.py": "old"}
    written = old | {"build/lib/tiny/version.py": "old"}
    assert missing(tmp_path, old, {"tiny/version.py": "new"}, old, written) == ["tiny/version.py"]


@pytest.mark.parametrize(
    ("original", "changes", "in_wheel", "generated"),
    [
        pytest.param({"t/a.py": "1"}, {"t/a.py": "2"}, {"t/a.py": "3"}, {}, id="converted"),
        pytest.param(
            {"t/a.py": "1", "u/a.py": "1"}, {"u/a.py": "2"}, {"t/a.py": "1"}, {}, id="equal files"
        ),
        pytest.param(
            {"x/t/a.py": "1"}, {"x/t/a.py": None, "t/a.py": "1"}, {"t/a.py": "1"}, {}, id="moved"
        ),
        pytest.param(
            {"t/a.c": "1"}, {"t/a.c": None}, {"t/a.c": "1"}, {"t/a.c": "1"}, id="generated again"
        ),
        pytest.param(
            {"tests/__init__.py": ""},
            {"tests/__init__.py": None},
            {"t/__init__.py": ""},
            {},
            id="empty",
        ),
    ],
)
def test_a_wheel_from_the_changed_source_passes(tmp_path, original, changes, in_wheel, generated):
    assert missing(tmp_path, original, changes, in_wheel, generated) == []
