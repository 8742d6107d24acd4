import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import make_wheel, processes_with, stand_in_torch, wait_until, write_files

RUN = [sys.executable, "-m", "wheelkiln", "run"]
KERNEL = """
#include <cstdio>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
int main() { puts(__FILE__); }
"""
COUNTS_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
count = 0
while signal.sigwait([signal.SIGINT, signal.SIGUSR1]) == signal.SIGINT:
    count += 1
    print(count, flush=True)
sys.exit(count)
"""


@pytest.fixture(autouse=True)
def machine_without_cuda(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)


def run(*argv, options=(), status=0, **more):
    done = subprocess.run([*RUN, *options, "--", *argv], capture_output=True, text=True, **more)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def environment_with_torch(folder, cuda):
    """Return the Python of a new environment that holds a stand-in for torch."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    stand_in_torch(folder / "wheels", "2.14.1", cuda)
    site = next(folder.glob("lib/*/site-packages"))
    shutil.unpack_archive(next(folder.glob("wheels/*.whl")), site, "zip")
    return folder / "bin/python"


def test_a_command_compiles_with_no_cuda_installed_and_then_from_the_cache(tmp_path, toolkit):
    write_files(tmp_path, {"pyproject.toml": "", "kernel.cu": KERNEL})
    script = f"""
        nvcc -c {tmp_path}/kernel.cu -gencode arch=compute_86,code=sm_86
        nvcc kernel.o -lcuda -o needs-a-driver
        g++ kernel.o -L$CUDA_HOME/lib64 -lcudart
        ./a.out && cuobjdump --list-elf kernel.o && echo $CUDA_HOME
    """
    first, second = run("sh", "-ec", script), run("sh", "-ec", script)
    assert first.stderr == "wheelkiln: 0 of 1 file came from the cache\n"
    assert second.stderr == "wheelkiln: 1 of 1 file came from the cache\n"
    assert first.stdout == second.stdout
    file, cubin, home = first.stdout.splitlines()
    assert file == f"{tmp_path}/kernel.cu" and cubin.endswith(".sm_86.cubin")

    # A build folder that was configured in a run still works after it.
    subprocess.run([f"{home}/bin/nvcc", "-c", "kernel.cu", "-o", "later.o"], check=True)
    assert (tmp_path / "later.o").exists()


def test_objects_are_those_of_the_compilers_that_were_named(tmp_path, monkeypatch, toolkit):
    own = '#!/bin/sh\nexec /usr/bin/g++ -DOWN=1 "$@"\n'
    source = "#ifndef OWN\n#define OWN 0\n#endif\nint own = OWN; const char* file = __FILE__;"
    write_files(tmp_path, {"own-g++": own, "a.cpp": source})
    (tmp_path / "own-g++").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "own-g++"))
    script = "g++ -c $PWD/a.cpp -o bare.o; $CXX -c a.cpp -o named.o; cat bare.o named.o | cksum"
    plain = subprocess.check_output(["sh", "-ec", script], text=True)
    ours = run("sh", "-ec", script)
    assert ours.stdout == plain and "0 of 2 files" in ours.stderr


def test_a_new_header_that_a_macro_probes_for_is_seen(tmp_path, toolkit):
    source = "#define H <NAME>\n#define NAME b.h\n#if __has_include(H)\n"
    write_files(tmp_path, {"a.c": source + "int found;\n#endif\n"})
    run("gcc", "-c", "a.c", "-I.")
    write_files(tmp_path, {"b.h": ""})
    run("gcc", "-c", "a.c", "-I.")
    assert b"found" in (tmp_path / "a.o").read_bytes()


def test_input_arguments_open_files_and_variables_reach_the_command(tmp_path, monkeypatch, toolkit):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "Ampere")
    monkeypatch.setenv("LIBRARY_PATH", "/mine")
    script = """
        gcc -c -x c <(echo 'int piped;') -o piped.o
        cat; echo "$@" $TORCH_CUDA_ARCH_LIST ${LIBRARY_PATH%%:*}; echo more >&$0; exit 7
    """
    with (tmp_path / "extra").open("w") as extra:
        argv = ["bash", "-ec", script, str(extra.fileno()), "--", "--jobs", "-h"]
        done = run(*argv, input="typed\n", pass_fds=[extra.fileno()], status=7)
    assert done.stdout == "typed\n-- --jobs -h Ampere /mine\n"
    assert (tmp_path / "extra").read_text() == "more\n"
    assert b"piped" in (tmp_path / "piped.o").read_bytes()


def test_torch_gets_architectures_only_where_there_is_no_gpu(gpus, toolkit):
    gpus(0)
    assert "8.0" in run("printenv", "TORCH_CUDA_ARCH_LIST").stdout.split(";")
    gpus(1)
    run("printenv", "TORCH_CUDA_ARCH_LIST", status=1)


