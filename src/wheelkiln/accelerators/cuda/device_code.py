"""Reads which GPUs a file's device code is for, and which of its kernels do nothing."""

import re
import struct
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.conda import conda_prefix

from .cubins import function_name, kernels_in
from .fatbins import without_names
from .toolkit import Toolkit

LOOSE_SUFFIXES = (".ptx", ".cubin", ".fatbin")
# These instantiate a kernel for each generation of GPUs, and launch the one that fits.
_DISPATCHING_LIBRARIES = ("cub::", "thrust::", "cuda::", "cutlass::", "cute::")


@dataclass
class DeviceCode:
    """The device code of one file."""

    cubins: set[Arch] = field(default_factory=set)
    ptx: set[Arch] = field(default_factory=set)
    kernels: dict[str, set[Arch]] = field(default_factory=dict)
    """The cubins that hold each kernel, by its symbol."""
    empty_kernels: list[str] = field(default_factory=list)
    """The names of the kernels that take arguments, and do nothing on any GPU."""
    cuda: str | None = None
    """The newest toolkit that compiled one of its kernels."""

    def runs_on(self, gpu: int) -> bool:
        """Return whether a GPU runs some of it, as it is or by compiling its PTX."""
        has_cubin = any(cubin_runs_on(arch, gpu) for arch in self.cubins)
        return has_cubin or any(ptx_runs_on(arch, gpu) for arch in self.ptx)

    def lacks(self, expected: Iterable[Arch]) -> list[str]:
        """Return the names of the expected targets that it has no code for."""
        missing = []
        for arch in expected:
            # sm_90a runs on exactly the GPUs that 9.0 names. cuobjdump lists sm_100f as sm_100.
            suffixes = {"": ("", "a", "f"), "a": ("a",), "f": ("", "f")}[arch.suffix]
            fitting = {Arch(arch.number, suffix) for suffix in suffixes}
            if not fitting & self.cubins:
                missing.append(f"sm_{arch.code}")
            if arch.ptx and not fitting & self.ptx:
                missing.append(f"compute_{arch.code} (PTX)")
        return missing

    @property
    def archs(self) -> list[Arch]:
        """Its architectures, as the key `archs` would list them."""
        return sorted(arch._replace(ptx=arch in self.ptx) for arch in self.cubins | self.ptx)

    @property
    def is_for_special_gpus(self) -> bool:
        """Whether it is only for targets such as sm_90a, whose instructions no other GPU has."""
        return bool(self.archs) and all(arch.suffix for arch in self.archs)


def joined(parts: Iterable[DeviceCode]) -> DeviceCode:
    """Return the architectures of several files together."""
    whole = DeviceCode()
    for part in parts:
        whole.cubins |= part.cubins
        whole.ptx |= part.ptx
    return whole


def cubin_runs_on(code: Arch, gpu: int) -> bool:
    """Return whether a GPU of a compute capability, such as 86, runs a cubin.

    https://docs.nvidia.com/cuda/cuda-c-programming-guide/#binary-compatibility
    """
    if code.suffix == "a":
        return code.number == gpu
    return code.number <= gpu and code.number // 10 == gpu // 10


def ptx_runs_on(code: Arch, gpu: int) -> bool:
    """Return whether a driver can compile PTX for a GPU."""
    return cubin_runs_on(code, gpu) if code.suffix else code.number <= gpu


def read_device_code(runtime: Runtime, toolkit: Toolkit, file: Path) -> DeviceCode:
    """Return the device code of a binary, or of a .ptx, .cubin or .fatbin file."""
    if file.suffix == ".ptx":
        targets = re.findall(rb"(?m)^\s*\.target\s+sm_(\d+[af]?)", file.read_bytes())
        return DeviceCode(ptx={Arch.parse(target.decode()) for target in targets})

    with tempfile.TemporaryDirectory(dir=runtime.work / "tmp") as folder:
        # Device-linked code keeps its PTX among the relocatable code, whose cubins can't run.
        listing = _cuobjdump(runtime, toolkit, ["--list-ptx", "--all-fatbin", file], Path(folder))
        targets = re.findall(r"(?m)sm_(\d+[af]?)\.ptx$", listing)
        code = DeviceCode(ptx=set(map(Arch.parse, targets)))
        if file.suffix not in LOOSE_SUFFIXES:
            file = without_names(file, Path(folder, "binary"))
        _cuobjdump(runtime, toolkit, ["--extract-elf", "all", file], Path(folder))
        try:
            _add_cubins(code, Path(folder).glob("*.cubin"))
        except (struct.error, IndexError, ValueError):
            raise WheelkilnError(f"{file.name} holds a damaged cubin. Build it again.") from None
    return code


def _cuobjdump(
    runtime: Runtime, toolkit: Toolkit, arguments: list[str | Path], folder: Path
) -> str:
    own = f"{toolkit.root}/bin/cuobjdump"
    finished = runtime.run([own, *arguments], "", cwd=folder, check=False)
    if finished.status:
        # From CUDA 13 on, cuobjdump calls the cubins of older releases, such as 12.2, invalid.
        older = conda_prefix(runtime, "cuobjdump-12.9", ["cuda-cuobjdump 12.9.*"])
        finished = runtime.run([older / "bin/cuobjdump", *arguments], "cuobjdump", cwd=folder)
    return finished.output


def _add_cubins(code: DeviceCode, cubins: Iterable[Path]) -> None:
    """Add the architectures and the kernels of the files that cuobjdump has extracted."""
    kernels: defaultdict[str, set[Arch]] = defaultdict(set)
    empty, working, newest = set(), set(), 0
    for cubin in cubins:
        arch = Arch.parse(cubin.stem.rpartition(".")[2])
        code.cubins.add(arch)
        for kernel in kernels_in(cubin.read_bytes()):
            kernels[kernel.symbol].add(arch)
            newest = max(newest, kernel.cuda)
            # One that takes nothing is empty on purpose: to warm a GPU up, or to time a launch.
            if kernel.is_empty and kernel.has_parameters:
                empty.add(kernel.symbol)
            elif not kernel.is_empty:
                working.add(kernel.symbol)

    code.kernels = dict(kernels)
    if kernels:
        # When nvcc links, it adds a cubin with no kernel for each architecture.
        code.cubins = set().union(*kernels.values())
    code.cuda = f"{newest // 10}.{newest % 10}" if newest else None
    # PTX for another architecture may have the body that no cubin has.
    if empty and {arch.number for arch in code.ptx} <= {arch.number for arch in code.cubins}:
        # A template may be empty for some of its arguments.
        names = set(map(function_name, empty)) - set(map(function_name, working))
        oldest = min(code.cubins).number
        code.empty_kernels = sorted(name for name in names if not _is_for_others(name, oldest))


def _is_for_others(kernel: str, oldest: int) -> bool:
    """Return whether a kernel's name shows that other GPUs get a kernel of their own."""
    named = re.search(r"(?i)(?<![a-z])sm_?(\d{2,3})", kernel)
    return kernel.startswith(_DISPATCHING_LIBRARIES) or bool(named and int(named[1]) < oldest)
