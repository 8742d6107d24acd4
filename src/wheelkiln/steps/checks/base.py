"""What a check is given, and what it returns or raises."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.frameworks.base import Framework
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.steps.base import SourceCopy, StepOptions
from wheelkiln.steps.toolchain import Toolchain
from wheelkiln.wheels.binaries import UnpackedWheel


class Subject(NamedTuple):
    """A wheel to check, and the cell to check it in."""

    wheel: UnpackedWheel
    target: WheelTarget
    toolchain: Toolchain
    options: StepOptions
    source: SourceCopy | None = None
    """Without it, `test-command` runs in the current folder."""
    variables: Mapping[str, str] = {}
    """What the wheel's users would have set."""
    files_read: Sequence[str] = ()
    """The files that its compilers read, if another cell or an earlier run built it."""

    @property
    def framework(self) -> Framework | None:
        """The cell's framework, if it has one."""
        return framework_of(self.target.cell)

    @property
    def scratch(self) -> Path:
        """A folder for files that commands read or write. A container sees it too."""
        return self.toolchain.runtime.work / "tmp"


class Finding(NamedTuple):
    """What came of one check."""

    status: str = "passed"
    """Or "skipped", or "failed"."""
    detail: str = ""
    advice: str = ""
    """How the wheel's table can mend a failure."""
    warning: str = ""
    """A risk that the table accepts."""
    cxx11_abi: bool | None = None
    test_counts: dict[str, int] | None = None
    """How many tests had each outcome, if a suite ran."""


NO_BINARIES = Finding("skipped", "the wheel has no binary")


def failed(problem: str, advice: str = "") -> Finding:
    """Return the finding of a check that failed."""
    return Finding("failed", problem, advice)


def failed_check(name: str, problem: str) -> WheelkilnError:
    """Return the error for a failed check, with the key that skips it."""
    return WheelkilnError(
        f"check {name!r}: {problem}\n"
        f'To have the wheel without this check, give it skip-checks = ["{name}"].'
    )
