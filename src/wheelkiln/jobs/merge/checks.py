"""Checks a merged wheel in one of the cells that it holds."""

from pathlib import Path, PurePosixPath

from packaging.version import Version

from wheelkiln.errors import WheelkilnError
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.steps.checks.wheel import Check, Checks
from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.merged import cuda_choice

from .layout import MergeLayout
from .variants import Variant

# The others read a binary, and the cell's own wheel has passed them with the same binaries.
_REPEATED = ("twine", "install", "import", "test-command")


class MergedChecks(Checks):
    """Installs the merged wheel, and uses it by the paths that the cell's own wheel has."""

    def __init__(
        self, cell_build: CellBuild, merged: Path, variant: Variant, layout: MergeLayout
    ) -> None:
        version = str(Version(merged.name.split("-")[1]))
        binaries = list(variant.binaries.values())
        super().__init__(cell_build, UnpackedWheel(merged, version, variant.folder, binaries))
        self._variant = variant
        self._layout = layout

    def _checks(self) -> list[Check]:
        return [check for check in super()._checks() if check[0] in _REPEATED]

    def _user_env(self) -> dict[str, str]:
        cell, framework = self._cell_build.target.cell, self._framework
        if cell.cuda and framework and framework.loads_cuda_runtime:
            return super()._user_env()
        # Here the choice depends on the machine's driver, or the cell may have a CUDA framework.
        return super()._user_env() | cuda_choice(self._wheel.wheel.name, cell)

    def _import(self) -> None:
        """Also make sure that this cell's binaries were loaded. A forwarder can't report that."""
        super()._import()
        for binary in self._entry_points():
            if binary.name in self._layout.libraries:
                copy = PurePosixPath(self._layout.stored_as(binary.name, self._variant))
                if copy.name not in self._loaded_files:
                    raise WheelkilnError(
                        f"loading {binary.name} did not load its build for {self._variant.name}. "
                        "The job's log may have the loader's error."
                    )
