"""Keeps a wheel that failed a check, so that skipping the check takes no new build."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.files import write_json

from .inputs import WheelInputs


class BuildFacts(msgspec.Struct, kw_only=True):
    """The fields of a manifest's entry that only the build can tell."""

    compilers: dict[str, Any]
    build_requirements: list[str]
    fingerprinted_files: int
    light_header_files: int
    files_read: list[str]


class UncheckedWheel(msgspec.Struct):
    """A wheel that was built and repaired, and then failed a check."""

    path: str
    facts: BuildFacts
    warnings: list[str]
    build_digest: str
    skipped_checks: list[str]


def keep_unchecked(
    inputs: WheelInputs, wheel: Path, facts: BuildFacts, warnings: list[str]
) -> None:
    """Copy a wheel into the cache, in place of the one that its cell left there before."""
    discard_unchecked(inputs)
    folder = inputs.run_context.cache.used(_folder(inputs))
    copy = str(shutil.copy(wheel, folder))
    skipped = inputs.target.wheel.skip_checks
    kept = UncheckedWheel(copy, facts, warnings, inputs.build_digest(), skipped)
    write_json(folder / "wheel.json", msgspec.to_builtins(kept))


def find_unchecked(inputs: WheelInputs) -> UncheckedWheel | None:
    """Return the kept wheel, if all that has changed since is that another check is skipped.

    A mere repeat builds again, since its user may have mended something that is no input.
    """
    with suppress(OSError, msgspec.DecodeError):
        record = (_folder(inputs) / "wheel.json").read_bytes()
        kept = msgspec.json.decode(record, type=UncheckedWheel)
        skips_another = set(inputs.target.wheel.skip_checks) - set(kept.skipped_checks)
        is_same_build = kept.build_digest == inputs.build_digest()
        if skips_another and is_same_build and Path(kept.path).is_file():
            return kept
    return None


def discard_unchecked(inputs: WheelInputs) -> None:
    """Remove the wheel that a cell has left, if there is one."""
    remove_tree(_folder(inputs))


def _folder(inputs: WheelInputs) -> Path:
    # No wheel's name has a plus sign, so this is no build-command's folder.
    return inputs.run_context.cache.builds / f"unchecked+{inputs.target.id}"
