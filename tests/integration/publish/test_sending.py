import base64
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from indexes import FAULTS, TOKEN, devpi
from support import commit_all, git, github_event, wait_until, write_files

QUICK = 'wait = "2s"\ntimeout = "8s"'
REQUESTS = 6
"""The index's front page and the package's, three uploads, and the package's page again."""


def assert_installs(folder, index_url):
    pip = [sys.executable, "-m", "pip", "--isolated", "install", "-q", "--only-binary=:all:"]
    subprocess.run([*pip, "--target", folder, "--index-url", index_url, "tiny==1.0"], check=True)
    assert (folder / "tiny/__init__.py").exists()


def test_a_release_to_pypiserver(release, index):
    assert "sent 3 files" in release.aim(index.url).publish()
    assert index.files() == release.bundled and len(index.uploads) == 3
    assert index.uploads[-1] == "tiny-1.0.tar.gz" and len(index.requests) == REQUESTS

    assert "every file is there" in release.publish()
    shutil.rmtree(release.root / ".wheelkiln")
    assert "every file is there" in release.publish()
    assert len(index.uploads) == 3 and git(release.root, "status", "-s") == ""


def test_a_release_to_devpi_with_a_pypirc(release, tmp_path, monkeypatch):
    with devpi(tmp_path / "devpi") as url:
        pypirc = f"[distutils]\nindex-servers = a\n[a]\nrepository = {url}\n"
        write_files(tmp_path, {".pypirc": f"{pypirc}username = team\npassword = {TOKEN}"})
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("TWINE_PASSWORD")
        assert "sent 2 files" in release.aim(url, "sdist = false").publish()
        assert "every file is there" in release.publish()
        assert_installs(tmp_path / "site", f"{url}+simple/")


def test_with_no_base_exactly_the_files_that_the_index_lacks_are_sent(
    release, index, monkeypatch, tmp_path
):
    github_event(monkeypatch, tmp_path, "schedule")
    write_files(index.folder, {"tiny-2.0.tar.gz": ""})
    assert "lower than 2.0" in release.aim(index.url).publish(status=1)
    shutil.copy(release.wheels[0], index.folder)
    release.publish()
    assert index.uploads == [release.wheels[1].name, "tiny-1.0.tar.gz"]
    commit_all(release.root)
    assert "1.0 is on the index already" in release.publish()


def test_a_bundle_finishes_a_release_after_later_commits(release, index, tmp_path, monkeypatch):
    index.intercept = lambda *_: "403" if len(index.uploads) > 1 else None
    release.aim(index.url)
    assert "repeat: invoke publish --resume .wheelkiln/releases/1.0-" in release.publish(status=1)
    index.intercept = lambda *_: None
    files, bundle = release.bundled, shutil.move(release.bundle, tmp_path / "artifact")
    release.forget_wheels()
    commit_all(release.write({"VERSION": "1.1.dev0"}).root)

    sdist = bundle / "tiny-1.0.tar.gz"
    content = sdist.read_bytes()
    sdist.write_bytes(b"")
    assert "sha256 is not the bundle's" in release.publish("--resume", bundle, status=1)
    sdist.write_bytes(content)
    assert "no release bundle" in release.publish("--resume", tmp_path, status=1)
    assert "sent 2 files" in release.publish("--resume", bundle)
    assert index.files() == files
    github_event(monkeypatch, tmp_path, "pull_request")
    assert "never publishes" in release.publish("--resume", bundle, status=1)


def test_an_index_that_stays_stale_gives_unconfirmed(release, index):
    index.intercept = lambda h, _: h.path == "/simple/tiny/" and (h.reply(404) or True)
    assert "unconfirmed" in release.aim(index.url, 'sdist = false\nwait = "1s"').publish(status=1)
    assert index.files() == release.bundled


def test_ci_publishes_last_and_only_in_ci(release, index, monkeypatch, tmp_path):
    before = git(release.root, "rev-parse", "HEAD^")
    release.nox("ci")
    assert release.jobs[-1]["status"] == "skipped"
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/main", before=before)
    commit_all(release.examples({"a": "exit $CODE"}).root)
    release.configure('matrix = {}\n[tool.wheelkiln.examples]\npass-env = ["CODE"]')
    release.aim(index.url, "sdist = false")
    monkeypatch.setenv("CODE", "1")
    release.nox("ci", succeeds=False)
    assert release.jobs[-1]["status"] == "blocked" and index.uploads == []
    monkeypatch.setenv("CODE", "0")
    release.nox("ci")
    assert index.files() == release.bundled and len(index.uploads) == 1


