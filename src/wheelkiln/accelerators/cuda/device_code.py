"""Checks that a binary holds device code for the architectures that were asked for."""

import re
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.conda import conda_prefix

from .toolkit import Toolkit


def check_device_code(
    runtime: Runtime, toolkit: Toolkit, binary: Path, name: str, expected: list[Arch]
) -> set[Arch]:
    """Return a binary's architectures, and raise if it lacks one. Messages call it `name`."""
    options = ["--list-elf", "--list-ptx", str(binary)]
    finished = runtime.run([f"{toolkit.root}/bin/cuobjdump", *options], "", check=False)
    if finished.status:
        # From CUDA 13 on, cuobjdump calls the cubins of older releases, such as 12.2, invalid.
        older = conda_prefix(runtime, "cuobjdump-12.9", ["cuda-cuobjdump 12.9.*"])
        finished = runtime.run([older / "bin/cuobjdump", *options], "cuobjdump")

    listing = finished.output
    found = set(re.findall(r"sm_(\d+[af]?)\.(cubin|ptx)$", listing, re.MULTILINE))
    # Code for sm_90a and the like uses instructions that no other architecture has.
    is_for_one_gpu = bool(found) and all(code[-1] in "af" for code, _ in found)
    if not is_for_one_gpu and (missing := missing_archs(expected, found)):
        present = ", ".join(sorted({f"sm_{code}" for code, _ in found})) or "nothing"
        raise WheelkilnError(f"{name} has no code for {', '.join(missing)}; it has {present}.")
    return {Arch.parse(code)._replace(ptx=(code, "ptx") in found) for code, _ in found}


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
