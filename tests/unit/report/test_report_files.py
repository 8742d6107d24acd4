"""Each badge has a file of its own, and a run's logs last as long as the run."""

import json
import os
import subprocess
import sys
from pathlib import Path

from wheelkiln.model.plan import Job
from wheelkiln.model.results import JobRecord, JobResult
from wheelkiln.report.badges import write_badges
from wheelkiln.report.files import new_log_folder


def badges_of(root, names):
    """Return each example's badge file, where only the first example has failed."""
    results = []
    for name in names:
        job = Job(name, "example", name, {}, [], "", title=name)
        status = "passed" if results else "failed"
        fields = {"status": status, "detail": "", "seconds": 0, "log": None, "repeat": ""}
        results.append(JobResult(job, JobRecord(**job.info(), **fields, gpus=0)))
    (root / ".wheelkiln").mkdir(exist_ok=True)
    write_badges(root, results)
    badges = {path.stem: json.loads(path.read_text()) for path in root.glob(".wheelkiln/badges/*")}
    red = {badge["label"] for badge in badges.values() if badge["color"] == "red"}
    assert red == {"nightly", f"example {names[0]}"} and len(badges) == len(names) + 1
    return {badge["label"].removeprefix("example "): stem for stem, badge in badges.items()}


def test_names_that_shared_a_badge_file_get_one_each(tmp_path):
    names = ["a/b", "a-b", "a b", "中文", "模型", "x" * 200 + "1", "x" * 200 + "2", "nlp/gpt"]
    files = badges_of(tmp_path, names)
    assert (files["a-b"], files["nlp/gpt"]) == ("example-a-b", "example-nlp-gpt")
    assert badges_of(tmp_path, names[::-1]) == files
    assert badges_of(tmp_path, ["中文"])["中文"] == "example-"


def test_names_that_differ_in_case_get_a_file_each_on_a_disk_that_ignores_case(
    tmp_path, monkeypatch
):
    def exists_in_any_case(path):
        return path.name.lower() in map(str.lower, os.listdir(path.parent))

    monkeypatch.setattr(Path, "exists", exists_in_any_case)
    files = badges_of(tmp_path, ["gpt", "GPT"])
    assert files["gpt"].lower() != files["GPT"].lower()


def test_short_runs_keep_a_long_runs_log_and_delete_their_own(tmp_path):
    def ended_run():
        folder = tmp_path / "logs" / f"3000-{os.urandom(4).hex()}"
        folder.mkdir()
        os.utime(folder, (2e9, 2e9))

    script = (
        "import pathlib, sys; from wheelkiln.report.files import new_log_folder; "
        "print(new_log_folder(pathlib.Path(sys.argv[1])), flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as long_run:
        folder = Path(long_run.stdout.readline().strip())
        for _ in range(12):
            ended_run()
        new_log_folder(tmp_path)
        assert folder.is_dir() and len(list(tmp_path.glob("logs/3000-*"))) == 9
        # It is the last to write, so its logs are the newest, although it started first.
        (folder / "job.log").touch()
        os.utime(folder / "job.log", (2.1e9, 2.1e9))
    new_log_folder(tmp_path)
    assert folder.is_dir()
    os.utime(folder / "job.log", (0, 0))
    ended_run()
    new_log_folder(tmp_path)
    assert not folder.exists()