def test_the_token_is_in_no_argument_list_log_or_report(release, index, tmp_path, monkeypatch):
    pypirc = f"[distutils]\nindex-servers = a\n[a]\nrepository = {index.url}\npassword = {TOKEN}"
    write_files(tmp_path, {".pypirc": pypirc})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(release.root / ".wheelkiln/summary.md"))
    monkeypatch.delenv("TWINE_PASSWORD")
    seen = []

    def look_and_refuse(handler, _):
        if handler.command == "POST":
            seen.extend(" ".join(p.cmdline()) for p in psutil.Process().children(recursive=True))
            return "403"
        return None

    index.intercept = look_and_refuse
    output = release.publish(status=1)
    assert "no, Basic *** ***" in output and any("twine" in line for line in seen)
    written = [p.read_bytes() for p in release.root.glob(".wheelkiln/**/*") if p.is_file()]
    everything = b"".join([output.encode(), *map(str.encode, seen), *written])
    assert TOKEN.encode() not in everything
    assert base64.b64encode(f"__token__:{TOKEN}".encode()) not in everything


def kill_at_request(release, index, is_the_one, after):
    """With SIGKILL, before the server has the request or before its answer is passed on."""
    killed = threading.Event()

    def intercept(handler, body):
        if killed.is_set() or not is_the_one(handler):
            return None
        if after:
            index.forward(handler, body)
        process.kill()
        killed.set()
        return "reset"

    index.intercept = intercept
    process = release.fork("invoke", "publish")
    process.wait()
    assert killed.is_set()


def kill_in_phase(release, phase):
    shutil.rmtree(release.root / ".wheelkiln/logs")
    process = release.fork("invoke", "publish")
    logs = lambda: release.root.glob(".wheelkiln/logs/*/publish.log")  # noqa: E731
    wait_until(lambda: any(phase in log.read_text() for log in logs()))
    process.kill()
    process.wait()


def assert_a_second_run_finishes(release, index):
    index.intercept = lambda *_: None
    release.publish()
    assert index.files() == release.bundled and len(index.files()) == 3


def test_one_release_that_is_killed_again_and_again(release, index):
    release.aim(index.url)
    kill_in_phase(release, "building the sdist")
    kill_in_phase(release, "checking the release")
    for after in (False, *[True] * 3):
        kill_at_request(release, index, lambda handler: handler.command == "POST", after)
    assert_a_second_run_finishes(release, index)
    assert len(index.uploads) == 4


def test_one_release_in_which_every_upload_goes_wrong(release, index):
    faults = ["false no", "429", "reset after", "false yes", "502 after"]
    index.intercept = lambda h, _: faults.pop(0) if h.command == "POST" and faults else None
    assert "sent 3 files" in release.aim(index.url, QUICK).publish()
    assert index.files() == release.bundled and not faults


@pytest.mark.exhaustive
@pytest.mark.parametrize("phase", ["checking the wheelhouse", "the sdist", "checking the release"])
def test_killed_in_each_phase(release, index, phase):
    kill_in_phase(release.aim(index.url), phase)
    assert_a_second_run_finishes(release, index)


@pytest.mark.exhaustive
@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("number", range(1, REQUESTS + 1))
def test_killed_at_each_request(release, index, number, after):
    release.aim(index.url)
    kill_at_request(release, index, lambda _: len(index.requests) == number, after)
    assert_a_second_run_finishes(release, index)


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("number", range(1, REQUESTS + 1))
def test_each_request_fails_in_each_way(release, index, number, fault):
    index.intercept = lambda *_: fault if len(index.requests) == number else None
    done = release.aim(index.url, QUICK).invoke("publish")
    assert "a bug in" not in done.stdout
    assert done.returncode or index.files() == release.bundled
    assert_a_second_run_finishes(release, index)


def test_a_bundle_of_format_1_opens(release, index, tmp_path):
    wheel = Path(shutil.copy(release.wheels[0], tmp_path))
    file = {"file": wheel.name, "sha256": release.manifest[0]["sha256"], "size": 1}
    manifest = {"schema": 1, "version": "1.0", "commit": "0" * 40, "tag": "", "files": [file]}
    manifest["targets"] = {"pypi": {"url": index.url, "files": [wheel.name]}}
    write_files(tmp_path, {"manifest.json": json.dumps(manifest)})
    assert "sent 1 file" in release.publish("--resume", tmp_path)
