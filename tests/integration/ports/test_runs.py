"""Each port from end to end: its workflow under act, with Docker, a registry and an index."""

import hashlib
import json
import shutil
import sys
import zipfile

import pytest
from act import pull_request, push
from indexes import TOKEN
from registries import PASSWORD
from support import (
    KERNEL_CU,
    MODULE_C,
    REPOSITORY,
    commit_all,
    docker,
    from_conda_forge,
    git,
    write_files,
)

pytestmark = pytest.mark.second_tier

NO_COMMIT = "0" * 40


def reused(port):
    """Return how many cells of each image the last run reused, and how many it built."""
    counts = {}
    for job in port.github.jobs("image"):
        counts.setdefault(job["name"], [0, 0])[not job["image"]["reused"]] += 1
    return {name: tuple(count) for name, count in counts.items()}


@pytest.mark.exhaustive
def test_deepray(port_of, python_image, toolkit_for, tmp_path):
    port = port_of("deepray", has_login=True)
    github, table = port.github, port.table
    toolkit_for("12.2")
    bazel = from_conda_forge("bazel", tmp_path, "bazel 6.5.*").parent
    github.offer("tensorflow-2.15.1", "tensorflow==2.15.1", python=sys.executable)
    github.start_index()

    shutil.copytree(REPOSITORY / "examples/tf_softsign/csrc", port.root / "csrc")
    port.write({"matrix.yml": (port.root / "matrix.yml").read_text().replace("3.10, ", "")})
    table["wheels"]["deepray"]["matrix"]["python"] = ["3.11"]
    table["wheels"]["deepray"].update({"archs": ["8.0"], "test-command": "python check.py"})
    table["images"]["dev"]["build-args"]["BAZEL"] = str(bazel)
    # The version is older than the table.
    git(port.root, "init", "-q", "-b", "main")
    git(port.root, "add", "deepray")
    git(port.root, "commit", "-qm", "before wheelkiln")
    before, adopted = git(port.root, "rev-parse", "HEAD"), port.adopt()

    secrets = {"REGISTRY_TOKEN": PASSWORD, "PYPI_TOKEN": TOKEN}
    run = port.run("push", push(before, adopted), **secrets)
    assert "release" not in run.results and list(github.index.iterdir()) == []
    assert reused(port) == {"dev": (0, 1), "release": (0, 1)}
    assert "the op agrees with TensorFlow" in port.log_of(github.report()["wheel"])
    cell = "gpu-py3.11-tf2.15.1-cu12.2.2-ubuntu22.04"
    assert port.registry.tags("team/deepray-dev") == [f"latest-{cell}"]
    first = port.registry.digest("team/deepray-release", f"nightly-{cell}")

    raised = commit_all(port.write({"deepray/version.py": '__version__ = "1.1"\n'}).root)
    run = port.run("push", push(adopted, raised), **secrets)
    assert reused(port) == {"dev": (1, 0), "release": (0, 1)}
    assert "disk cache hit" in port.log_of(github.report()["wheel"])
    assert PASSWORD not in run.output and TOKEN not in run.output
    assert port.registry.digest("team/deepray-release", f"nightly-{cell}") != first

    [sent] = github.index.iterdir()
    assert sent.name.startswith("deepray-1.1-cp311-cp311-manylinux")
    with zipfile.ZipFile(sent) as wheel:
        digest = hashlib.sha256(wheel.read("deepray/_op.so")).hexdigest()
    script = "cd /usr/local/lib/python3.11/dist-packages/deepray; cat version.py; sha256sum _op.so"
    found = port.in_image(f"team/deepray-release:nightly-{cell}", "sh", "-c", script)
    assert found == f'__version__ = "1.1"\n{digest}  _op.so'


def test_colossalai(port_of, python_image, toolkit, tmp_path, request):
    port = port_of("colossalai")
    port.give_gpus(2)
    image = f"wheelkiln-test-pytorch-cuda:{port.registry.host.rpartition(':')[2]}"
    docker("build", "--network=none", "--tag", image, str(port.root))
    request.addfinalizer(lambda: docker("rmi", image))
    port.table["ext"]["image"] = image
    write_files(data := tmp_path / "data", {"words": "from the volume"})
    port.table["examples"]["volumes"] = [f"{data}:/data"]

    port.write({"colossalai/kernel/module.c": MODULE_C, "colossalai/kernel/norm.cu": KERNEL_CU})
    train = "from colossalai import _C\nprint(_C.answer(), open('/data/words').read())\n"
    script = 'python train.py\necho "on $WHEELKILN_GPUS GPUs"\n'
    port.examples({"language/gpt": script, "language/bert": "exit 1", "images/vit": "exit 1"})
    base = port.write({"examples/language/gpt/train.py": train}).adopt()

    git(port.root, "checkout", "-qb", "feature")
    port.edit("examples/language/gpt/train.py")
    port.run("pull_request", pull_request(base, "feature", "team/colossalai", "team/colossalai"))
    ext, example = port.github.jobs()
    assert (ext["kind"], ext["status"]) == ("ext", "passed") and image in port.log_of(ext)
    assert ext["compiles"]["nvcc"]["miss"] == 1
    assert (example["name"], example["status"]) == ("language/gpt", "passed")
    assert "42 from the volume\non 2 GPUs" in port.log_of(example)


