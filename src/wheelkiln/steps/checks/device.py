"""The checks on a wheel's device code. None needs a GPU."""

from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.device_code import (
    LOOSE_SUFFIXES,
    DeviceCode,
    joined,
    read_device_code,
)
from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.config.globs import PathFilter
from wheelkiln.errors import WheelkilnError
from wheelkiln.steps.known_causes import advice_on_missing_kernels
from wheelkiln.wheels.binaries import Binary
from wheelkiln.wheels.manifest import RunsOn
from wheelkiln.wheels.runs_on import where_it_runs

from .base import Finding, Subject, failed

_NAMES_SHOWN = 5
NOT_FOR_CUDA = Finding("skipped", "the wheel is not for CUDA")

# Reading a large library takes seconds, and several checks ask about it.
_read_files: WeakKeyDictionary[CudaHome, dict[Path, DeviceCode]] = WeakKeyDictionary()


def check_archs(subject: Subject) -> Finding:
    """A wheel for CUDA has device code for each architecture, and one for the CPU has none."""
    target = subject.target
    with_kernels = [binary for binary in subject.wheel.binaries if binary.has_device_code]
    if target.cell.is_cpu and with_kernels:
        return failed(
            f"the cell is for the CPU, but {with_kernels[0].name} holds device code.",
            "The build found this machine's own CUDA. Build it in an image that has none.",
        )
    if target.cell.is_cpu:
        return Finding()
    if not subject.toolchain.cuda_home:
        return NOT_FOR_CUDA
    if with_kernels:
        return _check_binaries(subject)
    if loose_files(subject):
        return _check_loose_files(subject)
    if _only_binds_cuda(subject):
        return Finding("skipped", "the wheel calls CUDA, and has no kernels of its own")
    return failed(
        "the cell has CUDA, but the wheel holds no device code.",
        advice_on_missing_kernels(subject.source.package if subject.source else None),
    )


def check_kernels(subject: Subject) -> Finding:
    """No kernel is empty on every architecture that it is compiled for."""
    files = own_device_code(subject)
    for name, code in files.items():
        if empty := code.empty_kernels:
            more = f" and {len(empty) - _NAMES_SHOWN} more" if len(empty) > _NAMES_SHOWN else ""
            return failed(
                f"in {name}, the kernel {', '.join(empty[:_NAMES_SHOWN])}{more} is empty on every "
                f"architecture ({_listed(code)}), so a launch succeeds and does nothing.",
                "If its body is behind a test of __CUDA_ARCH__, add a GPU that passes the test to "
                "archs, or leave the kernel out of the build.",
            )
    if not any(code.kernels for code in files.values()):
        return Finding("skipped", "the wheel has no compiled kernel of its own")
    return Finding()


def runs_on(subject: Subject) -> RunsOn:
    """Return where a wheel runs. Device code that can't be read has failed the check `archs`."""
    files: list[DeviceCode] = []
    with suppress(WheelkilnError):
        files = list(own_device_code(subject).values())
        files = files or [_read(subject, b.path) for b in _with_device_code(subject)]
        # Each loose file is usually the same kernel for another GPU.
        files = files or [joined(_read(subject, path) for path in loose_files(subject))]
    return where_it_runs(subject.wheel.name.platform, subject.target.cell, files)


def own_device_code(subject: Subject) -> dict[str, DeviceCode]:
    """Return the device code of each binary that is neither bundled nor `prebuilt`, by its name."""
    not_ours = PathFilter(["*.libs/*", *subject.target.wheel.prebuilt])
    return {
        binary.name: _read(subject, binary.path)
        for binary in _with_device_code(subject)
        if not not_ours.matches(binary.name)
    }


def loose_files(subject: Subject) -> list[Path]:
    """Return the wheel's files of device code that it loads at run time."""
    files = subject.wheel.contents.rglob("*") if subject.toolchain.cuda_home else ()
    return sorted(path for path in files if path.suffix in LOOSE_SUFFIXES)


def _with_device_code(subject: Subject) -> list[Binary]:
    binaries = subject.wheel.binaries if subject.toolchain.cuda_home else []
    return [binary for binary in binaries if binary.has_device_code]


def _read(subject: Subject, file: Path) -> DeviceCode:
    home = subject.toolchain.cuda_home
    assert home
    known = _read_files.setdefault(home, {})
    if file not in known:
        known[file] = read_device_code(home.runtime, home.toolkit, file)
    return known[file]


def _check_binaries(subject: Subject) -> Finding:
    """Each binary has every architecture from its own oldest on, and some binary has the rest."""
    target, files = subject.target, own_device_code(subject)
    for name, code in files.items():
        oldest = code.archs[0].number if code.archs else 0
        missing = code.lacks(arch for arch in target.archs if arch.number >= oldest)
        if missing and not code.is_for_special_gpus:
            return failed(
                f"{name} has no code for {', '.join(missing)}; it has {_listed(code)}.",
                "Its build must call nvcc through PATH or CUDA_HOME, and not by a fixed path.",
            )

    whole = joined(files.values())
    unserved = [arch for arch in target.archs if whole.lacks([arch._replace(ptx=False)])]
    if files and unserved and not target.default_archs:
        return failed(
            f"the wheel has no code for {', '.join(f'sm_{arch.code}' for arch in unserved)}; it "
            f"has {_listed(whole)}.",
            "No file is compiled for an older GPU than its build names. Remove that GPU from "
            "archs or, if the code runs on it, change the build's own flag with replace-flags.",
        )
    return Finding(detail=" ".join(map(str, whole.archs)))


def _check_loose_files(subject: Subject) -> Finding:
    """For each architecture, one of the files runs on it."""
    code = joined(_read(subject, path) for path in loose_files(subject))
    for gpu in subject.target.archs:
        if not code.runs_on(gpu.number):
            present = [f"sm_{arch.code} (cubin)" for arch in sorted(code.cubins)]
            present += [f"sm_{arch.code} (ptx)" for arch in sorted(code.ptx)]
            return failed(
                f"no .ptx, .cubin or .fatbin file of the wheel runs on sm_{gpu.code}; they are for "
                f"{', '.join(present) or 'nothing'}. Compile for that GPU too, or give the wheel "
                "archs without it."
            )
    return Finding(detail=" ".join(map(str, code.archs)))


def _listed(code: DeviceCode) -> str:
    return ", ".join(f"sm_{arch.code}" for arch in code.archs) or "nothing"


def _only_binds_cuda(subject: Subject) -> bool:
    """Return whether the wheel links CUDA, and its source has no kernels that it could lack."""
    needed = {name for binary in subject.wheel.binaries for name in binary.needed}
    if not any(name == cuda.DRIVER_LIBRARY or library_of_file(name) for name in needed):
        return False
    files = subject.source.package.rglob("*") if subject.source else ()
    return not any(path.suffix in cuda.KERNEL_SUFFIXES for path in files)