def test_an_installed_toolkit_of_torchs_major_version_needs_no_network(
    tmp_path, monkeypatch, toolkit, server
):
    python = environment_with_torch(tmp_path / "env", "13.1")
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / "empty cache"))
    monkeypatch.setenv("CUDA_HOME", toolkit.root)
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "WHEELKILN_CONDA_CHANNEL"):
        monkeypatch.setenv(variable, server.url)
    write_files(tmp_path, {"kernel.cu": KERNEL})
    done = run(python, "-c", "import os; exit(os.system('nvcc -c kernel.cu'))")
    assert done.stderr == "wheelkiln: 0 of 1 file came from the cache\n"
    assert not server.requests


def test_a_toolkit_of_another_major_version_is_replaced(tmp_path, monkeypatch, toolkit):
    python = environment_with_torch(tmp_path / "env", "13.0")
    write_files(tmp_path, {"old/bin/nvcc": "#!/bin/sh\necho release 11.8, V11.8.89"})
    (tmp_path / "old/bin/nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "old"))
    done = run("sh", "-c", "$CUDA_HOME/bin/nvcc --version", options=["--python", python])
    assert "release 13.0" in done.stdout and "CUDA_HOME is replaced" in done.stderr


def test_the_libraries_of_the_environment_are_in_cuda_home(tmp_path, toolkit):
    python = environment_with_torch(tmp_path / "env", "13.0")
    has_header = ["sh", "-c", 'test -f "$CUDA_HOME/include/cublas_v2.h"']
    run(*has_header, options=["--python", python], status=1)
    wheel = make_wheel(tmp_path, "cublas", "13", {"nvidia/cu13/include/cublas_v2.h": ""})
    shutil.unpack_archive(wheel, next(tmp_path.glob("env/lib/*/site-packages")), "zip")
    run(*has_header, options=["--python", python])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_it_dies_by_the_signal_that_ended_the_command(number, toolkit):
    done = run("sh", "-c", f"kill -{number:d} $$", status=-number)
    assert done.stderr == "wheelkiln: no file was compiled\n"


def start_counting(marker):
    argv = [*RUN, "--", sys.executable, "-c", COUNTS_SIGNALS, marker]
    started = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True)
    assert started.stdout.readline() == "ready\n"
    wait_until(lambda: len(processes_with(marker)) == 3)
    return started


def test_each_signal_reaches_the_command_once(tmp_path, toolkit):
    with start_counting(str(tmp_path)) as started:
        os.kill(started.pid, signal.SIGINT)
        assert started.stdout.readline() == "1\n"
        # While we are stopped, the command takes the group's signal, so a second would count.
        os.kill(started.pid, signal.SIGSTOP)
        os.killpg(started.pid, signal.SIGINT)
        assert started.stdout.readline() == "2\n"
        os.kill(started.pid, signal.SIGCONT)
        os.kill(started.pid, signal.SIGUSR1)
        assert started.wait(30) == 2


def test_the_command_does_not_outlive_a_kill(tmp_path, toolkit):
    with start_counting(str(tmp_path)) as started:
        started.kill()
        wait_until(lambda: not processes_with(str(tmp_path)), seconds=20)


@pytest.mark.parametrize(
    ("options", "argv", "status", "message"),
    [
        ([], [], 2, "name a command"),
        ([], ["no-such-program"], 127, "no such command"),
        ([], [__file__], 126, "Permission denied"),
        (["--cuda", "thirteen"], ["true"], 2, "there is no CUDA thirteen"),
        (["--jobs", "0"], ["true"], 2, "not a number of cores"),
        (["--python", "/nowhere"], ["true"], 2, "neither a Python nor"),
    ],
)
def test_bad_input_is_named(options, argv, status, message, toolkit):
    assert message in run(*argv, options=options, status=status).stderr


def install_torch(cache, *more):
    uv = [Path(sys.executable).with_name("uv"), "--cache-dir", (cache / "packages/uv").resolve()]
    subprocess.run([*uv, "venv", "--python", sys.executable, "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", "env", "torch==2.14.1", *more], check=True)


@pytest.mark.torch
@pytest.mark.exhaustive
def test_accelerated_scan_compiles_its_kernel(tmp_path, monkeypatch, cache):
    install_torch(cache, "setuptools", "accelerated-scan==0.3.1")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "built"))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    done = run("env/bin/python", "-c", "from accelerated_scan.warp import warpscan_forward")
    assert done.stderr.endswith("wheelkiln: 0 of 2 files came from the cache\n")


@pytest.mark.torch
@pytest.mark.exhaustive
def test_torchs_headers_are_light_unless_the_real_ones_are_asked_for(cache):
    install_torch(cache)
    [include] = Path("env").absolute().glob("lib/*/site-packages/torch/include")
    Path("a.cpp").write_text("#include <torch/all.h>\nint size(at::Tensor t) { return t.dim(); }")

    flags = ["-std=c++20", "-g", f"-I{include}", f"-I{include}/torch/csrc/api/include"]
    sizes = []
    for options in ([], ["--real-headers"]):
        run("g++", "-c", "a.cpp", *flags, options=options)
        sizes.append(Path("a.o").stat().st_size)
    assert sizes[0] < sizes[1]
