"""Parses GPU architectures as users write them, and turns them into nvcc flags."""

from __future__ import annotations

import re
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


def choose(wanted: list[Arch], own: list[Arch]) -> list[Arch] | None:
    """Return the architectures to compile a file for, or None if it must keep its `own`.

    `wanted` comes from the settings, and `own` from the build's command line. A file that names
    only suffixed targets, such as sm_90a, uses instructions that exist nowhere else. A file that
    names sm_90a among ordinary targets needs sm_90a wherever 9.0 is wanted.
    """
    if own and all(arch.suffix for arch in own):
        return None
    suffixes = {arch.number: arch.suffix for arch in own if arch.suffix}
    for arch in own:
        if not arch.suffix:
            suffixes.pop(arch.number, None)
    return [arch._replace(suffix=arch.suffix or suffixes.get(arch.number, "")) for arch in wanted]


def gencode_flags(archs: list[Arch]) -> list[str]:
    """Return the `-gencode` flags that produce a cubin for each architecture, and PTX if asked."""
    flags = []
    for arch in archs:
        flags.append(f"-gencode=arch=compute_{arch.code},code=sm_{arch.code}")
        if arch.ptx:
            flags.append(f"-gencode=arch=compute_{arch.code},code=compute_{arch.code}")
    return flags
