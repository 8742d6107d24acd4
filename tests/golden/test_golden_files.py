"""Files that the first release wrote still open, and nothing in them is lost."""

import hashlib
import json
import shutil

from golden import DATA, invoke, new_project, read_json
from indexes import TOKEN, digests, pypiserver
from support import commit_all, make_wheel

PUBLISH = """
    [tool.wheelkiln.wheels.tiny]
    matrix = {{ torch = ["2.10.0"], cuda = ["13.0"] }}

    [tool.wheelkiln.publish]
    version-file = "VERSION"
    repository-url = "{main}"
    targets.own = {{ repository-url = "{own}", password-env = "TWINE_PASSWORD" }}
"""
NIGHTLY = {
    "pyproject.toml": """
        [tool.wheelkiln.inputs]
        flavour = "plain"
        repo-lib = "../lib"
        ref-lib = "main"
        repo-gone = "../gone"
        ref-gone = "main"

        [tool.wheelkiln.wheels.tiny]
        default = false

        [tool.wheelkiln.examples]
        gpus = 0
    """,
    "examples/a/test_ci.sh": "ls\n",
}


def index_files(folder):
    """Return each file's content by its path, less the landing page, whose design may change."""
    files = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
    assert files.pop("index.html")
    files.pop(".lock", None)
    contents = {
        name: read_json(path) if path.suffix == ".json" else path.read_bytes()
        for name, path in files.items()
    }
    # The first release wrote a null for each axis that a wheel lacks.
    contents["wheels.json"]["wheels"] = [
        {key: value for key, value in wheel.items() if value is not None}
        for wheel in contents["wheels.json"]["wheels"]
    ]
    return contents


def test_the_old_manifest_gives_the_old_static_index(tmp_path):
    project = new_project(tmp_path, {"pyproject.toml": ""})
    shutil.copytree(DATA / "wheelhouse", project.root / "wheelhouse")
    invoke(project, "index", "--output", tmp_path / "site")
    assert index_files(tmp_path / "site") == index_files(DATA / "site")


def test_the_old_static_index_grows_and_keeps_what_it_lists(tmp_path):
    site = shutil.copytree(DATA / "site", tmp_path / "site")
    project = new_project(tmp_path, {"pyproject.toml": ""})
    wheel = make_wheel(project.root / "wheelhouse", "zebra", "1.0", {})
    pure = next(
        entry
        for entry in read_json(DATA / "wheelhouse/manifest.json")["wheels"]
        if entry["name"] == "plain"
    )
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()
    entry = pure | {"name": "zebra", "file": wheel.name, "sha256": sha256}
    project.write({"wheelhouse/manifest.json": json.dumps({"schema": 1, "wheels": [entry]})})

    invoke(project, "index", "--output", site, "--base-url", "https://example.com/v{version}")

    *old, new = read_json(site / "wheels.json")["wheels"]
    assert old == read_json(DATA / "site/wheels.json")["wheels"]
    assert new["url"] == f"https://example.com/v1.0/{wheel.name}"
    pages = {name: page for name, page in index_files(DATA / "site").items() if "/tiny/" in name}
    assert pages and pages.items() <= index_files(site).items()


def test_the_old_bundle_gives_a_static_index(tmp_path):
    project = new_project(tmp_path, {"pyproject.toml": ""})
    invoke(project, "index", "--output", tmp_path / "site", "--bundle", DATA / "bundle")
    assert index_files(tmp_path / "site") == index_files(DATA / "site")


def test_the_old_bundle_is_resumed_with_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", TOKEN)
    bundle = shutil.copytree(DATA / "bundle", tmp_path / "bundle")
    with pypiserver(tmp_path / "pypi") as main, pypiserver(tmp_path / "own") as own:
        files = {"pyproject.toml": PUBLISH.format(main=main, own=own), "VERSION": "2.0\n"}
        project = new_project(tmp_path, files)
        commit_all(project.root)
        invoke(project, "publish", "--resume", bundle, "--dry-run")
        assert not [*(tmp_path / "pypi").iterdir(), *(tmp_path / "own").iterdir()]
        sent = invoke(project, "publish", "--resume", bundle)
    assert "No kernel of this release has run on a GPU" in sent.stdout
    manifest = read_json(DATA / "bundle/manifest.json")
    assert read_json(bundle / "manifest.json") == manifest
    for target in ("pypi", "own"):
        names = manifest["targets"][target]["files"]
        assert digests((tmp_path / target).iterdir()) == digests(bundle / name for name in names)


def test_the_old_nightly_record_is_replayed(tmp_path):
    """The repositories that it pinned don't exist here, so the values can only come from it."""
    project = new_project(tmp_path, NIGHTLY)
    commit_all(project.root)
    project.nox("nightly", "--replay", DATA / "nightly.json")
    assert read_json(project.root / ".wheelkiln/nightly.json") == read_json(DATA / "nightly.json")
    assert project.statuses == {"a": "passed"}
