import hashlib
import json
import shutil

import pytest
from support import CUDA_MATRIX, KERNEL_CU, OTHER_PYTHON, PYTHON, Project, commit_all

from wheelkiln.model.cell import this_platform

TWO_PYTHONS = f'python = ["{PYTHON}", "{OTHER_PYTHON}"]'


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def total(project, step):
    counts = [job["compiles"][step] for job in project.jobs]
    return sum(c["hit"] for c in counts), sum(c["miss"] for c in counts)


def test_a_matrix_compiles_each_kernel_once_and_rebuilds_only_what_changed(project):
    project.package("cuda").write({"csrc/other.cu": "__global__ void other() {}"})
    project.configure(f'matrix = {{ {TWO_PYTHONS}, cuda = ["13.0"] }}\narchs = ["8.0", "9.0+PTX"]')
    head = commit_all(project.root)
    before = sorted(project.root.rglob("csrc/*"))

    output = project.build()

    assert total(project, "nvcc") == (2, 2) and "2 passed" in output
    assert sorted(project.root.rglob("csrc/*")) == before and not (project.root / "build").exists()
    for entry, wheel in zip(project.manifest, project.wheels, strict=True):
        assert wheel.name.startswith("tiny-1.0+cu130-cp3") and "manylinux" in wheel.name
        assert (entry["file"], entry["sha256"]) == (wheel.name, sha256(wheel))
        assert (entry["source"]["commit"], entry["source"]["dirty"]) == (head, False)
        assert entry["archs"] == ["8.0", "9.0+PTX"] and entry["compilers"]["nvcc"][:4] == "13.0"
        assert [k for k, v in entry["checks"].items() if v != "passed"] == ["abi", "test-command"]
    assert b"Version: 1.0+cu130\n" in project.in_wheel("tiny-1.0+cu130.dist-info/METADATA")
    trace = json.loads((project.root / ".wheelkiln/trace.json").read_text())["traceEvents"]
    assert {"building", "cicc csrc/kernel.cu"} <= {event["name"] for event in trace}

    project.build()
    assert [(job["status"], job["up_to_date"]) for job in project.jobs] == [("skipped", True)] * 2

    project.write({"csrc/kernel.cu": KERNEL_CU.replace("*= 2", "*= 3")}).build()
    assert total(project, "nvcc") == (3, 1) and total(project, "c++") == (2, 0)
    assert [entry["source"]["dirty"] for entry in project.manifest] == [True, True]


def test_the_same_inputs_give_the_same_bytes(project, tmp_path, cache):
    project.package("cuda", 'FLAGS += ["-lineinfo"]').configure(CUDA_MATRIX).build()
    shutil.rmtree(cache / "compile")
    elsewhere = Project(shutil.copytree(project.root, tmp_path / "elsewhere"))
    elsewhere.forget_wheels()
    elsewhere.build()
    assert total(elsewhere, "nvcc") == (0, 1)
    assert sha256(elsewhere.wheels[0]) == sha256(project.wheels[0])
    assert bytes(cache) not in project.in_wheel(".so")
    elsewhere.build("--verify-cache")
    assert elsewhere.jobs[0]["status"] == "passed" and total(elsewhere, "nvcc") == (1, 0)


def test_a_cache_whose_path_holds_a_space(project, tmp_path, cache, monkeypatch):
    spaced = tmp_path / "my cache é"
    spaced.mkdir()
    (spaced / "packages").symlink_to(cache / "packages")
    monkeypatch.setenv("WHEELKILN_CACHE", str(spaced))
    project.package("cuda").configure(CUDA_MATRIX).build()
    assert total(project, "cicc") == (0, 1)


def test_a_pure_wheel_serves_every_python_and_a_new_one_outdates_nothing(project):
    project.package("pure").configure().build()
    project.configure(f"matrix = {{ {TWO_PYTHONS} }}").build()
    assert [job["status"] for job in project.jobs] == ["skipped", "passed"]
    assert [wheel.name for wheel in project.wheels] == ["tiny-1.0-py3-none-any.whl"]
    assert [entry["checks"]["symbols"] for entry in project.manifest] == ["skipped"] * 2


def test_two_cells_that_give_one_name_with_other_bytes_collide(project):
    project.package("pure", 'import sys; open("tiny/v.txt", "w").write(sys.version)')
    assert "with other bytes" in project.configure(f"matrix = {{ {TWO_PYTHONS} }}").fail()
    assert [entry["sha256"] for entry in project.manifest] == [sha256(project.wheels[0])]


