"""Test results follow a wheel's bytes, and a damaged manifest is named."""

import hashlib
import json
import random
import shutil

import pytest
from support import REPOSITORY, Project

from wheelkiln.errors import WheelkilnError
from wheelkiln.system.formats import from_json
from wheelkiln.wheels.manifest import ImageUsed, ManifestEntry, SuiteRun
from wheelkiln.wheels.wheelhouse import Wheelhouse

OLD_WHEELHOUSE = REPOSITORY / "tests/golden/data/wheelhouse"
OLD_ENTRY = json.loads((OLD_WHEELHOUSE / "manifest.json").read_text())["wheels"][0]


def build(root, content, python="3.11"):
    """Add a wheel with these bytes, as a new run would, and return its entry."""
    fields = {"sha256": hashlib.sha256(content).hexdigest(), "cell": {"python": python}}
    entry = from_json(OLD_ENTRY | fields, ManifestEntry)
    (root / "built").write_bytes(content)
    Wheelhouse(root).add(root / "built", entry)
    return entry


def has_failed(root, entry):
    return Wheelhouse(root).failed_tests().explain(entry) is not None


def suite_run(status, image=None, id="1"):
    used = ImageUsed(name=image, id=id) if image else None
    return SuiteRun(runtime="container" if image else "host", image=used, status=status)


@pytest.mark.parametrize("seed", range(10))
def test_bytes_count_as_failed_until_they_pass_in_the_same_cell_and_place(tmp_path, seed):
    rng, failures = random.Random(seed), set()
    for step in range(40):
        content, python = rng.choice([b"a", b"b"]), rng.choice(["3.11", "3.12"])
        entry = build(tmp_path, content, python)
        assert has_failed(tmp_path, entry) == any(key[0] == content for key in failures)
        image = rng.choice([None, "image"])
        status = rng.choice(["passed"] * 8 + ["failed", "timeout", "unfinished"])
        Wheelhouse(tmp_path).record_test(entry, suite_run(status, image, id=str(step)))
        (failures.discard if status == "passed" else failures.add)((content, python, image))
        match rng.randrange(4):
            case 0:
                shutil.rmtree(tmp_path / "wheelhouse")
            case 1:
                (tmp_path / "wheelhouse" / entry.file).unlink()
                Wheelhouse(tmp_path).reconcile()


def test_the_manifest_alone_keeps_results_through_a_rebuild(tmp_path):
    runs = [suite_run("passed"), suite_run("failed", "image")]
    entry = build(tmp_path, b"a")
    for run in runs:
        Wheelhouse(tmp_path).record_test(entry, run)
    shutil.rmtree(tmp_path / ".wheelkiln")
    build(tmp_path, b"a")
    assert Wheelhouse(tmp_path).entries()[0].tested == runs


@pytest.mark.parametrize("statuses", [("failed", "passed"), ("passed", "failed")])
def test_one_runners_pass_does_not_hide_anothers_failure(tmp_path, statuses):
    entry, gathering = build(tmp_path, b"a"), Wheelhouse(tmp_path)
    for status in statuses:
        gathering.record_remote_test(entry, suite_run(status))
    assert has_failed(tmp_path, entry)
    Wheelhouse(tmp_path).record_remote_test(entry, suite_run("passed"))
    assert not has_failed(tmp_path, entry)


@pytest.mark.parametrize("field", sorted(OLD_ENTRY.keys() - {"torch"}))
def test_an_entry_that_lacks_a_field(tmp_path, field):
    entry = {key: value for key, value in OLD_ENTRY.items() if key != field}
    Project(tmp_path).write(
        {"wheelhouse/manifest.json": json.dumps({"schema": 1, "wheels": [entry]})}
    )
    with pytest.raises(WheelkilnError, match=f"wheelhouse/manifest.json is damaged .*{field}"):
        Wheelhouse(tmp_path).entries()


def test_users_see_no_traceback_for_an_entry_that_lacks_a_field(project):
    manifest = json.dumps({"schema": 1, "wheels": [{"file": OLD_ENTRY["file"]}]})
    project.package("pure").configure().write({"wheelhouse/manifest.json": manifest})
    assert "wheelhouse/manifest.json is damaged" in project.fail()
    assert "wheelhouse/manifest.json is damaged" in project.invoke("index").stderr
