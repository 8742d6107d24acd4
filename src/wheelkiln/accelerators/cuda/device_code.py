"""Checks that a wheel's files hold device code for the architectures that were asked for."""

import re
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.conda import conda_prefix

from .toolkit import Toolkit

LOOSE_SUFFIXES = (".ptx", ".cubin", ".fatbin")


def check_device_code(
    runtime: Runtime, toolkit: Toolkit, binary: Path, name: str, expected: list[Arch]
) -> set[Arch]:
    """Return a binary's architectures, and raise if it lacks one. Messages call it `name`."""
    found = _listed(runtime, toolkit, binary)
    # Code for sm_90a and the like uses instructions that no other architecture has.
    is_for_one_gpu = bool(found) and all(code[-1] in "af" for code, _ in found)
    if not is_for_one_gpu and (missing := missing_archs(expected, found)):
        present = ", ".join(sorted({f"sm_{code}" for code, _ in found})) or "nothing"
        raise WheelkilnError(f"{name} has no code for {', '.join(missing)}; it has {present}.")
    return _as_archs(found)


def check_loose_code(
    runtime: Runtime, toolkit: Toolkit, files: list[Path], expected: list[Arch]
) -> set[Arch]:
    """Return the architectures of files for loading at run time. Raise if a GPU can run none."""
    found: set[tuple[str, str]] = set()
    for file in files:
        if file.suffix == ".ptx":
            targets = re.findall(rb"(?m)^\s*\.target\s+sm_(\d+[af]?)", file.read_bytes())
            found |= {(code.decode(), "ptx") for code in targets}
        else:
            found |= _listed(runtime, toolkit, file)

    for gpu in expected:
        if not any(_runs_on(Arch.parse(code), kind, gpu) for code, kind in found):
            present = ", ".join(sorted({f"sm_{code} ({kind})" for code, kind in found}))
            raise WheelkilnError(
                f"no .ptx, .cubin or .fatbin file of the wheel runs on sm_{gpu.code}; they are for "
                f"{present or 'nothing'}. Compile for that GPU too, or remove it from archs."
            )
    return _as_archs(found)


def _runs_on(code: Arch, kind: str, gpu: Arch) -> bool:
    # https://docs.nvidia.com/cuda/cuda-c-programming-guide/#binary-compatibility
    if code.suffix == "a":
        return code.number == gpu.number
    is_same_major = code.number // 10 == gpu.number // 10
    return code.number <= gpu.number and (is_same_major or (kind == "ptx" and not code.suffix))


def _as_archs(found: set[tuple[str, str]]) -> set[Arch]:
    return {Arch.parse(code)._replace(ptx=(code, "ptx") in found) for code, _ in found}


def _listed(runtime: Runtime, toolkit: Toolkit, file: Path) -> set[tuple[str, str]]:
    """Return the code, and "cubin" or "ptx", of each piece of device code in a file."""
    cuobjdump, listing = f"{toolkit.root}/bin/cuobjdump", ""
    # Device-linked code keeps its PTX among the relocatable code, whose cubins can't run.
    for options in (["--list-elf"], ["--list-ptx", "--all-fatbin"]):
        finished = runtime.run([cuobjdump, *options, file], "", check=False)
        if finished.status:
            # From CUDA 13 on, cuobjdump calls the cubins of older releases, such as 12.2, invalid.
            older = conda_prefix(runtime, "cuobjdump-12.9", ["cuda-cuobjdump 12.9.*"])
            finished = runtime.run([older / "bin/cuobjdump", *options, file], "cuobjdump")
        listing += finished.output
    return set(re.findall(r"sm_(\d+[af]?)\.(cubin|ptx)$", listing, re.MULTILINE))


def missing_archs(expected: list[Arch], found: set[tuple[str, str]]) -> list[str]:
    """Return the expected targets that `found`, a set of (code, "cubin" or "ptx"), lacks."""
    missing = []
    for arch in expected:
        # sm_90a runs on exactly the GPUs that 9.0 names.
        codes = [arch.code] if arch.suffix else [arch.code + s for s in ("", "a", "f")]
        if arch.suffix == "f":
            # cuobjdump lists sm_100f as sm_100.
            codes.append(str(arch.number))
        if not any((code, "cubin") in found for code in codes):
            missing.append(f"sm_{arch.code}")
        if arch.ptx and not any((code, "ptx") in found for code in codes):
            missing.append(f"compute_{arch.code} (PTX)")
    return missing
