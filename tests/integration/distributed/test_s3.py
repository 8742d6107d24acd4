"""The shared compile cache in a bucket of SeaweedFS, a real S3 server, on loopback."""

import json
import shutil
from contextlib import suppress

import pytest
import requests
from support import (
    free_port,
    from_conda_forge,
    github_event,
    isolated,
    listening,
    wait_until,
)

from wheelkiln.config.project import read_project
from wheelkiln.errors import ConfigError
from wheelkiln.remote_cache.base import RemoteFailure
from wheelkiln.remote_cache.relay import open_store

KEY = "0123abcd"
SECRET = "only/for+tests"
RIGHTS = {"writer": ["Read", "List", "Write"], "reader": ["Read", "List"]}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Yield the URL of a server that has the bucket `team`."""
    folder = tmp_path_factory.mktemp("s3")
    with isolated(folder):
        weed = from_conda_forge("seaweedfs", folder) / "weed"
    identities = [
        {"name": name, "actions": rights, "credentials": [{"accessKey": name, "secretKey": SECRET}]}
        for name, rights in RIGHTS.items()
    ]
    (folder / "users.json").write_text(json.dumps({"identities": identities}))
    argv = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-s3"]
    argv += ["-s3.config=users.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=16"]
    argv += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-master.peers=none"]
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    argv += [f"-{name}={port}" for name, port in ports.items()]
    with listening(argv, ports["s3.port"], cwd=folder) as url:
        # A file makes the bucket.
        requests.put(f"http://127.0.0.1:{ports['filer.port']}/buckets/team/a", b"a")
        # The first upload waits for a volume, for longer than a run does.
        with pytest.MonkeyPatch.context() as patch:
            log_in(patch)
            wait_until(lambda: takes_uploads(url))
        yield url


def takes_uploads(url):
    with suppress(RemoteFailure):
        open_store(f"s3://team/first?endpoint={url}").put(KEY, b"a" * 5000)
        return True


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    log_in(monkeypatch)


def log_in(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "writer")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    for name in ("SESSION_TOKEN", "REGION", "DEFAULT_REGION", "ENDPOINT_URL", "ENDPOINT_URL_S3"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)


@pytest.mark.exhaustive
def test_a_pull_request_only_reads_what_a_push_wrote(s3, project, cache, monkeypatch, tmp_path):
    def on_a_new_machine(event):
        github_event(monkeypatch, tmp_path, event)
        for folder in (cache / "compile", project.root / "wheelhouse"):
            shutil.rmtree(folder, ignore_errors=True)
        assert "remote cache" not in project.build()
        return project.jobs[0]["compiles"]["c++"]

    remote = f'cache.remote = "s3://team/builds?region=eu-west-1&endpoint={s3}"'
    project.package("c", "print(os.environ)").configure(top=remote)
    assert on_a_new_machine("pull_request") == {"hit": 0, "miss": 2}
    assert on_a_new_machine("push") == {"hit": 0, "miss": 2}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    assert on_a_new_machine("pull_request") == {"hit": 2, "miss": 0}
    assert "PATH" in project.log("tiny") and "AWS_SECRET_ACCESS_KEY" not in project.log("tiny")


def test_the_server_may_be_named_in_the_environment(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3)
    remote = open_store("s3://team/größe+1/")
    assert remote.get(KEY) is None
    remote.put(KEY, blob := bytes(range(256)) * 20_000)
    assert remote.get(KEY) == blob


@pytest.mark.parametrize(
    ("bucket", "variables", "warning"),
    [
        ("team", {"AWS_ACCESS_KEY_ID": "reader"}, "PUT with 403 AccessDenied"),
        ("team", {"AWS_ACCESS_KEY_ID": ""}, "GET with 403 AccessDenied"),
        ("team", {"AWS_ACCESS_KEY_ID": "nobody"}, "check AWS_ACCESS_KEY_ID"),
        ("team", {"AWS_SECRET_ACCESS_KEY": "mistyped"}, "check AWS_SECRET_ACCESS_KEY"),
        ("tean", {}, "404 NoSuchBucket"),
    ],
)
def test_a_refusal_says_why(s3, monkeypatch, bucket, variables, warning):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    remote = open_store(f"s3://{bucket}/refused?endpoint={s3}")
    with pytest.raises(RemoteFailure, match=warning):
        assert remote.get(KEY) is None
        remote.put(KEY, b"entry")


@pytest.mark.offline
@pytest.mark.parametrize(
    "remote",
    [
        "s3://writer:sesame@team/a",
        "s3://team/a?secret-key=sesame",
        "s3://team/a?endpoint=https://writer:sesame@example.com",
        "s3://team/a?endpoint=example.com",
        "s3://team/a?region=eu/west",
        "s3://",
    ],
)
def test_a_wrong_url_is_refused_and_no_key_is_shown(tmp_path, remote):
    with pytest.raises(ConfigError, match=r"cache\.remote") as error:
        read_project(tmp_path, f'[tool.wheelkiln.cache]\nremote = "{remote}"'.encode())
    assert "sesame" not in str(error.value)
