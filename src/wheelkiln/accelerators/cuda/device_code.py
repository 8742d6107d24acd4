"""Checks that a binary holds device code for the architectures that were asked for."""

import re
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime

from .toolkit import Toolkit


def check_device_code(
    runtime: Runtime, toolkit: Toolkit, binary: Path, name: str, expected: list[Arch]
) -> None:
    """Raise if the binary lacks an architecture. `name` is what the message calls it."""
    argv = [f"{toolkit.root}/bin/cuobjdump", "--list-elf", "--list-ptx", str(binary)]
    listing = runtime.run(argv, "cuobjdump").output
    found = set(re.findall(r"sm_(\d+[af]?)\.(cubin|ptx)$", listing, re.MULTILINE))
    if found and all(code[-1] in "af" for code, _ in found):
        # Code for sm_90a and the like uses instructions that no other architecture has.
        return
    if missing := missing_archs(expected, found):
        present = ", ".join(sorted({f"sm_{code}" for code, _ in found})) or "nothing"
        raise WheelkilnError(
            f"{name} has no code for {', '.join(missing)}; it has {present}. "
            "Its build must call nvcc through PATH or CUDA_HOME, and not by a fixed path."
        )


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
