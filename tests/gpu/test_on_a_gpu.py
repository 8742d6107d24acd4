"""What only a real GPU can show: that the kernels of our wheels run, and give the right values."""

import json
import shutil
import signal
import subprocess
import sys
import zipfile
from contextlib import suppress

import pytest
from merged_project import User
from real_gpu import ARCH, FILES, ON_A_GPU, TORCH_PYTHON, installed_toolkit
from sample_wheels import sample
from support import REPOSITORY, make_wheel

pytestmark = ON_A_GPU

RMS_NORM = """
import hashlib, torch, fused_ops
assert fused_ops.COMPILED
torch.manual_seed(0)
x, weight = torch.randn(70, 333, device="cuda"), torch.randn(333, device="cuda")
ours = fused_ops.rms_norm(x.requires_grad_(), weight, 1e-5)
theirs = torch.nn.functional.rms_norm(x, (333,), weight, 1e-5)
torch.testing.assert_close(ours, theirs)
gradients = [torch.autograd.grad(y.sum(), x) for y in (ours, theirs)]
torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
print(hashlib.sha256(repr(ours.tolist()).encode()).hexdigest())
"""
CAUSAL_CONV1D = """
import torch
from causal_conv1d import causal_conv1d_fn
x, weight = torch.randn(2, 64, 128, device="cuda"), torch.randn(64, 4, device="cuda")
theirs = torch.nn.functional.conv1d(x.cpu(), weight.cpu()[:, None], padding=3, groups=64)
torch.testing.assert_close(causal_conv1d_fn(x, weight).cpu(), theirs[..., :128], atol=1e-3, rtol=0)
"""
FLASH_ATTENTION = """
import torch
from flash_attn import flash_attn_func
inputs = torch.randn(3, 2, 128, 4, 64, device="cuda", dtype=torch.float16)
theirs = torch.nn.functional.scaled_dot_product_attention(*inputs.float().transpose(2, 3))
ours = flash_attn_func(*inputs).float().transpose(1, 2)
torch.testing.assert_close(ours, theirs, atol=5e-3, rtol=0)
"""
# One kernel is the same under each torch, and one is not.
KERNELS = {
    "csrc/own.cu": '#include "minor.h"\n__global__ void add_minor(int* x) { *x += MINOR; }',
    "csrc/kernel.cu": """
        __global__ void add_minor(int* x);
        __global__ void start(int* x) { *x = 1000; }
        extern "C" int answer() {
            int *x, result = -1;
            cudaMalloc(&x, sizeof result);
            start<<<1, 1>>>(x);
            add_minor<<<1, 1>>>(x);
            cudaMemcpy(&result, x, sizeof result, cudaMemcpyDeviceToHost);
            return result;
        }
    """,
}


def build_command(source, *options):
    argv = [sys.executable, "-m", "wheelkiln", "build", source, "--python", TORCH_PYTHON]
    return [*argv, "--archs", ARCH, *options]


def built(folder, source, *options):
    """Return the wheel that `wheelkiln build` makes for this GPU and the installed torch."""
    folder.mkdir(exist_ok=True)
    subprocess.run(build_command(source, *options), cwd=folder, check=True)
    [wheel] = folder.glob("wheelhouse/*.whl")
    return wheel


def output_with(wheel, code):
    """Run code beside the installed torch, without installing the wheel there."""
    folder = wheel.parent / "unpacked"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return subprocess.check_output([TORCH_PYTHON, "-c", code], cwd=folder, text=True)


def sdist(name, version):
    """Return the file in GPU_TEST_FILES if that is set, and otherwise the release on PyPI."""
    if not FILES:
        return f"{name}=={version}"
    file = FILES / f"{name.replace('-', '_')}-{version}.tar.gz"
    return file if file.exists() else pytest.skip(f"needs {file}")


def test_fused_ops_agrees_with_torch_and_light_headers_change_nothing(tmp_path):
    source = shutil.copytree(REPOSITORY / "examples/fused_ops", tmp_path / "source")
    plain = built(tmp_path / "plain", source, "--set", "light-headers = false")
    light = built(tmp_path / "light", source)
    [entry] = json.loads((light.parent / "manifest.json").read_text())["wheels"]

    assert entry["light_header_files"]
    assert output_with(light, RMS_NORM) == output_with(plain, RMS_NORM)


def test_causal_conv1d_agrees_with_torch(tmp_path):
    force = ["--set", 'env.CAUSAL_CONV1D_FORCE_BUILD = "TRUE"']
    output_with(built(tmp_path, sdist("causal-conv1d", "1.7.0"), *force), CAUSAL_CONV1D)


