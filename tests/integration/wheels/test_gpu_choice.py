"""Which GPUs a build's files are compiled for, and builds that take one GPU for all."""

import pytest
from support import make_wheel

from wheelkiln.accelerators.cuda.spec import default_archs

CELL = 'matrix = { cuda = ["13.0"] }\nskip-checks = ["twine"]\n'
TWO_GPUS = CELL + 'archs = ["8.0", "9.0"]\n'
ASKS = """
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    GPU = subprocess.check_output(query, text=True).strip().replace(".", "")
"""


def test_the_defaults_start_where_the_build_does_and_tests_on_another_gpu_say_so(project, gpus):
    gpus(1)
    project.package("cuda", 'FLAGS = ["-arch=sm_100"]')
    project.write({"csrc/new.cu": "#if __CUDA_ARCH__ && __CUDA_ARCH__ < 1000\n#error\n#endif"})
    project.configure(CELL + '[tool.wheelkiln.tests]\ncommand = "true"').nox("tests")

    built, tested = project.jobs
    [entry] = project.manifest
    served = [str(arch._replace(ptx=False)) for arch in default_archs("13.0") if arch.number >= 100]
    assert (entry["runs_on"]["cubins"], entry["runs_on"]["driver"]) == (served, 580)
    assert f"runs on glibc {entry['runs_on']['glibc']}+, driver 580+, GPUs: " in built["detail"]
    assert "8.0" in next(text for text in built["warnings"] if "doesn't run on GPUs" in text)
    assert tested["detail"].endswith("the wheel doesn't serve this GPU (8.6)")
    assert entry["tested"][0]["unserved_gpus"] == ["8.6"]


def test_a_build_that_names_only_this_machines_gpu_may_not_narrow_the_defaults(
    project, gpus, monkeypatch
):
    gpus(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.package("cuda", 'FLAGS = ["-arch=sm_86"]').configure(CELL)
    assert "names only this machine's GPU" in project.fail() and project.wheels == []


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_build_that_names_the_gpu_it_saw_is_compiled_for_all(project, gpus, has_gpu):
    if has_gpu:
        folder = gpus(1)
        (folder / "nvidia-smi").write_text("#!/bin/sh\necho 8.6")
    project.package("cuda", ASKS + '    FLAGS = [f"-arch=sm_{GPU}"]').configure(TWO_GPUS).build()
    assert project.manifest[0]["runs_on"]["cubins"] == ["8.0", "9.0"]


@pytest.mark.parametrize(
    ("code", "sign"),
    [
        ('FLAGS.append(f"-DMIN_GPU_ARCH={GPU}")', "it compiled with -DMIN_GPU_ARCH=90"),
        ('open(f"tiny/sm{GPU}.txt", "w")', "it made tiny/sm90.txt, and no such file"),
        ('open("tiny/built.py", "w").write(f"ARCH = {GPU}")', "wrote `ARCH = 90` into tiny/built"),
    ],
)
def test_a_build_that_fixes_the_gpu_it_saw_is_refused(project, code, sign):
    project.package("cuda", f"{ASKS}    {code}").configure(TWO_GPUS)
    output = project.fail()
    assert sign in output and '"fixed-gpu" to tool.wheelkiln.accept' in output
    assert project.wheels == []


def test_what_a_build_makes_for_every_gpu_or_has_in_its_source_is_no_sign(project):
    code = """
    open("tiny/sm80.txt", "w"), open("tiny/sm90.txt", "w")
    open("tiny/built.py", "w").write("ARCHS = [90, 80]")
    FLAGS += ["-DBLOCK=90"]
    """
    project.package("cuda", ASKS + code).write({"tiny/ops_sm90.py": "HOPPER_ARCH = 90"})
    project.configure(TWO_GPUS).build()


def test_a_library_that_is_missing_for_one_gpu_fails_the_import(steps, tmp_path, monkeypatch):
    torch = {
        "torch/__init__.py": "from . import cuda",
        "torch/cuda/__init__.py": "is_available = get_device_capability = lambda: False",
    }
    make_wheel(tmp_path, "torch", "2.14.99", torch)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    code = """import ctypes, torch
if torch.cuda.is_available():
    ctypes.CDLL(__path__[0] + "/sm%d%d.so" % torch.cuda.get_device_capability())
"""
    wheel = make_wheel(tmp_path, "tiny", "1", {"tiny/__init__.py": code}, ["torch==2.14.99"])
    problem = steps.failure(wheel, "import", archs=["8.0"])
    assert "compute capability 8.0" in problem and "tiny/sm80.so" in problem
