"""Lets a cell take the wheel of a lower cell, if that wheel serves both.

Only the built wheel shows whether it does. So a cell either waits for the lower cells, if there is
a sign that this will pay, or builds beside them and finds out from its own wheel.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path

from packaging.version import Version

from wheelkiln.jobs.job_context import JobContext, Postponed
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.cells import make_cell
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Cell
from wheelkiln.wheels.manifest import ManifestEntry
from wheelkiln.wheels.portability import serves, serves_later_versions

from .inputs import WheelInputs

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_CHOOSES_ITS_TAG = re.compile(rb"(?i)limited.api|abi3|py.api|get_tag|python.tag|_TARGET_VERSION")


class SharedWheels:
    """Finds, for the wheel jobs of one run, the wheels that they need not build."""

    def __init__(self, run_context: RunContext, targets: Iterable[WheelTarget]) -> None:
        self._run_context = run_context
        self._folder = run_context.wheelhouse.folder
        self._have_waited: set[str] = set()
        self._groups: defaultdict[Hashable, list[WheelTarget]] = defaultdict(list)
        for target in sorted(targets, key=lambda target: _versions(target.cell)):
            self._groups[_group(target)].append(target)

    def find(self, inputs: WheelInputs, job_context: JobContext) -> ManifestEntry | None:
        """Return a lower cell's entry whose wheel serves this cell. This may postpone the job."""
        target, wheelhouse = inputs.target, self._run_context.wheelhouse
        earlier = [
            entry
            for entry in wheelhouse.complete_entries()
            if entry.name == target.name and not entry.holds
            if _is_lower(make_cell(entry.cell), target.cell)
        ]
        lower = self._lower(target)
        if lower and (any(map(self._is_portable, earlier)) or _may_be_portable(inputs)):
            self._have_waited.add(target.id)
        for other in lower:
            if target.id in self._have_waited:
                job_context.wait_for(other.id)
            if entry := self._run_context.wheels.get(other.id):
                if serves(self._folder / entry.file, target.cell):
                    return entry
                if not self._is_portable(entry):
                    return None
        # Flags may have left the lower cells out of this run, or another node has built them.
        for entry in sorted(earlier, key=lambda entry: _versions(make_cell(entry.cell))):
            if (
                serves(self._folder / entry.file, target.cell)
                and inputs.match(entry, make_cell(entry.cell))
                and wheelhouse.is_intact(entry)
            ):
                return entry
        return None

    def give_way(self, target: WheelTarget, wheel: Path) -> None:
        """Postpone a job whose new wheel shows that a lower cell's may serve in its place."""
        lower = self._lower(target)
        if (
            lower
            and target.id not in self._have_waited
            and serves_later_versions(wheel, target.cell)
        ):
            self._have_waited.add(target.id)
            raise Postponed(lower[0].id)

    def _lower(self, target: WheelTarget) -> list[WheelTarget]:
        return [
            other for other in self._groups[_group(target)] if _is_lower(other.cell, target.cell)
        ]

    def _is_portable(self, entry: ManifestEntry) -> bool:
        return serves_later_versions(self._folder / entry.file, make_cell(entry.cell))


def _may_be_portable(inputs: WheelInputs) -> bool:
    """Return whether the build's files or settings mention a wheel tag or a stable ABI."""
    if not inputs.target.wheel.pin:
        return True
    folder = inputs.source.root / inputs.source.subdirectory
    texts = [(folder / name).read_bytes() for name in _BUILD_FILES if (folder / name).is_file()]
    return any(map(_CHOOSES_ITS_TAG.search, [*texts, ascii(inputs.target.wheel).encode()]))


def _group(target: WheelTarget) -> Hashable:
    return target.name, _fixed_axes(target.cell), tuple(map(str, target.archs))


def _fixed_axes(cell: Cell) -> Hashable:
    """Return what two cells must agree on to share a wheel."""
    return cell.platform, cell.cuda, cell.is_cpu, cell.framework and cell.framework.name


def _versions(cell: Cell) -> tuple[Version, Version, str]:
    framework = cell.framework.minor if cell.framework else "0"
    return Version(framework), Version(cell.python.rstrip("t")), cell.python


def _is_lower(one: Cell, other: Cell) -> bool:
    """Return whether the cells differ only in that `one` has an older Python or framework."""
    own, others = _versions(one), _versions(other)
    return _fixed_axes(one) == _fixed_axes(other) and own < others and own[1] <= others[1]
