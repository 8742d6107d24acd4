"""Audits a binary against torch's stable ABI, with torch-abi-audit."""

from pathlib import Path

from packaging.version import Version
from torch_abi_audit import inspect_extension

from wheelkiln.errors import WheelkilnError


def stable_abi_problem(binary: Path, minor: str) -> str | None:
    """Return why a binary doesn't work with this version of torch and all later ones, or None."""
    report = inspect_extension(binary)
    if report.error:
        raise WheelkilnError(f"torch-abi-audit can't read {binary.name}: {report.error}.")
    verdict = report.torch
    if verdict.unstable_symbols:
        return f"uses {verdict.unstable_symbols[0]}, which is not in torch's stable ABI"
    lowest = verdict.min_torch_version
    if lowest and Version(lowest) > Version(minor):
        return f"uses {verdict.version_defining_symbols[0]}, which came with torch {lowest}"
    return None
