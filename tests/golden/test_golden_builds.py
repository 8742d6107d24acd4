"""New builds keep old manifest entries, read old times, and write the same fields."""

import json
import shutil

from golden import DATA, field_types, new_project, read_json
from support import PYTHON, Project, commit_all

EVERY_OUTCOME = f"""
    [tool.wheelkiln.tests]
    command = "python -c 'import tiny._C'"

    [tool.wheelkiln.ext]
    cell.python = "{PYTHON}"

    [tool.wheelkiln.examples]
    retries = 1
    overrides.too-big.gpus = 4
    overrides.slow = {{ timeout = "1s", retries = 0 }}
"""
EXAMPLES = {
    "failing": "exit 3",
    "flaky": "test -e tried || { touch tried; exit 1; }",
    "passing": "ls",
    "slow": "sleep 60",
    "too-big": "ls",
}


def assert_same_fields(project, name):
    new = read_json(project.root / ".wheelkiln/report.json")
    old = read_json(DATA / f"reports/{name}.json")
    for job in old["jobs"]:
        # The only one is for a script that tests nothing, which is now a status.
        job.pop("warnings", None)
    assert new["schema"] == old["schema"]
    assert [job["status"] for job in new["jobs"]] == [job["status"] for job in old["jobs"]]
    assert field_types(new) == field_types(old)


def test_a_build_keeps_old_manifest_entries_and_fields_that_it_does_not_know(tmp_path):
    project = new_project(tmp_path, {}).package("pure").configure()
    path = shutil.copytree(DATA / "wheelhouse", project.root / "wheelhouse") / "manifest.json"
    old = read_json(path) | {"signed-by": "a later version"}
    tested = next(entry for entry in old["wheels"] if "tested" in entry)
    for part in (tested, tested["source"], tested["compilers"], tested["tested"][0]):
        part["unknown"] = {"kept": [1, None]}
    path.write_text(json.dumps(old))

    project.build()

    new = read_json(path)
    [added] = [entry for entry in new["wheels"] if entry["file"] == "tiny-1.0-py3-none-any.whl"]
    new["wheels"].remove(added)
    assert new == old
    plain = next(entry for entry in old["wheels"] if entry["name"] == "plain")
    assert added.keys() >= plain.keys() - {"torch"}


def test_old_times_balance_the_shards_and_outlast_new_ones(tmp_path):
    """Dealt out in turn, as they are without times, the first share would hold two files."""
    times = (DATA / "times.json").read_bytes()
    project = new_project(tmp_path, {"wheelkiln-times.json": times, ".wheelkiln/times.json": times})
    project.package("c").configure().write({"csrc/slow.cpp": "int slow;\n"})
    project.build("--shard", "1/2")
    assert project.jobs[0]["shard"] == {"index": 1, "count": 2, "files": ["csrc/slow.cpp"]}
    assert_same_fields(project, "shard")

    old, new = json.loads(times), read_json(project.root / ".wheelkiln/times.json")
    assert field_types(new) == field_types(old)
    new["wheels"]["tiny"]["csrc/slow.cpp"] = old["wheels"]["tiny"]["csrc/slow.cpp"]
    assert new == old


def test_old_times_name_files_from_the_packages_folder(tmp_path):
    project = new_project(tmp_path, {"wheelkiln-times.json": (DATA / "times.json").read_bytes()})
    Project(project.root / "ops").package("c").write({"csrc/slow.cpp": "int slow;\n"})
    project.configure('source = "ops"').build("--shard", "1/2")
    assert project.jobs[0]["shard"]["files"] == ["ops/csrc/slow.cpp"]


def test_a_report_has_the_same_fields_for_every_outcome(tmp_path):
    project = new_project(tmp_path, {".gitignore": "wheelhouse\ntried\n"})
    project.package("c").configure(EVERY_OUTCOME).examples(EXAMPLES)
    commit_all(project.root)
    project.nox("ci", "--all", succeeds=False)
    assert_same_fields(project, "ci")

    project.build()
    assert_same_fields(project, "up-to-date")

    project.configure('before-build = "exit 1"\n' + EVERY_OUTCOME).nox("tests", succeeds=False)
    assert_same_fields(project, "blocked")
