"""What a failed or a waiting build says, and what it leaves for debugging."""

import os
import shlex
import shutil
from contextlib import ExitStack

import pytest
from support import CUDA_MATRIX, free_port, make_wheel

from wheelkiln.launcher.leases import Claim, Leases
from wheelkiln.launcher.machine import Machine
from wheelkiln.system.cache_dir import Cache


@pytest.mark.parametrize("runtime", ["host", "container"])
def test_the_first_error_its_command_and_a_shell_in_the_kept_folder(
    project, request, cache, monkeypatch, runtime
):
    image = f'image = "{request.getfixturevalue("builder_image")}"\n' if runtime != "host" else ""
    monkeypatch.setenv("LICENCE", "a-passed-value")
    project.package("c", "open('own.log', 'w').write('the build wrote this')")
    project.write({"csrc/answer.c": "int answer(void) { return absent; }"})
    project.configure(image + 'pass-env = ["LICENCE"]', runtime=runtime).fail()
    detail = project.jobs[0]["detail"]
    assert detail.startswith("csrc/answer.c:1:27: error:")
    assert "The command was: gcc " in detail and " -c csrc/answer.c " in detail

    program, *arguments = shlex.split(detail.rpartition("failed build: ")[2])
    command = "cat own.log; echo; echo $LICENCE; gcc -c csrc/answer.c"
    done = project.invoke(*arguments, "--command", command)
    assert program == "invoke" and done.stdout.splitlines() == [
        "the build wrote this",
        "a-passed-value",
    ]
    assert done.returncode == 1 and "absent" in done.stderr
    work = cache / "work" / arguments[-1]
    assert b"a-passed-value" not in (work / "failed-build.json").read_bytes()

    project.package("c").build()
    assert not work.exists()
    assert "no failed build is kept" in project.invoke(*arguments).stderr


def test_a_missing_program_far_above_the_end_of_the_log(project):
    before = "os.system('no-such-tool --version; seq 80'); raise SystemExit('giving up')"
    project.package("pure", before).configure().fail()
    assert project.jobs[0]["detail"].partition("\n")[0].endswith("no-such-tool: not found")


def test_a_download_in_setup_py_names_the_variable_that_stops_it(project):
    before = f"""
        if not os.getenv("TINY_FORCE_BUILD", "FALSE") == "TRUE":
            import urllib.request
            urllib.request.urlretrieve("http://127.0.0.1:{free_port()}/tiny.whl")
    """
    project.package("pure", before).configure().fail()
    detail = project.jobs[0]["detail"]
    assert "tried to download" in detail and 'env = { TINY_FORCE_BUILD = "TRUE" }' in detail


def test_a_setup_py_that_asks_torch_for_a_gpu_builds_its_kernels(project, server, monkeypatch):
    files = {
        "torch/__init__.py": "from . import cuda\ndef own_view(): return cuda.is_available()",
        "torch/cuda/__init__.py": "def is_available(): return False\n"
        "def get_device_capability(device=None): raise RuntimeError('no GPU')",
    }
    make_wheel(server.folder, "torch", "99", files)
    monkeypatch.setenv("UV_FIND_LINKS", str(server.folder))
    before = """
        import torch
        assert not torch.own_view()
        if not (torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)):
            subprocess.check_call(["rm", "-f", "csrc/kernel.cu"])
    """
    table = 'matrix = { cuda = ["13.0"] }\narchs = ["8.0"]\nrequires = ["torch==99"]\n'
    project.package("cuda", before).configure(table).build()
    assert project.manifest[0]["checks"]["archs"] == "passed"


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a real nvidia-smi")
def test_nvidia_smi_is_pretended_unless_it_is_there_or_unwanted(project, gpus):
    before = """
        query = "nvidia-smi --query-gpu=uuid,compute_cap --format=csv,noheader"
        print("it says:", subprocess.getoutput(query).rpartition(", ")[2], flush=True)
        import skbuild
    """
    project.package("pure", before).configure(CUDA_MATRIX).fail()
    detail = project.jobs[0]["detail"]
    assert "it says: 8.0" in project.log("tiny") and "told it of a pretended GPU" in detail
    assert 'requires = ["scikit-build"]' in detail

    project.configure(CUDA_MATRIX + 'env = { WHEELKILN_PRETEND_GPU = "0" }').fail()
    assert "nvidia-smi: not found" in project.log("tiny")

    gpus(1)
    project.configure(CUDA_MATRIX).fail()
    assert "it says: 8.6" in project.log("tiny") and "pretended" not in project.jobs[0]["detail"]


def test_a_build_says_that_it_waits_for_another_runs_cores(project):
    leases = Leases(str(Cache().machine / "leases"), run="another")
    project.package("c").configure()
    with ExitStack() as held:
        for _ in range(Machine().cores()):
            held.enter_context(leases.hold(lambda: Claim(0)))
        run = project.start()
        assert any("waiting for the cores that another run holds" in line for line in run.stdout)
    assert run.wait() == 0


def test_jobs_limits_the_compiles_that_run_at_once(project, tmp_path, monkeypatch):
    compiler = tmp_path / "slow-gcc"
    # It fails if another compile is running.
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *par*.c*) ;; *) exec gcc "$@";; esac\n'
        f'mkdir {tmp_path}/busy || exit 1\nsleep 0.3\nrmdir {tmp_path}/busy\nexec gcc "$@"\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    before = """
        assert os.environ["MAX_JOBS"] == "1"
        runs = [subprocess.Popen(["gcc", "-c", f"par{n}.c"]) for n in range(3)]
        assert not any([run.wait() for run in runs])
    """
    project.package("pure", before).write({f"par{n}.c": f"int n = {n};" for n in range(3)})
    project.configure().build("--jobs", "1")
    assert os.path.exists(project.wheels[0])
    assert "not a number of cores" in project.fail("--jobs", "0")
