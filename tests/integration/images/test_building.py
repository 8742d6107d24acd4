import gzip
import json
import os
import subprocess

import pytest
from indexes import Relay
from support import docker, git, github_event

pytestmark = pytest.mark.second_tier

CHILD = "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY {0} /{0}\n"
GRAPH = """
[tool.wheelkiln.images.root]
context = "root"
repository = "REGISTRY/team/root"
base-image = "wheelkiln-test-shell"
tag-prefix = "{commit7}-"
tag = "one"
build-args.BUILT_AT = "{commit}"
cache-key = "key"

[tool.wheelkiln.images.middle]
context = "middle"
repository = "REGISTRY/team/middle"
base = "root"
tag-prefix = "{commit7}-"
tag = "{base.tag}"

[tool.wheelkiln.images.leaf]
context = "leaf"
repository = "REGISTRY/team/leaf"
base = "middle"
tag = "{commit7}"
extra-tags = ["latest"]
test.command = "cat /root.txt /middle.txt && grep good /leaf.txt"
"""
FILES = {f"{n}/Dockerfile": CHILD.format(f"{n}.txt") for n in ("root", "middle", "leaf")}
FILES |= {f"{name}/{name}.txt": "good" for name in ("root", "middle", "leaf")}


def test_a_graph_is_built_once_and_a_leaf_alone_on_a_new_machine(images, private_registry):
    registry = private_registry
    first = images.describe(registry, GRAPH, FILES)[:7]
    assert "docker login" in images.nox("images", "--push", succeeds=False)
    registry.log_in()
    images.nox("images", "--push")
    assert images.built == ["leaf", "middle", "root"]
    assert registry.tags("team/root") == sorted([f"{first}-one", "cache-key-amd64"])
    latest = registry.digest("team/leaf", "latest")
    assert latest == registry.digest("team/leaf", first)

    registry.forget_local_images()
    images.nox("images", "--push")
    assert images.built == []

    registry.forget_local_images()
    second = images.change({"leaf/leaf.txt": "good again"})
    output = images.nox("images", "--push")
    middle = registry.digest("team/middle", f"{first}-one")
    assert images.built == ["leaf"] and f"reused {registry.host}/team/middle@{middle}" in output
    assert registry.tags("team/middle") == [f"{first}-one"]
    assert f"{middle[7:]} |" in (images.root / ".wheelkiln/summary.md").read_text()
    manifest = registry.get("team/leaf/manifests/latest").json()
    labels = registry.get(f"team/leaf/blobs/{manifest['config']['digest']}").json()["config"][
        "Labels"
    ]
    assert labels["org.opencontainers.image.base.digest"] == middle
    assert labels["org.opencontainers.image.revision"] == second

    latest = registry.digest("team/leaf", "latest")
    third = images.change({"leaf/leaf.txt": "bad"})
    images.nox("images", "--push", succeeds=False)
    assert images.jobs[-1]["status"] == "failed" and third[:7] not in registry.tags("team/leaf")
    assert registry.digest("team/leaf", "latest") == latest


def test_only_ci_on_the_main_branch_pushes_unasked(images, registry, monkeypatch, tmp_path):
    images.describe(registry, GRAPH, FILES)
    images.nox("images")
    assert (
        docker("run", "--rm", f"{registry.host}/team/leaf:latest", "cat", "/root.txt")[:4] == "good"
    )
    github_event(monkeypatch, tmp_path, "pull_request")
    assert "pushes nothing" in images.nox("ci", "--push", succeeds=False)
    images.nox("ci")
    assert images.built == [] and registry.get("_catalog").json()["repositories"] == []
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/main")
    images.nox("ci")
    assert "latest" in registry.tags("team/leaf")


def test_another_tools_base_is_found_by_its_commit_on_any_page(images, registry):
    def two_a_page(handler, _):
        if "/token" in handler.path:
            return handler.reply(200, b'{"access_token": "a-bearer-token"}') or True
        if "/tags/list" not in handler.path:
            return None
        if handler.headers["Authorization"] != "Bearer a-bearer-token":
            challenge = {"WWW-Authenticate": f'Bearer realm="{relay.url}/token",service="a"'}
            return handler.reply(401, headers=challenge) or True
        start = int(handler.path.partition("from=")[2] or 0)
        more = {"Link": f'</v2/team/root/tags/list?from={start + 2}>; rel="next"'}
        page = json.dumps({"tags": listed[start : start + 2]}).encode()
        return handler.reply(200, page, more if listed[start + 2 :] else {}) or True

    with Relay(registry.url) as relay:
        relay.intercept, registry.host = two_a_page, relay.url.removeprefix("http://")
        outdated = images.describe(registry, GRAPH, FILES)
        current = images.change({"root/root.txt": "newer"})
        for commit in (outdated, current):
            tag = f"{registry.host}/team/root:{commit[:7]}-one"
            docker(
                "commit",
                "-m",
                commit,
                container := docker("create", "wheelkiln-test-shell", "sh"),
                tag,
            )
            docker("rm", container)
            docker("push", tag)
        listed = ["a", "b", "0000000-one", "c", f"{current[:7]}-one", "d", f"{outdated[:7]}-one"]
        images.change({"middle/middle.txt": "edited"})
        images.nox("images", "middle")
        assert images.built == ["middle"]
        assert images.results["root"]["image"]["digest"] == registry.digest("team/root", listed[4])

        images.change({"root/root.txt": "newest"})
        images.nox("images", "middle")
        assert images.built == ["middle", "root"]


