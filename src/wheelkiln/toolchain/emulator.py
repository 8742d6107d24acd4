"""Runs another platform's Python on this machine, under qemu and with no binfmt handler.

Only Python and the wheel's own code are emulated. What they start, such as gcc, runs natively.
"""

import shlex
from pathlib import Path
from typing import NamedTuple

from wheelkiln.runtime.base import Runtime

from .conda import conda_prefix
from .manylinux import GLIBC_MINOR
from .python import Python, conda_spec, describe_fetched, remove_own_flags

_SYSROOT = f"sysroot_linux-aarch64 2.{GLIBC_MINOR}.*"
# What a manylinux system has besides glibc: https://peps.python.org/pep-0600/
_SYSTEM_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1", "libz.so.1")
# With qemu's default CPU, or with OpenBLAS's threads, `import torch` doesn't finish.
_CPU = "neoverse-n1"
_ONE_THREAD = 'export OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS="${OMP_NUM_THREADS:-1}"'


class Emulator(NamedTuple):
    """An aarch64 Python, and the scripts that run other aarch64 files on its system."""

    python: Python
    run: Path
    """Runs its arguments: an aarch64 program, or a script."""
    ldd: Path
    """Takes `-r FILE`, as ldd does."""


def find_emulator(runtime: Runtime, python: str) -> Emulator:
    """Fetch qemu, and an aarch64 Python of a version such as "3.12" with the oldest glibc."""
    qemu = conda_prefix(runtime, "qemu", ["qemu-execve-aarch64 10.*", _SYSROOT])

    def prepare(prefix: Path) -> None:
        remove_own_flags(prefix)
        root = _make_root(prefix)
        command = [qemu / "bin/qemu-execve-aarch64", "-cpu", _CPU, "-L", root]
        _write_scripts(prefix, shlex.join(map(str, command)), root)

    specs = [conda_spec(python), _SYSROOT, "libstdcxx", "libgcc", "libzlib"]
    prefix = conda_prefix(runtime, f"emulated-python-{python}", specs, prepare, "aarch64")
    return Emulator(describe_fetched(runtime, prefix, python), prefix / "run", prefix / "ldd")


def _make_root(prefix: Path) -> Path:
    """Return a folder with only libraries. qemu shows its files in place of the machine's."""
    libraries = prefix / "root/lib64"
    libraries.mkdir(parents=True)
    libraries.with_name("lib").symlink_to(libraries.name)
    glibc = prefix.glob("*/sysroot/lib64/*.so*")
    for file in (*glibc, *(prefix / "lib" / name for name in _SYSTEM_LIBRARIES)):
        (libraries / file.name).symlink_to(file)
    return libraries.parent


def _write_scripts(prefix: Path, qemu: str, root: Path) -> None:
    """Put a script in the place of the interpreter, and write `Emulator`'s two."""
    interpreter = (prefix / "bin/python").resolve()
    real = shlex.quote(str(interpreter.rename(interpreter.with_name("python-aarch64"))))
    loader = shlex.quote(str(root / "lib/ld-linux-aarch64.so.1"))
    trace = "-E LD_TRACE_LOADED_OBJECTS=1 -E LD_WARN=yes -E LD_BIND_NOW=yes"
    scripts = {
        # With `-0`, Python takes the script for itself, so its own subprocesses start too.
        interpreter: f'{_ONE_THREAD}\nexec {qemu} -0 "$0" {real} "$@"',
        prefix / "run": f'[ "$(head -c 2 "$1")" = "#!" ] && exec "$@"\nexec {qemu} "$@"',
        prefix / "ldd": f'exec {qemu} {trace} {loader} "$2"',
    }
    for file, text in scripts.items():
        file.write_text(f"#!/bin/sh\n{text}\n", encoding="utf-8")
        file.chmod(0o755)
