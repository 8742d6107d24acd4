"""Runs merge jobs: joins the cells' wheels, and checks the result in every cell."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.config.request import repeat_command
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Cell, Flag
from wheelkiln.model.results import Outcome
from wheelkiln.steps.check import check
from wheelkiln.steps.checks.base import Subject, failed_check
from wheelkiln.steps.toolchain import find_toolchain
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.system.units import counted
from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.build_settings import merge_settings
from wheelkiln.wheels.filenames import WheelName, identify_own
from wheelkiln.wheels.manifest import ManifestEntry
from wheelkiln.wheels.merged import cuda_choice
from wheelkiln.wheels.runs_on import describe, of_merged_wheel

from .assemble import assemble
from .layout import MergeLayout
from .metadata import merged_filename
from .variants import Variant, oldest_first, unpack_variant

# The others read a binary, and the cell's own wheel has passed them with the same binaries.
_REPEATED_CHECKS = ("twine", "install", "import", "modules", "test-command")


class MergeJobs:
    """The merge jobs of one run. `cells` has each job's cells, by its id."""

    def __init__(self, run_context: RunContext, cells: Mapping[str, list[WheelTarget]]) -> None:
        self._run_context = run_context
        self._cells = cells

    def run(self, job_context: JobContext) -> Outcome:
        """Put one merged wheel into the wheelhouse, unless it is up to date."""
        run_context, job = self._run_context, job_context.job
        request = run_context.request
        flags: list[Flag] = [(axis, v) for axis, values in request.axes.items() for v in values]
        flags += [*request.build_flags, ("source", request.source), ("nightly", request.nightly)]
        job_context.repeat = repeat_command("wheels", job.name, flags)
        cells = sorted(self._cells[job.id], key=lambda target: oldest_first(target.cell))
        merge = _Merge(run_context, job_context, cells, self._holds_what_others_do(job.id))
        if entry := merge.find_current():
            run_context.wheels[job.id] = entry
            return Outcome("skipped", f"{entry.file} is up to date", up_to_date=True)
        run_context.wheels[job.id] = entry = merge.make()
        detail = f"wheelhouse/{entry.file}, with {counted(len(cells), 'cell')}"
        if entry.runs_on and (where := describe(entry.runs_on)):
            detail += f"; runs on {where}"
        return Outcome("passed", detail)

    def _holds_what_others_do(self, id: str) -> bool:
        """Return whether every Python of this job's wheel and platform has the same variants."""
        own = self._cells[id][0]
        variants = {
            frozenset(target.cell.local_version for target in cells)
            for cells in self._cells.values()
            if (cells[0].name, cells[0].cell.platform) == (own.name, own.cell.platform)
        }
        return len(variants) == 1


