"""Whatever is wrong, not a byte is sent."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from indexes import digests
from support import commit_all, github_event, write_files

from wheelkiln.model.cell import this_platform


def edit_manifest(release, change):
    path = release.root / "wheelhouse/manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest["wheels"])
    path.write_text(json.dumps(manifest))


def test_every_fault_of_the_wheelhouse_is_named(release, index):
    def spoil(entries):
        entries[1]["checks"]["import"] = "failed"

    release.wheels[0].write_bytes(b"other")
    edit_manifest(release, spoil)
    output = release.publish(status=1)
    for problem in ("sha256 is not", "the check 'import'"):
        assert problem in output

    def outdate(entries):
        entries[0]["version"] = "0.9"
        entries[1]["archs"] = ["8.0"]

    edit_manifest(release, outdate)
    output = release.publish("--force", status=1)
    for problem in ("is 0.9, and not 1.0", "built for 8.0"):
        assert problem in output
    commit_all(release.root)
    edit_manifest(release, lambda entries: entries.pop(0))
    output = release.publish("--force", status=1)
    assert "built from the commit" in output and "not in the manifest" in output
    assert index.requests == []


def test_a_local_version_is_refused_before_any_request(release, index):
    commit_all(release.write({"VERSION": "1.1+mine"}).root)
    assert "PyPI takes no local version" in release.publish(status=1)
    assert index.requests == []


def test_linux_x86_64_is_refused_before_any_request(fresh, index):
    backend = (fresh.create().root / "backend.py").read_text()
    native = backend.replace("-none-any", f"-none-linux_{this_platform()}")
    commit_all(fresh.write({"backend.py": native}).aim(index.url, "sdist = false").root)
    fresh.build()
    assert "PyPI takes no linux_" in fresh.publish("--force", status=1)
    assert index.requests == []


def test_one_file_over_the_limit_stops_all(release, index):
    largest = max(release.wheels, key=lambda path: path.stat().st_size)
    release.aim(index.url, f'sdist = false\nmax-file-size = "{largest.stat().st_size - 1}"')
    output = release.publish(status=1)
    assert f"{largest.name}: it is" in output and "max-file-size" in output
    assert index.requests == []


def test_two_cells_with_one_name_and_different_bytes_collide(release, index):
    first, second = release.wheels[:2]
    twin = shutil.copy(second, first.with_name(first.name.replace("-1.0-", "-1.0.0-")))
    sha256 = digests([second])[second.name]
    edit_manifest(release, lambda entries: entries[1].update(file=twin.name, sha256=sha256))
    assert "a collision: tiny py3." in release.publish(status=1)
    assert index.requests == []


def test_the_same_name_with_other_bytes_on_the_index(release, index):
    (index.folder / release.wheels[1].name).write_bytes(b"another build")
    assert "with other bytes" in release.publish(status=1)
    assert index.uploads == []


def test_the_projects_size_and_the_releases_age(release, index):
    date = datetime.now(UTC) - timedelta(days=15)
    file = {"filename": "tiny-1.0-cp39-cp39-win_amd64.whl", "url": "a", "size": 10**6}
    file |= {"hashes": {}, "upload-time": date.isoformat()}
    page = json.dumps({"meta": {"api-version": "1.1"}, "name": "tiny", "files": [file]}).encode()
    kind = {"Content-Type": "application/vnd.pypi.simple.v1+json"}
    index.intercept = lambda handler, _: handler.reply(200, page, kind) or True
    assert "over 14 days old" in release.publish(status=1)
    release.aim(index.url, 'sdist = false\nmax-project-size = "1MB"')
    assert "would hold 1 MB" in release.publish(status=1)
    assert index.uploads == []


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("TWINE_PASSWORD", "", "no credentials"), ("TWINE_REPOSITORY", "other", "Only the table")],
)
def test_credentials(release, index, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    assert message in release.publish("--dry-run", status=1)
    assert index.uploads == []


def test_dry_runs_check_everything_and_give_the_same_bytes(release, index):
    output = release.aim(index.url).publish("--dry-run")
    first = release.bundled
    assert len(first) == 3 and all(f"{sha}  {name}" in output for name, sha in first.items())
    assert f"{index.url} would get 3 files" in release.invoke("--dry", "publish").stdout
    assert release.bundled == first and index.uploads == []
    assert release.jobs[0]["status"] == "skipped"


def test_an_unchanged_version_that_is_out_exits_0(release, index):
    write_files(
        index.folder, dict.fromkeys([*(w.name for w in release.wheels), "tiny-1.0.tar.gz"], "")
    )
    commit_all(release.write({"VERSION": "# a comment\n1.0\n"}).root)
    assert "nothing to publish: 1.0 is on the index already" in release.publish()
    assert index.uploads == []


def test_a_dirty_tree(release, index, monkeypatch, tmp_path):
    release.write({"tiny/new.py": ""})
    assert "nothing to publish: the tree is dirty (tiny/new.py)" in release.publish()
    assert "dirty" in release.publish("--force", status=1)
    github_event(monkeypatch, tmp_path, "push", ref="refs/tags/v1.0")
    assert "a release is due, but the tree is dirty" in release.publish(status=1)
    assert index.uploads == []