def test_a_failed_cell_shows_its_first_error_and_stops_no_other(project):
    minor = OTHER_PYTHON.partition(".")[2]
    broken = f"#include <Python.h>\n#if PY_MINOR_VERSION == {minor}\nint x = nonsense;\n#endif\n"
    project.package("c").write({"csrc/broken.c": broken}).configure(f"matrix = {{ {TWO_PYTHONS} }}")
    output = project.fail()
    passed, failed = project.jobs
    assert (passed["status"], failed["status"], len(project.manifest)) == ("passed", "failed", 1)
    assert failed["detail"].startswith("csrc/broken.c:3:9: error:")
    assert failed["log"] in output and "nonsense" in (project.root / failed["log"]).read_text()
    assert f"repeat: nox -s wheels -- tiny --python {OTHER_PYTHON}\n" in output
    assert "\x1b" not in output


@pytest.mark.parametrize("key", ['compiler = "installed"', 'matrix.cuda = ["12.8"]'])
def test_a_cell_that_cant_be_cross_built_is_skipped_with_the_reason(project, key):
    other = "aarch64" if this_platform() == "x86_64" else "x86_64"
    project.package("c").configure(f'matrix.platform = ["{other}"]\n{key}').build()
    [job] = project.jobs
    assert job["status"] == "skipped" and f"it is for {other}" in job["detail"]


def test_two_runs_at_once_and_old_wheels_leave_the_manifest_whole_and_true(project):
    project.package("pure").configure().build()
    old = project.wheels[0]
    setup = project.root / "setup.py"
    project.package("c").write({"wheelhouse/stranger-1-py3-none-any.whl": "?"})
    setup.write_text(setup.read_text().replace('"1.0"', '"2.0"'))

    runs = [project.start("--python", python) for python in (PYTHON, OTHER_PYTHON, PYTHON)]
    outputs = [run.communicate()[0] for run in runs]

    assert [run.returncode for run in runs] == [0, 0, 0], outputs
    assert sum("is up to date" in output for output in outputs) == 1
    assert "stranger-1-py3-none-any.whl is not in the manifest" in outputs[0]
    ours = {wheel.name: sha256(wheel) for wheel in project.wheels if "tiny" in wheel.name}
    assert {entry["file"]: entry["sha256"] for entry in project.manifest} == ours and len(ours) == 3

    old.write_bytes(b"tampered")
    project.wheels[-1].unlink()
    project.build("--python", PYTHON, "--python", OTHER_PYTHON)
    assert sorted(job["status"] for job in project.jobs) == ["passed", "skipped"]
    assert [entry["version"] for entry in project.manifest] == ["2.0", "2.0"]


def test_a_damaged_manifest_is_reported_and_left_alone(project):
    project.package("pure").configure().write({"wheelhouse/manifest.json": "{"})
    assert "is damaged" in project.fail()
    assert (project.root / "wheelhouse/manifest.json").read_text() == "{"


def test_a_manifest_of_schema_1_opens_whole(project):
    entry = {"file": "old.whl", "sha256": hashlib.sha256(b"old").hexdigest(), "note": "mine"}
    manifest = json.dumps({"schema": 1, "wheels": [{**entry, "name": "old", "cell": {}}]})
    project.write({"wheelhouse/manifest.json": manifest, "wheelhouse/old.whl": "old"})
    project.package("pure").configure().build()
    assert entry.items() <= project.manifest[0].items() and len(project.manifest) == 2


def test_a_wheels_own_settings_reach_its_build_and_secrets_reach_no_file(project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("UNRELATED", "1")
    project.package("c", "import iniconfig; assert 'UNRELATED' not in os.environ")
    project.write({"csrc/answer.c": '#include "made.h"\nint answer(void) { return MADE; }'})
    project.configure("""
        env = { NUMBER = "7" }
        pass-env = ["MY_TOKEN"]
        requires = ["iniconfig"]
        before-build = 'echo "#define MADE $NUMBER" > csrc/made.h; echo "token: $MY_TOKEN"'
        test-requires = ["six"]
        test-command = "python -c 'import six, tiny._C as c; assert c.answer() == 7'"
    """).build()
    written = [p.read_text() for p in project.root.glob(".wheelkiln/**/*") if p.is_file()]
    assert any("token: ***" in text for text in written)
    assert not any("hunter2" in text for text in [*written, str(project.manifest)])
    assert project.manifest[0]["checks"]["test-command"] == "passed"


def test_a_shell_has_the_cells_tools(project):
    project.package("cuda").configure(CUDA_MATRIX)
    command = "nvcc --version && python -c 'import setuptools' && ls csrc && exit 5"
    done = project.invoke("shell", "--command", command)
    assert done.returncode == 5 and "release 13.0" in done.stdout and "kernel.cu" in done.stdout


def test_a_pull_request_only_reads_the_remote_cache(project, server, monkeypatch):
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request")
    project.package("c").configure(top=f'cache.remote = "{server.url}"').build()
    assert server.requests and "PUT" not in server.requests

    monkeypatch.setenv("GITHUB_EVENT_NAME", "push")
    output = project.write({"csrc/more.c": "int more;"}).build()
    assert server.requests.count("PUT") == 1 and "answered PUT with 403" in output
