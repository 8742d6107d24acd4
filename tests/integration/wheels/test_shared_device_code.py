"""`share-device-code`, watched from where the CUDA runtime is handed each fatbin."""

import os
import subprocess
import sys
import zipfile

from merged_project import User
from stand_in_driver import install_driver
from support import make_wheel

TORCHES = ("2.13.99", "2.14.99")
# Host code differs under each torch. One kernel does too, and the other doesn't.
OPTIONS = """
    import torch
    options = dict(define_macros=[("MINOR", torch.MINOR)])
    FLAGS += [f"-I{torch.__path__[0]}"]
"""
FILES = {
    "csrc/own.cu": '#include "minor.h"\n__global__ void own(int* x) { *x = MINOR; }',
    "csrc/host.c": "int minor_version(void) { return MINOR; }",
}
RECORDER_C = """
    #include <stdio.h>
    struct wrapper { int magic, version; const unsigned long long *fatbin; };
    void **__cudaRegisterFatBinary(struct wrapper *wrapper) {
        static void *handle;
        const unsigned char *bytes = (const unsigned char *)wrapper->fatbin;
        for (unsigned long long i = 0; i < 16 + wrapper->fatbin[1]; i++) printf("%02x", bytes[i]);
        printf("\\n");
        return &handle;
    }
    void __cudaRegisterFatBinaryEnd(void) {}
    void __cudaRegisterFunction(void) {}
    void __cudaUnregisterFatBinary(void) {}
"""


def test_the_runtime_is_handed_the_same_bytes_as_by_the_separate_wheels(
    project, tmp_path, monkeypatch
):
    for version in TORCHES:
        minor = version.split(".")[1]
        files = {
            "torch/__init__.py": f"MINOR = {minor}\ncompiled_with_cxx11_abi = lambda: True",
            "torch/version.py": "cuda: 'str | None' = '13.0'",
            "torch/minor.h": f"#define MINOR {minor}",
        }
        make_wheel(tmp_path / "torches", "torch", version, files, ["nvidia-cuda-runtime==13.0.*"])
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "torches"))
    project.package("cuda", OPTIONS).write(FILES).configure(f"""
        matrix = {{ torch = {list(TORCHES)}, cuda = ["13.0"] }}
        archs = ["8.0"]
        merge = true
        share-device-code = true
    """).build()
    *separate, merged = project.wheels
    recorder = tmp_path / "recorder.so"
    argv = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", recorder]
    subprocess.run(argv, input=RECORDER_C.encode(), check=True)

    def registered(torch, wheel):
        user = User(tmp_path / f"{torch}-{wheel.stem}", wheel)
        user.install(f"torch=={torch}")
        output = user.run("import tiny._C", env=os.environ | {"LD_PRELOAD": str(recorder)})
        return list(map(bytes.fromhex, output.splitlines()))

    fatbins = []
    for torch, wheel in zip(TORCHES, separate, strict=True):
        own = registered(torch, wheel)
        assert len(own) == 2 and registered(torch, merged) == own
        fatbins += own
    with zipfile.ZipFile(merged) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert [content.count(fatbin) for fatbin in set(fatbins)] == [1, 1, 1]

    install_driver(monkeypatch, tmp_path, "13.0", [80])
    flags = ["--torch", TORCHES[0], "--cuda", "13.0", "--archs", "8.0"]
    argv = [sys.executable, "-m", "wheelkiln", "check", merged, *flags]
    assert "2 of 2 modules loaded" in subprocess.check_output(argv, text=True)
