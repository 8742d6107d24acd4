"""Dates a copy's files, so that tools which go by timestamps regenerate what is stale.

git stores no times. Here a file is as new as the last commit that changed it, and an uncommitted
file is newest. Within one commit, the kinds of file that generators write count as older.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from .export import COMMITS_READ

# By how likely a generator wrote such a file.
_OFTEN_GENERATED = {".py": 1, ".pyi": 1}
_OFTEN_GENERATED |= dict.fromkeys([".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc"], 2)
_KINDS = 3
_SECOND = 10**9
# All times fall into one second, as in a new clone: under `#pragma once`, gcc takes equal headers
# for one only if their times agree in whole seconds.
_STEP = _SECOND // (_KINDS * (COMMITS_READ + 3))


def set_times(copy: Path, ages: Mapping[str, int]) -> None:
    """Date each file by its age in commits, which is 0 for an uncommitted file."""
    # Before the build writes anything, and after whatever an earlier build kept.
    newest = time.time_ns() // _SECOND * _SECOND - _STEP
    for name, age in ages.items():
        kind = _OFTEN_GENERATED.get(os.path.splitext(name)[1], 0)
        moment = newest - _STEP * (age * _KINDS + kind)
        os.utime(os.path.join(copy, name), ns=(moment, moment), follow_symlinks=False)