class _Merge:
    """One merged wheel: its cells, oldest first, and the wheels that they gave."""

    def __init__(
        self,
        run_context: RunContext,
        job_context: JobContext,
        cells: Sequence[WheelTarget],
        serves_other_pythons: bool,
    ) -> None:
        self._run_context = run_context
        self._job_context = job_context
        self._cells = cells
        self._serves_other_pythons = serves_other_pythons
        self._entries = [run_context.wheels[target.id] for target in cells]
        self._settings = merge_settings(cells[0].wheel)
        self._departures = sorted({text for entry in self._entries for text in entry.departures})
        made_from = [[entry.cell, entry.sha256, entry.inputs] for entry in self._entries]
        self._inputs = make_key(__version__, made_from, self._settings, serves_other_pythons)

    def find_current(self) -> ManifestEntry | None:
        """Return the entry of a wheel that was merged from the same wheels, if it is intact."""
        wheelhouse = self._run_context.wheelhouse
        for entry in wheelhouse.complete_entries():
            if entry.holds and entry.inputs == self._inputs:
                return wheelhouse.reuse(
                    entry, self._entries[-1].source, self._settings, self._departures
                )
        return None

    def make(self) -> ManifestEntry:
        """Merge the wheels, check the result in each cell, and add it to the wheelhouse."""
        folder = self._run_context.folder / os.urandom(4).hex()
        try:
            self._job_context.enter("comparing the cells' wheels")
            by_sha256 = self._unpack(folder)
            variants = list(by_sha256.values())
            layout = MergeLayout(variants)
            self._check_partial_files(layout)
            filename = merged_filename(variants, serves_other_pythons=self._serves_other_pythons)
            wheel = folder / filename
            if filename == self._entries[0].file:
                # One wheel serves every cell, and has none of them in its version.
                shutil.copy(folder / "wheels" / filename, wheel)
            for target, entry in zip(self._cells, self._entries, strict=True):
                results = self._check_in(target, entry, wheel, by_sha256[entry.sha256], layout)
            merged = self._entry(wheel, results)
            self._run_context.wheelhouse.add(wheel, merged)
            return merged
        finally:
            remove_tree(folder)

    def _unpack(self, folder: Path) -> dict[str, Variant]:
        """Return a variant for each distinct wheel, by its sha256."""
        variants: dict[str, Variant] = {}
        for target, entry in zip(self._cells, self._entries, strict=True):
            if entry.sha256 not in variants:
                [wheel] = self._run_context.copy_wheels([entry.listed], folder)
                contents = folder / target.cell.local_version
                variants[entry.sha256] = unpack_variant(
                    wheel, target.cell, contents, entry.runs_on, entry.cxx11_abi
                )
        return variants

    def _check_partial_files(self, layout: MergeLayout) -> None:
        if paths := layout.in_some_variants():
            problem = (
                f"only some cells of {self._cells[0].name} have {', '.join(paths)}. In the merged "
                "wheel that exists under every cell, which misleads code that only checks for it."
            )
            self._run_context.accept("partial-files", problem, self._job_context)

    def _check_in(
        self,
        target: WheelTarget,
        entry: ManifestEntry,
        wheel: Path,
        variant: Variant,
        layout: MergeLayout,
    ) -> dict[str, str]:
        """Check the merged wheel where a cell's own was checked, and return each check's status.

        The first cell's toolchain also writes the wheel.
        """
        run_context, job_context = self._run_context, self._job_context
        runtimes = run_context.runtimes
        image = runtimes.require_image(entry.image.name, job_context) if entry.image else None
        with runtimes.open(image, job_context) as runtime:
            needed = run_context.copy_wheels(entry.needs, runtime.work)
            options = run_context.step_options(target.wheel, needed)
            toolchain = find_toolchain(runtime, target.cell, target.wheel, options.config)
            if not wheel.exists():
                job_context.enter("merging")
                assemble(layout, wheel, target.wheel, toolchain, job_context)

            # The checks see this cell's build, at the paths that it has in the merged wheel.
            binaries = [
                replace(binary, name=layout.path_in(variant, path))
                for path, binary in variant.binaries.items()
            ]
            merged = UnpackedWheel(wheel, variant.folder, binaries)
            source = run_context.stage(run_context.source_of(target, job_context.log), runtime)
            subject = Subject(
                merged, target, toolchain, options, source, _choice(wheel, target.cell)
            )
            try:
                checked = check(subject, job_context, _REPEATED_CHECKS)
                if layout.moved and checked.statuses["import"] == "passed":
                    _require_chosen(subject, layout.selector, variant)
            except DiskFull:
                raise
            except WheelkilnError as error:
                raise WheelkilnError(f"under {target.title}, {error}") from None
        return checked.statuses

    def _entry(self, wheel: Path, checks: dict[str, str]) -> ManifestEntry:
        """Return the manifest's entry. What it doesn't set is that of the newest cell."""
        entries = self._entries
        builds = [entry.runs_on for entry in entries if entry.runs_on]
        return msgspec.structs.replace(
            entries[-1],
            file=wheel.name,
            sha256=file_digest(wheel),
            version=str(identify_own(wheel.name).version),
            cell=self._job_context.job.cell,
            inputs=self._inputs,
            archs=list(dict.fromkeys(arch for entry in entries for arch in entry.archs)),
            fingerprinted_files=sum(entry.fingerprinted_files for entry in entries),
            light_header_files=sum(entry.light_header_files for entry in entries),
            checks=checks,
            settings=self._settings,
            files_read=sorted({file for entry in entries for file in entry.files_read}),
            departures=self._departures,
            needs=[],
            built_for=None,
            holds=[entry.held for entry in entries],
            runs_on=of_merged_wheel(WheelName.of(wheel).platform, builds),
            tested=[],
            extra={},
        )


def _choice(wheel: Path, cell: Cell) -> dict[str, str]:
    """Return the variables that a merged wheel needs in order to choose this cell's build."""
    framework = framework_of(cell)
    if cell.cuda and framework and framework.loads_cuda_runtime:
        return {}
    # Here the choice depends on the machine's driver, or the cell may have a CUDA framework.
    return cuda_choice(wheel.name, cell)


def _require_chosen(subject: Subject, selector: str, variant: Variant) -> None:
    """Raise unless the wheel chooses this variant in the environment that it was checked in."""
    toolchain = subject.toolchain
    code = f"import {selector}; print({selector}.chosen.name)"
    argv = [str(toolchain.environment_folder / "bin/python"), "-I", "-c", code]
    output = toolchain.runtime.run(argv, "choosing a build", env=subject.variables).output
    if variant.name not in output.splitlines():
        raise failed_check("import", f"the wheel chose {output.strip()}, and not {variant.name}.")
