"""Parses GPU architectures as users write them, and turns them into nvcc flags."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

_SPELLING = re.compile(r"(?:sm_?)?(\d{1,2})\.?(\d)([af]?)(\+ptx)?", re.IGNORECASE)
_TARGET = re.compile(r"(?:sm|compute|lto)_(\d+[af]?)")


class Arch(NamedTuple):
    """A GPU architecture. `9.0a+PTX` is `Arch(number=90, suffix="a", ptx=True)`."""

    number: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> Arch:
        """Parse `8.0`, `80`, `sm_80`, `9.0a` or `9.0+PTX`; raise ValueError for other forms."""
        match = _SPELLING.fullmatch(text.strip())
        if not match or int(match[1]) < 3:
            raise ValueError(text)
        return cls(int(match[1] + match[2]), match[3].lower(), bool(match[4]))

    @property
    def code(self) -> str:
        """The part after `sm_` in nvcc's name for the architecture, such as `90a`."""
        return f"{self.number}{self.suffix}"

    def __str__(self) -> str:
        ptx = "+PTX" if self.ptx else ""
        return f"{self.number // 10}.{self.number % 10}{self.suffix}{ptx}"


def targets_in(values: list[str]) -> list[Arch]:
    """Return the architectures named by the values of `-gencode`, `-arch` and `-code` options."""
    return sorted({Arch.parse(code) for value in values for code in _TARGET.findall(value)})


def choose(wanted: list[Arch], own: list[Arch], told: Collection[int] = ()) -> list[Arch] | None:
    """Return the architectures to compile a file for, or None if it must keep its `own`.

    `wanted` comes from the settings, and `own` from the build's command line. A file that names
    only suffixed targets, such as sm_90a, uses instructions that exist nowhere else. A file that
    names sm_90a among ordinary targets needs sm_90a wherever 9.0 is wanted.

    No file is compiled for an older GPU than it names, unless it only repeats the GPUs that the
    build was `told` this machine has.
    """
    if own and all(arch.suffix for arch in own):
        return None
    if wanted and any(arch.number not in told for arch in own):
        wanted = _starting_at(min(own).number, wanted)

    suffixes = {arch.number: arch.suffix for arch in own if arch.suffix}
    for arch in own:
        if not arch.suffix:
            suffixes.pop(arch.number, None)
    return [arch._replace(suffix=arch.suffix or suffixes.get(arch.number, "")) for arch in wanted]


def _starting_at(oldest: int, wanted: list[Arch]) -> list[Arch]:
    """Leave out the architectures before `oldest`, but none of the later GPUs that they serve."""
    kept = [arch for arch in wanted if arch.number >= oldest]
    dropped = [arch for arch in wanted if arch.number < oldest]
    needs_ptx = any(arch.ptx for arch in dropped)
    served_oldest = any(arch.number // 10 == oldest // 10 for arch in dropped)
    if kept and kept[0].number == oldest:
        return [kept[0]._replace(ptx=kept[0].ptx or needs_ptx), *kept[1:]]
    if needs_ptx or served_oldest or not kept:
        return [Arch(oldest, ptx=needs_ptx), *kept]
    return kept


class GpuRecord:
    """The file that says which GPUs a build was told of, and what its commands say of GPUs.

    A line is a compute capability that it was told, such as `90`; a macro that repeats one, such as
    `GPU_ARCH=90`; or a target that it gave nvcc, such as `sm_90`.
    """

    VARIABLE = "WHEELKILN_GPU_RECORD"
    FILE_NAME = "gpus-told"

    def __init__(self, path: str | None = None) -> None:
        self._path = path or os.environ.get(self.VARIABLE, "")
        lines = []
        with suppress(OSError), open(self._path, encoding="utf-8", errors="replace") as file:
            lines = file.read().splitlines()
        self.told = {int(line) for line in lines if line.isdecimal()}
        self.macros = [line for line in lines if "=" in line]
        self.named = {arch.number for arch in targets_in([x for x in lines if "=" not in x])}

    def note_targets(self, archs: Collection[Arch]) -> None:
        """Record the architectures that a command named, before they were replaced."""
        for number in {arch.number for arch in archs} - self.named:
            self._add(f"sm_{number}")

    def note_macros(self, macros: list[str]) -> None:
        """Record each of a command's macros whose value is one of those GPUs."""
        for number in self.told:
            setting = re.compile(rf"\w*{gpu_setting_pattern(number)}\W*", re.IGNORECASE)
            for macro in macros:
                if macro not in self.macros and "=" in macro and setting.fullmatch(macro):
                    self._add(macro)

    def _add(self, line: str) -> None:
        if self._path:
            with open(self._path, "a", encoding="utf-8") as file:
                file.write(f"{line}\n")


def gpu_setting_pattern(number: int) -> str:
    """Return a pattern for a name that is given a compute capability, as in `GPU_ARCH = "9.0"`."""
    name = r"(?:arch|capabilit|compute|(?<![a-z])(?:sm|cc|cap|gpu)(?![a-z]))\w*"
    value = rf"(?:sm_?|compute_)?{number // 10}(?:\.|, ?)?{number % 10}[0af]?(?![\w.])"
    return rf"{name}\W*[=:]\W*{value}"


def gencode_flags(archs: list[Arch]) -> list[str]:
    """Return the `-gencode` flags that produce a cubin for each architecture, and PTX if asked."""
    flags = []
    for arch in archs:
        flags.append(f"-gencode=arch=compute_{arch.code},code=sm_{arch.code}")
        if arch.ptx:
            flags.append(f"-gencode=arch=compute_{arch.code},code=compute_{arch.code}")
    return flags
