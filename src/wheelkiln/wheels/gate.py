"""The gate. Whatever sends bytes out asks `require_shippable` first, each time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec import UNSET

from wheelkiln.config.project import Project
from wheelkiln.config.release import tested_wheels
from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.cells import cell_title
from wheelkiln.repo.change import config_at, is_table_committed
from wheelkiln.repo.git import commit_of
from wheelkiln.toolchain.manylinux import GLIBC_MINOR

from .contents import lfs_pointers
from .filenames import WheelName, oldest_glibc
from .manifest import FolderOrigin, ManifestEntry, SuiteRun
from .wheelhouse import Wheelhouse

_REBUILD = "Commit, and run `nox -s wheels`."


def require_shippable(
    project: Project,
    wheels: Iterable[tuple[Path, ManifestEntry]],
    *,
    commit: str | None = None,
    images: Mapping[str, Sequence[str]] = {},
) -> None:
    """Raise unless all is from a clean commit, was built as the table says, and passed its tests.

    `commit` is the one that is being sent, by default HEAD. `images` has the uncommitted inputs of
    each image, by its name.
    """
    gate = _Gate(project, commit or commit_of(project.root, "HEAD"), in_images=bool(images))
    problems = [
        f"{entry.file}: {problem}" for path, entry in wheels for problem in gate.check(path, entry)
    ]
    for name, uncommitted in images.items():
        if uncommitted:
            problems.append(f"the image {name}: {uncommitted[0]} is not committed. Commit it.")
        elif not is_table_committed(project):
            problems.append(f"the image {name}: its table is not committed. Commit it.")
    if problems:
        raise WheelkilnError("\n".join(["nothing was sent:", *dict.fromkeys(problems)]))


class _Gate:
    def __init__(self, project: Project, commit: str | None, *, in_images: bool) -> None:
        self._project = project
        self._in_images = in_images
        self._commit = commit
        wheelhouse = Wheelhouse(project.root)
        self._failed = wheelhouse.failed_tests()
        self._in_wheelhouse = wheelhouse.complete_entries()
        self._project_at = cache(self._read_project_at)

    def check(self, path: Path, entry: ManifestEntry) -> Iterator[str]:
        """Yield each reason not to send a wheel, with its fix."""
        origin = entry.source
        if isinstance(origin, FolderOrigin) and origin.commit is None:
            yield f"it was built from files that are in no commit. {_REBUILD}"
        elif isinstance(origin, FolderOrigin) and origin.dirty:
            yield f"it was built from a dirty tree. {_REBUILD}"
        else:
            yield from entry.departures
        if entry.may_be_miscompiled:
            yield "wheelkiln 0.1.0 built it with light headers, which can miscompile. Rebuild it."
        if pointers := lfs_pointers(path):
            yield f"it holds a git LFS pointer in place of {pointers[0]}. Run `git lfs pull`."

        platform = WheelName.of(entry.file).platform
        # An image brings its own system.
        may_be_newer = self._in_images or "newer-system" in self._project.config.accept
        if "manylinux" in platform and oldest_glibc(platform) > GLIBC_MINOR and not may_be_newer:
            yield (
                f"it needs a newer system than manylinux_2_{GLIBC_MINOR}, on which every framework "
                'runs. Give it compiler = "fetched", and take its libraries from '
                'system-libraries. Or add "newer-system" to tool.wheelkiln.accept.'
            )

        has_test_command = "test-command" in (entry.settings or {})
        is_accepted = "test-command" in entry.skipped_checks
        if has_test_command and entry.checks.get("test-command") != "passed" and not is_accepted:
            yield (
                "its test-command ran no test. Move tests that need a GPU to "
                '[tool.wheelkiln.tests], or give the wheel skip-checks = ["test-command"].'
            )
        if failure := self._failed.explain(entry):
            yield failure
        else:
            yield from self._missing_tests(entry)

    def _missing_tests(self, entry: ManifestEntry) -> Iterator[str]:
        """Yield a reason for each cell in which the committed tests have not passed."""
        built_at = entry.source.commit if isinstance(entry.source, FolderOrigin) else None
        project = self._project_at(built_at) or self._project_at(self._commit) or self._project
        table = project.config.tests
        if not table or entry.name not in tested_wheels(project):
            return

        def is_as_committed(run: SuiteRun) -> bool:
            # The records of wheelkiln 0.1.0 name no commit.
            if run.commit is UNSET:
                return run.command == table.command
            return run.commit is not None and run.commit in (built_at, self._commit)

        same = (e for e in self._in_wheelhouse if (e.sha256, e.cell) == (entry.sha256, entry.cell))
        runs = [run for known in (entry, *same) for run in known.tested]
        passed_in = [
            run.cell or entry.cell for run in runs if run.has_passed and is_as_committed(run)
        ]
        for cell in [held.cell for held in entry.holds] or [entry.cell]:
            if cell not in passed_in:
                yield (
                    f"the committed tests have not passed for {cell_title(entry.name, cell)}: "
                    f"{_what_ran(runs)}. Run `nox -s tests` in a clean tree, with the GPUs that "
                    "they need, or leave the wheel out of tool.wheelkiln.tests.wheels."
                )

    def _read_project_at(self, commit: str | None) -> Project | None:
        """Return the project as a commit configured it, or None if this clone can't tell."""
        is_known = commit and commit_of(self._project.root, commit)
        config = config_at(self._project, commit) if commit and is_known else None
        return self._project._replace(config=config) if config else None


def _what_ran(runs: Sequence[SuiteRun]) -> str:
    if not runs:
        return "they have not run"
    if not any(run.has_passed for run in runs):
        return "every test was skipped"
    return "what passed was edited, from another commit, or run elsewhere than the table says"
