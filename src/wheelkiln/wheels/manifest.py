"""The format of `wheelhouse/manifest.json`. docs/commands.md describes each field."""

from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from wheelkiln.model.formats import Document, Extensible
from wheelkiln.model.results import FAILURES


class _Origin(Extensible, tag_field="kind", kw_only=True):
    hash: str
    """A digest of the source's files."""


class FolderOrigin(_Origin, tag="folder", kw_only=True):
    """A source that is a local folder."""

    commit: str | None
    dirty: bool | None = None
    """None outside git."""


class SdistOrigin(_Origin, tag="sdist", kw_only=True):
    """A source that is a local sdist."""

    file: str


class IndexOrigin(_Origin, tag="index", kw_only=True):
    """A source that is an sdist downloaded from an index."""

    file: str


class GitOrigin(_Origin, tag="git", kw_only=True):
    """A source that is a ref of a git repository."""

    url: str
    ref: str
    commit: str | None


Origin = FolderOrigin | SdistOrigin | IndexOrigin | GitOrigin


class ImageUsed(Extensible, kw_only=True):
    """The container image that a job ran in."""

    name: str
    id: str


class RunsOn(Extensible, kw_only=True):
    """Where a wheel runs, by its tag and its device code."""

    glibc: str | None = None
    """The oldest that its tag promises."""
    cuda: str | None = None
    """The toolkit that compiled its kernels."""
    driver: int | None = None
    """The oldest branch of NVIDIA's driver that runs it."""
    cubins: list[str] = msgspec.field(default_factory=list)
    ptx: list[str] = msgspec.field(default_factory=list)
    gpus: list[str] = msgspec.field(default_factory=list)
    """The well-known GPUs that run its cubins."""
    ptx_gpus: list[str] = msgspec.field(default_factory=list)
    """Those that run it only by compiling its PTX, which takes `ptx_driver`."""
    ptx_driver: int | None = None
    partial_gpus: list[str] = msgspec.field(default_factory=list)
    """Those of both lists for which some kernel has no code."""


class SuiteRun(Extensible, kw_only=True, omit_defaults=False):
    """One run of the project's tests against a wheel."""

    runtime: str | None = None
    """None if the job failed before it had a place to run, as for want of a GPU."""
    image: ImageUsed | None = None
    gpus: list[str] = msgspec.field(default_factory=list)
    unserved_gpus: list[str] | UnsetType = UNSET
    """The compute capabilities among `gpus` that the wheel has no code for."""
    status: str
    """A job's status, or "unfinished" while the tests run and after they were killed."""
    attempts: int = 0
    command: str = ""
    cell: dict[str, str] | UnsetType = UNSET
    """For a merged wheel, the cell that it was installed in."""
    commit: str | UnsetType | None = UNSET
    """The commit whose tests ran. None if they were edited, or ran elsewhere than it says."""
    counts: dict[str, int] | UnsetType = UNSET
    """How many tests had each outcome, by pytest's own count."""

    @property
    def has_passed(self) -> bool:
        """Whether tests ran, and passed."""
        return self.status == "passed"

    @property
    def has_failed(self) -> bool:
        """Whether this run keeps the wheel from being released, whatever other runs say."""
        return self.status not in ("passed", "skipped")

    def replaces(self, earlier: "SuiteRun") -> bool:
        """Return whether this run outdates an earlier one, which must be from the same place."""
        if self.commit is None and isinstance(earlier.commit, str):
            # Edited tests say nothing about the committed ones.
            return False
        if earlier.status in FAILURES and self.status in ("skipped", "unfinished"):
            return False
        is_same_place = earlier.runtime is None or _place(earlier) == _place(self)
        return is_same_place and earlier.cell == self.cell


def _place(run: SuiteRun) -> object:
    # An image that was mended and rebuilt under its name is still the same place.
    return run.runtime, run.image.name if run.image else None, run.gpus


class ListedFile(Extensible, kw_only=True):
    """A wheel file. In the manifest, the other fields of a `ManifestEntry` are in its `extra`."""

    file: str
    sha256: str


class HeldWheel(ListedFile, kw_only=True):
    """A cell's wheel that a merged wheel was made from."""

    cell: dict[str, str]


class ManifestEntry(Extensible, kw_only=True):
    """A wheel that passed its checks. `extra` has its framework's version, under the axis."""

    file: str
    sha256: str
    name: str
    version: str
    cell: dict[str, str]
    source: Origin
    inputs: str
    runtime: str
    image: ImageUsed | None
    compilers: dict[str, Any]
    """The version of each compiler, or None."""
    python: str
    archs: list[str]
    fingerprinted_files: int
    wheelkiln: str
    cxx11_abi: bool | None
    checks: dict[str, str]
    settings: dict[str, str] | None = None
    """A digest of each setting that it was built under. None in the oldest manifests."""
    build_requirements: list[str] = msgspec.field(default_factory=list)
    """Every package that its build's environment held, as `name==version`."""
    files_read: list[str] = msgspec.field(default_factory=list)
    """The source's files that its compilers read, relative to the package's folder."""
    departures: list[str] = msgspec.field(default_factory=list)
    """Each way in which its build was not the one that the committed table describes."""
    needs: list[ListedFile] = msgspec.field(default_factory=list)
    """The other wheels of its table that were installed for it, each after those it needs."""
    built_for: dict[str, str] | None = None
    """The cell that built the file, if this cell only checked it."""
    skipped_checks: list[str] = msgspec.field(default_factory=list)
    """The checks that `skip-checks` left out."""
    holds: list[HeldWheel] = msgspec.field(default_factory=list)
    """For a merged wheel, its cells. Its own `cell` then has only the Python and the platform."""
    light_header_files: int = 0
    """How many of its files were compiled with light headers."""
    cross_built_on: str | UnsetType = UNSET
    """The platform that built it, if that was not its own. Its checks then ran emulated."""
    runs_on: RunsOn | None = None
    """None in the oldest manifests."""
    tested: list[SuiteRun] = msgspec.field(default_factory=list)

    @property
    def may_be_miscompiled(self) -> bool:
        """Whether it got light headers from 0.1.0, which used them without being asked."""
        return self.wheelkiln == "0.1.0" and self.light_header_files > 0

    @property
    def has_run_on_a_gpu(self) -> bool:
        """Whether it has passed tests that had a GPU which it serves."""
        return any(run.has_passed and run.gpus and not run.unserved_gpus for run in self.tested)

    @property
    def held(self) -> HeldWheel:
        """The wheel as a merged wheel's entry lists it."""
        return HeldWheel(file=self.file, sha256=self.sha256, cell=self.cell)

    @property
    def listed(self) -> ListedFile:
        """The wheel's file name and sha256."""
        return ListedFile(file=self.file, sha256=self.sha256)


class Manifest(Document):
    """The content of `wheelhouse/manifest.json`."""

    wheels: list[ListedFile]
    """Loaded loosely, so that an incomplete entry stops only what would use it."""
