"""What every step is given, besides the value that the step before it returned."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from wheelkiln.config.accept import Risk, if_accepted
from wheelkiln.config.schema import Config
from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Settings

# 1980, the earliest date that a zip file holds. A commit's date would change a wheel's bytes
# with every commit, whether or not the commit touched it.
_DEFAULT_EPOCH = "315532800"


class Progress(Protocol):
    """Where a step says what it does. Commands' output goes to the runtime's log."""

    def enter(self, phase: str, *, compiles: bool = False) -> None:
        """Start a phase."""

    def note(self, message: str) -> None:
        """Show a decision."""

    def warn(self, message: str) -> None:
        """Show a warning."""

    def follow_compiles(self, launcher: Settings) -> None:
        """Count the compiles of the launcher that has these settings."""


@dataclass(frozen=True)
class StepOptions:
    """What the project and the run decide, beyond a wheel's own table."""

    config: Config = field(default_factory=Config)
    needed_wheels: Sequence[Path] = ()
    """Other wheels of this run, each after those that it needs. They replace the index's."""
    framework_sites: Sequence[str] = ()
    """The folders to copy the framework from, in place of downloading it."""
    is_own_source: bool = False
    """Whether the source is the project's own, whose commands get the index's credentials."""
    cores: int | None = None
    verify_cache: bool = False
    run: str = ""
    """The run's name, by which launchers tell its compiles from those of other runs."""
    remote_requests: str = ""
    """The folder in which launchers ask for the remote cache's entries, if there is one."""

    def accept(self, risk: Risk, problem: str, progress: Progress) -> None:
        """Warn of a problem if the table accepts that risk, and otherwise raise it."""
        progress.warn(if_accepted(self.config, risk, problem))


class SourceCopy(NamedTuple):
    """A copy of a wheel's source, which steps may change."""

    root: Path
    package: Path
    """The folder in it that has the pyproject.toml or setup.py."""


def source_date_epoch() -> int:
    """Return the timestamp for built files: `SOURCE_DATE_EPOCH`, or a fixed date.

    See https://reproducible-builds.org/specs/source-date-epoch/
    """
    epoch = os.environ.get("SOURCE_DATE_EPOCH") or _DEFAULT_EPOCH
    if not (epoch.isdecimal() and int(epoch) < 1 << 32):
        raise WheelkilnError(
            "SOURCE_DATE_EPOCH must be in seconds since 1970. Correct or unset it."
        )
    return int(epoch)