@pytest.mark.exhaustive
def test_flash_attention_that_was_built_in_several_runs_agrees_with_torch(tmp_path):
    source = sdist("flash-attn", "2.8.3.post2")
    options = ["--set", 'env.FLASH_ATTENTION_FORCE_BUILD = "TRUE"']
    for _ in range(2):
        with subprocess.Popen(build_command(source, *options), cwd=tmp_path) as run:
            with suppress(subprocess.TimeoutExpired):
                run.wait(4 * 60)
            run.send_signal(signal.SIGINT)
    output_with(built(tmp_path, source, *options), FLASH_ATTENTION)


def test_examples_get_a_gpu_and_one_that_times_out_frees_its_memory(project, tmp_path):
    held = tmp_path / "held"
    hold = (
        "import time, torch; free = torch.cuda.mem_get_info()[0];"
        "x = torch.empty(free * 3 // 4, dtype=torch.uint8, device='cuda');"
        f"open('{held}', 'w').write(str(len(x))); time.sleep(600)"
    )
    take = f"import torch; assert torch.cuda.mem_get_info()[0] > int(open('{held}').read())"
    scripts = {"a": f'"{TORCH_PYTHON}" -c "{hold}"', "b": f'"{TORCH_PYTHON}" -c "{take}"'}
    project.examples(scripts).configure("""
        [tool.wheelkiln.examples]
        gpus = 1
        overrides.a.timeout = "45s"
    """)
    project.nox("examples", "a", "--require-gpus", succeeds=False)
    assert project.statuses == {"a": "timeout"} and held.exists()
    project.nox("examples", "b", "--require-gpus")
    assert project.statuses == {"b": "passed"}


def test_a_merged_wheel_that_stores_device_code_once_runs_it(project, tmp_path, monkeypatch):
    toolkit, torches = installed_toolkit(tmp_path), {"2.13.99": 13, "2.14.99": 14}
    for version, minor in torches.items():
        files = {
            "torch/__init__.py": "compiled_with_cxx11_abi = lambda: True",
            "torch/version.py": f"cuda: 'str | None' = '{toolkit.release}'",
            "torch/minor.h": f"#define MINOR {minor}",
        }
        make_wheel(tmp_path / "torches", "torch", version, files)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "torches"), prepend=",")
    options = 'import torch\nFLAGS, CUDART = [f"-I{torch.__path__[0]}"], "cudart_static"'
    project.package("cuda", options).write(KERNELS).configure(f"""
        matrix = {{ torch = {list(torches)}, cuda = ["{toolkit.release}"] }}
        archs = ["{ARCH}"]
        env.CUDA_HOME = "{toolkit.root}"
        compiler = "installed"
        merge = true
        share-device-code = true
    """).build()

    *separate, merged = project.wheels
    assert any("device_code_" in name for name in zipfile.ZipFile(merged).namelist())
    for (version, minor), own in zip(torches.items(), separate, strict=True):
        for wheel in (own, merged):
            user = User(tmp_path / f"{version}-{wheel.stem}", wheel, f"torch=={version}")
            assert user.run("import tiny._C; print(tiny._C.answer())") == str(1000 + minor)


def test_the_driver_loads_a_wheel_and_refuses_a_damaged_one(tmp_path, monkeypatch):
    toolkit = installed_toolkit(tmp_path)
    monkeypatch.setenv("CUDA_HOME", toolkit.root)
    (tmp_path / "k.cu").write_text("__global__ void fill(float* x) { *x = 1; }")
    target = ARCH.replace(".", "")
    argv = [toolkit.nvcc, "-shared", "-Xcompiler=-fPIC", f"-arch=sm_{target}", "k.cu", "-o", "k.so"]
    subprocess.run(argv, cwd=tmp_path, check=True)
    files = {"tiny/libk.so": (tmp_path / "k.so").read_bytes()}

    def driver_check(files):
        argv = [sys.executable, "-m", "wheelkiln", "check", sample(tmp_path, files), "--json"]
        report = json.loads(subprocess.run(argv, stdout=subprocess.PIPE).stdout)["wheels"][0]
        return report["checks"]["driver"]["status"]

    assert driver_check(files) == "passed"
    damaged = f".version 7.0\n.target sm_{target}\nno instruction"
    assert driver_check(files | {"tiny/k.ptx": damaged}) == "failed"
