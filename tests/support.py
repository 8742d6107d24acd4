"""Projects, packages and servers for tests to use as a user would."""

import base64
import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import platformdirs
import psutil
import pytest
from forked_runs import ForkedRun

from wheelkiln.indexes.settings import read_indexes
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache, remove_tree
from wheelkiln.system.log import Log
from wheelkiln.toolchain.conda import conda_prefix

REPOSITORY = Path(__file__).parents[1]
# Downloads stay between sessions. Each test has a cache of its own, which links to them.
CACHE = Path(
    os.environ.get("WHEELKILN_TEST_CACHE") or platformdirs.user_cache_dir("wheelkiln-tests")
).resolve()
SHARED_SECTIONS = ("packages", "toolchains", "kept-bytecode")
OUTSIDE_INFLUENCE = re.compile(
    r"CI|CC|CXX|SOURCE_DATE_EPOCH|FORCE_COLOR|VIRTUAL_ENV|TORCH_CUDA_ARCH_LIST|CHANGE_ID"
    r"|(?:WHEELKILN|GITHUB|GITLAB|CI|GH|TWINE|ACTIONS)_.*|.*_ID_TOKEN|.*_PULL_REQUEST"
)
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
OTHER_PYTHON = "3.12" if PYTHON != "3.12" else "3.11"
CUDA_MATRIX = 'matrix = { cuda = ["13.0"] }\narchs = ["8.0"]\n'
STARTED_RUNS = []

MODULE_C = """
#include <Python.h>
int answer(void);
static PyObject* call(PyObject* self, PyObject* none) { return PyLong_FromLong(answer()); }
static PyMethodDef methods[] = {{"answer", call, METH_NOARGS, 0}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", 0, -1, methods};
PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""
KERNEL_CU = """
#include <cassert>
__global__ void twice(float* x) { assert(x); x[threadIdx.x] *= 2; }
extern "C" int answer() { return 42; }
"""
# Like many a real setup.py, it hard-codes its architectures.
SETUP_PY = """
import glob, os, subprocess, sysconfig
from setuptools import Extension, setup

NVCC, FLAGS, options = "nvcc", ["-gencode", "arch=compute_75,code=sm_75"], {{}}
CUDART = "cudart"
{before}

from setuptools.command.build_ext import build_ext

class Build(build_ext):
    def build_extension(self, extension):
        for source in sorted(glob.glob("csrc/*.cu")):
            include = "-I" + sysconfig.get_path("include")
            command = [NVCC, "-c", os.path.abspath(source), "-o", source + ".o", include]
            subprocess.check_call([*command, "-Xcompiler", "-fPIC", *FLAGS])
            extension.extra_objects.append(source + ".o")
            extension.library_dirs.append(os.environ["CUDA_HOME"] + "/lib64")
            extension.libraries += [CUDART, "stdc++"]
        super().build_extension(extension)

sources = sorted(glob.glob("csrc/*.c") + glob.glob("csrc/*.cpp"))
extensions = [Extension("tiny._C", sources, **options)] if sources else []
setup(name="tiny", version="1.0", packages=["tiny"], package_data={{"tiny": ["*.so*", "*.txt"]}},
      ext_modules=extensions, cmdclass={{"build_ext": Build}})
"""


@contextmanager
def isolated(folder):
    """Yield a patch that shuts the machine's settings out, and gives wheelkiln an empty cache."""
    # On the downloads' disk, so that environments can be made of hard links.
    (CACHE / "own").mkdir(parents=True, exist_ok=True)
    cache = Path(tempfile.mkdtemp(dir=CACHE / "own"))
    for section in SHARED_SECTIONS:
        (CACHE / section).mkdir(exist_ok=True)
        (cache / section).symlink_to(CACHE / section)
    try:
        with pytest.MonkeyPatch.context() as patch:
            _isolate(patch, folder, cache)
            yield patch
    finally:
        remove_tree(cache)


def _isolate(monkeypatch, folder, cache):
    for name in list(filter(OUTSIDE_INFLUENCE.fullmatch, os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("WHEELKILN_LOCKS", str(folder / "locks"))
    monkeypatch.setenv("WHEELKILN_CACHE", str(cache))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


def github_event(monkeypatch, folder, name, **payload):
    (folder / "event.json").write_text(json.dumps(payload))
    monkeypatch.setenv("GITHUB_EVENT_NAME", name)
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(folder / "event.json"))


def from_conda_forge(name, work, *specs):
    """Return the `bin` folder of a package, which is fetched once into the cache."""
    host = Host(Cache(), read_indexes(), Log(), work, this_platform())
    return conda_prefix(host, name, specs or [name]) / "bin"


@contextmanager
def listening(argv, port, **options):
    """A server of someone else's making, on loopback."""

    def answers():
        assert server.poll() is None, f"{argv} has ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(list(map(str, argv)), **quiet, **options)
    try:
        wait_until(answers)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, check=True, stdout=subprocess.PIPE)
    return done.stdout.decode().strip()


def docker(*arguments):
    return subprocess.check_output(["docker", *arguments], text=True).strip()


def commit_all(folder):
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def processes_with(marker):
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or [])]