@pytest.mark.exhaustive
def test_coreweave_torch_nccl(port_of):
    port = port_of("coreweave-torch-nccl", "coreweave")
    cells = {}
    for cuda, system, nccl, commit in [
        ("13.0.1", "ubuntu24.04", "2.28.3-1", "1a2b3c4"),
        ("12.9.1", "ubuntu22.04", "2.27.7-1", "5d6e7f8"),
    ]:
        name = f"coreweave/nccl-tests:{cuda}-cudnn-devel-{system}-nccl{nccl}-{commit}"
        port.push_base(name, {"cuda": f"{cuda}\n"})
        cells[cuda] = f"nccl-cuda{cuda}-{system}-nccl{nccl}-torch2.9.1-vision0.24.1-audio2.9.1"

    first = port.adopt()
    port.run("push", push(NO_COMMIT, first))
    assert reused(port) == {"torch-nccl": (0, 2), "torch-extras": (0, 2)}

    second = port.edit("torch-extras/Dockerfile")
    port.run("push", push(first, second))
    assert reused(port) == {"torch-nccl": (2, 0), "torch-extras": (0, 2)}
    bases = [tag for tag in port.registry.tags("team/torch") if not tag.startswith("cache-")]
    assert bases == sorted(f"{first[:7]}-{cell}" for cell in cells.values())
    for cuda, cell in cells.items():
        found = port.in_image(f"team/torch-extras:{second[:7]}-{cell}", "cat", "/cuda", "/torch")
        assert found == f"{cuda}\ntorch 2.9.1"


@pytest.mark.exhaustive
def test_coreweave_torch_extras(port_of):
    port = port_of("coreweave-torch-extras", "coreweave")
    cells = {"13.0.1-ubuntu24.04", "13.0.1-ubuntu22.04", "12.9.1-ubuntu22.04"}
    for cell in cells:
        port.push_base(f"nvidia/cuda:{cell}", {"cuda": f"{cell}\n"})
    port.table["images"]["torch"]["base-image"] = port.registry.host + "/nvidia/cuda:{cuda}-{os}"
    first = port.adopt()
    port.run("push", push(NO_COMMIT, first))
    assert reused(port) == {"torch": (0, 3), "torch-extras": (0, 6)}

    git(port.root, "checkout", "-qb", "try")
    second = port.edit("torch-extras/Dockerfile")
    port.run("push", push(NO_COMMIT, second, "try"))
    assert reused(port) == {"torch": (3, 0), "torch-extras": (0, 6)}
    summary = port.summary()
    assert f"team/torch:{second[:7]}" not in summary
    for cell in cells:
        base = f"base-cuda{cell}-torch2.9.1"
        assert port.registry.digest("team/torch", f"{first[:7]}-{base}") in summary
        for version in ("2.7.4", "2.8.3"):
            name = f"team/torch-extras:{second[:7]}-{base}-flash_attn{version}"
            assert port.in_image(name, "cat", "/cuda", "/extras") == f"{cell}\nflash-attn {version}"

    base = f"{port.registry.host}/team/torch:{first[:7]}-base-cuda12.9.1-ubuntu22.04-torch2.9.1"
    form = {"run": "all", "base-image": base, "image-name": "trial"}
    port.run("workflow_dispatch", {"ref": "refs/heads/try", "inputs": form})
    assert reused(port) == {"torch": (3, 0), "torch-extras": (0, 2)}
    assert len([tag for tag in port.registry.tags("team/trial") if second[:7] in tag]) == 2


@pytest.mark.exhaustive
def test_jax_toolbox(port_of, tmp_path):
    port = port_of("jax-toolbox")
    port.give_gpus(2)
    test = {"bin/test-jax.sh": "#!/bin/sh\necho tested the base\n"}
    base = port.push_base("team/jax:pinned", test, ["amd64", "arm64"])
    pins = {}
    for name in ("t5x", "te"):
        write_files(tmp_path / name, {"name": name})
        pins[f"ref-{name}"] = commit_all(tmp_path / name)
        port.table["inputs"][f"repo-{name}"] = (tmp_path / name).as_uri()
    git(tmp_path / "te", "tag", "v0.13")
    commit_all(tmp_path / "te")
    # Nothing here stands in for GitHub's API, which builds Pages.
    port.table["accept"] = ["unbuilt-pages"]
    port.adopt()

    port.run("schedule", {"schedule": "30 9 * * *"})
    assert [job["status"] for job in port.github.jobs("test")] == ["passed"] * 3
    assert port.registry.get("_catalog").json()["repositories"] == ["team/jax"]

    form = {"run": "nightly-publish"}
    port.run("workflow_dispatch", {"ref": "refs/heads/main", "inputs": form})
    record = json.loads((port.github.results / ".wheelkiln/nightly.json").read_text())
    date = record["date"]
    assert pins.items() <= record["inputs"].items()
    assert record["pins"][base].endswith(port.registry.digest("team/jax", "pinned"))

    summary = port.summary()
    assert f"| library pax:nightly-{date} tests | passed |" in summary
    for name in ("pax", "t5x", "rosetta-pax", "rosetta-t5x"):
        assert port.registry.tags(f"team/{name}") == ["latest", f"nightly-{date}"]
        assert f"team/{name}:nightly-{date}" in summary
    listed = port.registry.get("team/t5x/manifests/latest").json()["manifests"]
    assert [entry["platform"]["architecture"] for entry in listed] == ["amd64", "arm64"]
    built = port.in_image("team/rosetta-t5x:latest", "sh", "-c", 'echo "$BUILT"; cat /rosetta')
    assert built == f"t5x {date} {pins['ref-t5x']} {pins['ref-te']}\nrosetta for t5x"
    tests = port.github.jobs("test")
    assert [job["status"] for job in tests] == ["passed"] * 3
    assert all("on 2 GPUs" in port.log_of(job) for job in tests if job["name"] != "jax")
    badge = json.loads(git(port.root, "show", "gh-pages:badges/nightly.json"))
    assert badge["color"] == "brightgreen"