def test_two_platforms_make_one_list_and_a_push_is_retried(images, registry):
    table = """
        [tool.wheelkiln.images.a]
        context = "a"
        repository = "REGISTRY/a"
        platforms = ["amd64", "arm64"]
        cache = "registry"
        [tool.wheelkiln.images.b]
        context = "b"
        repository = "REGISTRY/b"
        platforms = ["arm64"]
        base = "a"
        disk = "900TB"
    """
    files = {"a/Dockerfile": "FROM scratch\nARG TARGETARCH\nCOPY $TARGETARCH /arch\n"}
    files |= {"a/amd64": "amd64", "a/arm64": "arm64", "b/Dockerfile": CHILD.format("Dockerfile")}
    failures = ["500"]
    with Relay(registry.url) as relay:
        registry.host = relay.url.removeprefix("http://")
        is_tagging = lambda h: h.command == "PUT" and h.path.endswith("/latest")  # noqa: E731
        relay.intercept = lambda h, _: failures.pop() if failures and is_tagging(h) else None
        images.describe(registry, table, files)
        output = images.nox("images", "--push")
    assert "b needs about 900000.0 GB" in output and not failures
    listed = registry.get("a/manifests/latest").json()["manifests"]
    parts = {entry["platform"]["architecture"]: entry["digest"] for entry in listed}
    layers = {arch: registry.get(f"a/manifests/{parts[arch]}").json()["layers"] for arch in parts}
    assert sorted(parts) == ["amd64", "arm64"] and layers["amd64"] != layers["arm64"]
    assert registry.get("b/manifests/latest").json()["layers"][:1] == layers["arm64"]


@pytest.mark.parametrize("source", ["HARMLESS", "file:{}/secret"])
def test_a_secret_is_in_no_layer_history_or_log(images, registry, monkeypatch, tmp_path, source):
    secret = os.urandom(12).hex()
    monkeypatch.setenv("HARMLESS", secret)
    table = '[tool.wheelkiln.images.a]\nrepository = "REGISTRY/a"\nsecrets.ID = "{}"'
    (tmp_path / "secret").write_text(secret)
    table = table.format(source.format(tmp_path))
    # A secret is no part of a layer's cache key, so the command itself must be new.
    run = "RUN --mount=type=secret,id=ID,required cat /run/secrets/ID && echo . "
    run += f"&& echo {os.urandom(4).hex()} > /a\n"
    images.describe(registry, table, {"Dockerfile": f"FROM wheelkiln-test-shell\n{run}"})
    output = images.nox("images", "--push")
    assert "***." in images.log("a")
    blobs = [path.read_bytes() for path in registry.folder.rglob("data")]
    stored = [gzip.decompress(blob) if blob[:2] == b"\x1f\x8b" else blob for blob in blobs]
    written = [p.read_bytes() for p in images.root.glob(".wheelkiln/**/*") if p.is_file()]
    assert len(stored) > 2 and secret.encode() not in b"".join([output.encode(), *stored, *written])