def containers():
    """Those of this test, which mount its cache."""
    return docker("ps", "-aq", f"--filter=volume={os.environ['WHEELKILN_CACHE']}").split()


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def checked_output(run, succeeds):
    """Return the output of a forked run, which must end as expected and show no traceback."""
    output = run.wait().output
    assert (run.returncode == 0) == succeeds, output
    assert "wheelkiln/sessions.py" not in output and "a bug in wheelkiln" not in output, output
    return output


class Project:
    def __init__(self, root):
        self.root = root
        self.write({name: (REPOSITORY / "tasks.py").read_text() for name in ["tasks.py"]})
        self.write({"noxfile.py": "from wheelkiln import sessions\nsessions.register()\n"})

    def write(self, files):
        write_files(self.root, files)
        return self

    def configure(self, wheel="", top="", runtime="host"):
        table = f'[tool.wheelkiln]\nruntime = "{runtime}"\n{top}\n[tool.wheelkiln.wheels.tiny]\n'
        (self.root / "pyproject.toml").write_text(table + textwrap.dedent(wheel))
        return self

    def package(self, kind, before=""):
        """A package named tiny: `pure`, with a `c` extension, or with a `cuda` one."""
        files = {
            "tiny/__init__.py": "",
            "setup.py": SETUP_PY.format(before=textwrap.dedent(before)),
        }
        if kind != "pure":
            files["csrc/module.c"] = MODULE_C
        if kind == "c":
            files["csrc/answer.c"] = "int answer(void) { return 42; }\n"
        if kind == "cuda":
            files["csrc/kernel.cu"] = KERNEL_CU
        return self.write(files)

    def examples(self, scripts):
        return self.write({f"examples/{name}/test_ci.sh": text for name, text in scripts.items()})

    def start(self, *arguments, session="wheels"):
        run = subprocess.Popen(
            [sys.executable, "-m", "nox", "-s", session, "--", *arguments],
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        STARTED_RUNS.append(run)
        return run

    def build(self, *arguments, succeeds=True):
        return self.nox("wheels", *arguments, succeeds=succeeds)

    def fork(self, *argv, env=(), cwd=None):
        STARTED_RUNS.append(run := ForkedRun(argv, cwd or self.root, env))
        return run

    def nox(self, session, *arguments, succeeds=True):
        return checked_output(self.fork("nox", "-s", session, "--", *arguments), succeeds)

    def fail(self, *arguments):
        return self.build(*arguments, succeeds=False)

    def invoke(self, *arguments, cwd=None):
        done = self.fork("invoke", *arguments, cwd=cwd).wait()
        assert "Traceback" not in done.stderr and "a bug in" not in done.output, done.output
        return done

    @property
    def jobs(self):
        return json.loads((self.root / ".wheelkiln/report.json").read_text())["jobs"]

    @property
    def results(self):
        return {job["name"]: job for job in self.jobs}

    @property
    def statuses(self):
        return {job["name"]: job["status"] for job in self.jobs}

    def log(self, name):
        return (self.root / self.results[name]["log"]).read_text()

    @property
    def manifest(self):
        return json.loads((self.root / "wheelhouse/manifest.json").read_text())["wheels"]

    @property
    def checks_not_passed(self):
        """The names of the checks that the first wheel did not pass."""
        return [name for name, status in self.manifest[0]["checks"].items() if status != "passed"]

    @property
    def wheels(self):
        return sorted(self.root.glob("wheelhouse/*.whl"))

    def in_wheel(self, suffix, index=0):
        with zipfile.ZipFile(self.wheels[index]) as wheel:
            return wheel.read(next(name for name in wheel.namelist() if name.endswith(suffix)))

    def forget_wheels(self):
        shutil.rmtree(self.root / "wheelhouse")


def make_wheel(folder, name, version, files, requires=(), tags="py3-none-any"):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    is_pure = str(tags.endswith("-any")).lower()
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {r}\n" for r in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {is_pure}\nTag: {tags}\n",
        **files,
    }
    rows = [f"{file},{_record_hash(content)},\n" for file, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"])
    path = folder / f"{name}-{version}-{tags}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return path


def _record_hash(content):
    digest = hashlib.sha256(content if isinstance(content, bytes) else content.encode()).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def stand_in_torch(folder, version, cuda, abi=True, headers=()):
    """Tests can't reach PyTorch's own index. This is all that wheelkiln asks of its wheels."""
    files = {
        "torch/__init__.py": f"def compiled_with_cxx11_abi(): return {abi}",
        "torch/version.py": f"cuda: 'str | None' = {cuda!r}",
        "torch/include/abi.h": f"#define NEW_ABI {int(abi)}",
        **{f"torch/include/{name}": text for name, text in dict(headers).items()},
    }
    make_wheel(folder, "torch", version, files)


class Server:
    """Serves a folder on loopback. Its listings make a folder of packages a simple index."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.requests = []
        self.credentials = None
        server = self

        class Handler(SimpleHTTPRequestHandler):
            def send_head(self):
                server.requests.append(self.path)
                expected = "Basic " + base64.b64encode(f"{server.credentials}".encode()).decode()
                if server.credentials and self.headers["Authorization"] != expected:
                    return self.send_error(401)
                return super().send_head()

            def do_PUT(self):
                server.requests.append("PUT")
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_error(403)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
