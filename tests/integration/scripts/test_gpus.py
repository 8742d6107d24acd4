"""GPUs and ports as resources. `nvidia-smi` is a stand-in, and so is the engine's `--gpus`."""

import shutil
import time

import pytest
from support import Project, write_files

from wheelkiln.accelerators.cuda.devices import capabilities, find_gpus
from wheelkiln.jobs import reservations

TABLE = "[tool.wheelkiln.examples]\n"
# `mkdir` fails if another example has that GPU or port.
HOLD = """set -e
    held="${CUDA_VISIBLE_DEVICES//,/ } $MASTER_PORT"
    for one in $held; do mkdir "$HELD/$one"; done
    echo "$(basename "$PWD") $CUDA_VISIBLE_DEVICES" >> "$HELD/log"
    sleep 0.3
    for one in $held; do rmdir "$HELD/$one"; done
"""


def given(tmp_path):
    return [line.split(" ") for line in (tmp_path / "log").read_text().splitlines()]


def test_two_runs_with_caches_of_their_own_never_share_a_gpu(tmp_path, gpus, monkeypatch):
    gpus(8)
    monkeypatch.setenv("HELD", str(tmp_path))
    needs = {f"e{index}": [1, 2, 4][index % 3] for index in range(12)}
    table = "".join(f"overrides.{name}.gpus = {count}\n" for name, count in needs.items())
    projects, runs = [Project(tmp_path / name) for name in ("one", "two")], []
    for project in projects:
        monkeypatch.setenv("WHEELKILN_CACHE", str(project.root / "cache"))
        project.configure(TABLE + table).examples(dict.fromkeys(needs, HOLD))
        runs.append(project.start("--all", session="examples"))
    for project, run in zip(projects, runs, strict=True):
        output = run.communicate()[0]
        assert run.returncode == 0, output
        assert {job["name"]: job["gpus"] for job in project.jobs} == needs
    assert len(given(tmp_path)) == 24
    assert all(len(devices.split(",")) == needs[name] for name, devices in given(tmp_path))


def test_every_gpu_is_busy_at_once(project, gpus):
    gpus(8)
    meet = (
        "touch ../$CUDA_VISIBLE_DEVICES.up; until [ $(ls ../*.up | wc -l) = 8 ]; do sleep 0.1; done"
    )
    project.configure(TABLE + 'timeout = "60s"').examples(dict.fromkeys("abcdefgh", meet))
    project.nox("examples", "--all")


def test_visible_devices_count_and_the_longest_goes_first(project, gpus, tmp_path, monkeypatch):
    gpus(8)
    monkeypatch.setenv("HELD", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    project.configure(TABLE + "gpus = { min = 1, max = 4 }")
    project.examples({"a": HOLD, "z": HOLD + "sleep 2"}).nox("examples", "--all")
    project.examples({"z": HOLD}).nox("examples", "--all")
    assert given(tmp_path) == [["a", "5"], ["z", "5"], ["z", "5"], ["a", "5"]]


def test_too_few_gpus_skip_an_example_or_in_ci_fail_it(project, gpus, monkeypatch):
    gpus(2)
    table = TABLE + "overrides.big.gpus = 4\noverrides.cpu.gpus = 0"
    project.configure(table).examples({"big": "ls", "cpu": 'test -z "${CUDA_VISIBLE_DEVICES-1}"'})
    assert "it needs 4 GPUs, and this run has 2" in project.nox("examples", "--all")
    assert project.statuses == {"big": "skipped", "cpu": "passed"}
    project.nox("examples", "big", "--require-gpus", succeeds=False)
    monkeypatch.setenv("CI", "true")
    project.nox("examples", "--all", succeeds=False)
    assert project.statuses == {"big": "failed", "cpu": "passed"}
    project.nox("examples", "big", "--no-require-gpus")


def test_a_gpu_is_not_used_again_until_its_memory_is_freed(project, gpus, monkeypatch):
    used = gpus(1) / "used.0"
    monkeypatch.setenv("USED", str(used))
    scripts = {"a": 'echo 70000 > "$USED"; sleep 600', "b": 'test "$(cat "$USED")" = 0'}
    project.configure(TABLE + 'overrides.a.timeout = "1s"').examples(scripts)
    run = project.start("--all", session="examples")
    next(line for line in run.stdout if line.startswith("a: timeout"))
    time.sleep(2)
    used.write_text("0\n")
    run.communicate()
    assert project.statuses == {"a": "timeout", "b": "passed"}


def test_the_wait_for_memory_is_bounded(gpus, monkeypatch):
    used = gpus(1) / "used.0"
    monkeypatch.setattr(reservations, "_FREEING_SECONDS", 0.3)
    reservation, warnings = reservations.reserve_gpus(find_gpus().gpus, 1), []
    for _ in range(3):
        with reservation.in_use(warnings.append):
            used.write_text("70000\n")
    reservation.release()
    assert warnings == ["GPU 0 still has 70000 MiB in use; it is used anyway"]


@pytest.mark.second_tier
def test_a_container_is_given_only_its_own_gpus(project, gpus, python_image, monkeypatch):
    folder = gpus(4)
    engine = f"""\
        #!/bin/bash
        while [ $# -gt 0 ]; do
          if [ "$1" = --gpus ]; then echo "$2" > {folder}/asked; shift; else kept+=("$1"); fi
          shift
        done
        exec {shutil.which("docker")} "${{kept[@]}}"
    """
    write_files(folder, {"engine": engine})
    (folder / "engine").chmod(0o755)
    monkeypatch.setenv("WHEELKILN_ENGINE", "engine")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,2,1")
    project.configure(f'{TABLE}gpus = 2\nimage = "{python_image}"', runtime="container")
    project.examples({"a": 'test "$CUDA_VISIBLE_DEVICES" = 0,1'}).nox("examples", "a")
    uuids = [gpu.uuid for gpu in find_gpus().gpus]
    assert (folder / "asked").read_text() == f'"device={uuids[0]},{uuids[1]}"\n'


SPLIT_GPU = """#!/bin/sh
case "$1" in
  -L) echo "GPU 0: NVIDIA A100 (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-11)
  MIG 1g.5gb      Device  1: (UUID: MIG-22)
GPU 1: NVIDIA H100 (UUID: GPU-bb)" ;;
  *=index,uuid,name) printf '0, GPU-aa, NVIDIA A100\\n1, GPU-bb, NVIDIA H100\\n' ;;
  *=uuid,compute_cap) printf 'GPU-aa, 8.0\\nGPU-bb, 9.0\\n' ;;
esac
"""


@pytest.mark.parametrize(
    ("visible", "ordinals", "expected"),
    [
        (None, ["MIG-11", "MIG-22", "1"], ["8.0", "9.0"]),
        ("MIG-22", ["MIG-22"], ["8.0"]),
        ("0", ["MIG-11"], ["8.0"]),
        ("GPU-b", ["1"], ["9.0"]),
    ],
)
def test_a_split_gpu_counts_as_its_instances(gpus, monkeypatch, visible, ordinals, expected):
    (gpus(0) / "nvidia-smi").write_text(SPLIT_GPU)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = find_gpus().gpus
    assert ([gpu.ordinal for gpu in found], capabilities(found)) == (ordinals, expected)