def test_a_nightly_pins_its_inputs_and_can_be_replayed(images, registry, tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    git(library, "init", "-qb", "main")
    git(library, "commit", "-q", "--allow-empty", "-m", "one")
    commit = git(library, "rev-parse", "HEAD")
    docker("tag", "wheelkiln-test-shell", given := f"{registry.host}/given:1")
    docker("push", given)
    docker("rmi", given)
    table = f"""
        [tool.wheelkiln.nightly]
        timezone = "Pacific/Kiritimati"
        [tool.wheelkiln.inputs]
        repo-lib = "{library}"
        ref-lib = "main"
        repo-gone = "{library}"
        ref-gone = "no-such-branch"
        [tool.wheelkiln.images]
        given = {{ given = "REGISTRY/given:1", test.command = "cat /bin/sh > /dev/null" }}
        broken = {{ base = "given", build-args.REF = "{{ref-gone}}" }}
        after-broken = {{ base = "broken" }}
        [tool.wheelkiln.images.good]
        base = "given"
        repository = "REGISTRY/good"
        tag = "{{date}}"
        nightly-tags = ["latest"]
        build-args.REF = "{{ref-lib}}"
        test.command = "grep {commit} /ref"
    """
    dockerfile = "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nARG REF\nRUN echo $REF > /ref\n"
    images.examples({"a": "ls"}).describe(registry, table, {"Dockerfile": dockerfile})
    images.nox("nightly", succeeds=False)
    outcomes = {(job["kind"], job["name"]): job["status"] for job in images.jobs}
    assert [outcomes["image", n] for n in ("broken", "after-broken")] == ["failed", "blocked"]
    assert {outcomes["test", "given"], outcomes["test", "good"], outcomes["example", "a"]} == {
        "passed"
    }
    assert registry.tags("good") == []

    folder = images.root / ".wheelkiln"
    record = json.loads((folder / "nightly.json").read_text())
    date = subprocess.check_output(["date", "+%F"], env={"TZ": "<+14>-14"}, text=True).strip()
    assert (record["date"], record["inputs"]) == (date, {"ref-lib": commit})
    assert record["pins"][given].endswith(registry.digest("given", "1"))
    badges = {path.stem: json.loads(path.read_text()) for path in folder.glob("badges/*")}
    assert badges["nightly"]["color"] == "red" and badges["image-good"]["message"] == "2/2 passed"

    git(library, "commit", "-q", "--allow-empty", "-m", "two")
    (tmp_path / "kept.json").write_text(json.dumps(record | {"date": "2020-02-02"}))
    images.nox("nightly", "--replay", str(tmp_path / "kept.json"), "--publish", succeeds=False)
    assert registry.tags("good") == ["2020-02-02", "latest"]
    assert images.results["after-broken"]["status"] == "blocked"


DEV = "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY flag.h /usr/include/flag.h\n"
RELEASE = """ARG BASE_IMAGE
FROM $BASE_IMAGE
COPY wheelhouse /wheels
RUN python3 -m zipfile -e /wheels/*.whl /usr/lib/python3/dist-packages
"""
BY_HAND = """ARG BASE_IMAGE
FROM $BASE_IMAGE AS build
ARG PYTHON
COPY . /src
WORKDIR /src
RUN gcc -shared -fPIC -I/usr/include/python$PYTHON csrc/*.c -o tiny/_C.cpython-311-$(gcc -dumpmachine).so \\
 && mkdir /out tiny-1.0.dist-info && cd tiny-1.0.dist-info \\
 && printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0\\n' > METADATA \\
 && printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: cp311-cp311-linux_%s\\n' $(uname -m) > WHEEL \\
 && cd .. && find tiny tiny-* -type f -printf '%p,,\\n' > /RECORD && echo tiny-1.0.dist-info/RECORD,, >> /RECORD \\
 && mv /RECORD tiny-1.0.dist-info && python3 -m zipfile -c /out/tiny-1.0-cp311-cp311-linux_$(uname -m).whl tiny tiny-*
FROM scratch
COPY --from=build /out /
"""  # noqa: E501


@pytest.mark.parametrize(
    "how", ["", 'dockerfile = "wheel.Dockerfile"\nbuild-args.PYTHON = "{python}"']
)
def test_dev_image_wheel_release_image(images, registry, python_image, how):
    table = f"""
        matrix.python = ["3.11"]
        builder = "dev"
        {how}
        [tool.wheelkiln.images]
        dev = {{ context = "dev", base-image = "{python_image}", repository = "REGISTRY/dev" }}
        [tool.wheelkiln.images.release]
        context = "release"
        base-image = "{python_image}"
        repository = "REGISTRY/release"
        wheel = "tiny"
        test.command = "python3 -c 'from tiny import _C; assert _C.answer() == 7'"
    """
    files = {"dev/Dockerfile": DEV, "release/Dockerfile": RELEASE, "wheel.Dockerfile": BY_HAND}
    images.package("c").write({"dev/flag.h": "#define FLAG 7", "release/.dockerignore": "*"})
    images.write({"csrc/answer.c": "#include <flag.h>\nint answer(void) { return FLAG; }"})
    images.describe(registry, table, files)
    images.nox("images", "release")
    assert [job["status"] for job in images.jobs] == ["passed"] * 4
    assert images.manifest[0]["checks"]["import"] == "passed"
