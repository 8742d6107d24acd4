"""Finds what changed since the base commit, and tells whether that selects a job."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelkiln.config.globs import PathFilter, PathIndex
from wheelkiln.config.project import Project, read_project, without_our_table
from wheelkiln.config.schema import Config
from wheelkiln.config.ticket import Ticket
from wheelkiln.errors import ConfigError
from wheelkiln.model.plan import GpuDemand

from .base import NoBase, find_base
from .ci_event import read_event
from .git import commit_of, complaint, file_at
from .paths import changed_paths


@dataclass(frozen=True)
class Change:
    """The difference between the base commit and this checkout."""

    base: str | None
    head: str | None
    paths: tuple[str, ...] = ()
    """The changed paths below the project's root, sorted, without those that `ignore` matches."""
    all_paths: tuple[str, ...] = ()
    """Every changed path of the repository. Those outside the project start with `../`."""
    everything: str | None = None
    """Why every job is selected, if it is."""
    configs: tuple[Config | None, Config] | None = None
    """The old and the new configuration, if pyproject.toml changed. None if it is unreadable."""
    draft: bool = False

    @cached_property
    def _path_index(self) -> PathIndex:
        return PathIndex(self.paths)

    @cached_property
    def _all_paths_index(self) -> PathIndex:
        return PathIndex(self.all_paths)

    def touches(self, patterns: Sequence[str]) -> str | None:
        """Return why the change selects a script that watches these paths, or None."""
        return self._reason(self._path_index, patterns)

    def touches_inputs(self, patterns: Sequence[str]) -> str | None:
        """Return why the change selects a build with these inputs. `ignore` hides no input."""
        return self._reason(self._all_paths_index, patterns)

    def _reason(self, index: PathIndex, patterns: Sequence[str]) -> str | None:
        if self.everything or not patterns:
            return self.everything
        path = index.first_match(patterns)
        return f"{path.rstrip('/')} changed" if path else None

    def withholds(self, gpus: GpuDemand) -> str | None:
        """Return why a job with this demand for GPUs is not run, or None."""
        return "a draft gets no GPU work" if self.draft and gpus.most else None

    def edits(self, settings_of: Callable[[Config], object]) -> str | None:
        """Return a reason if `settings_of` gives something else for the old configuration."""
        if self.configs is None:
            return None
        old, new = self.configs
        with suppress(ConfigError):
            if old and settings_of(old) == settings_of(new):
                return None
        return "its settings in pyproject.toml changed"


def everything(project: Project, reason: str) -> Change:
    """Return a change that selects every job, for the given reason."""
    return Change(None, commit_of(project.root, "HEAD"), everything=reason)


def find_change(project: Project, base_ref: str | None, ticket: Ticket | None = None) -> Change:
    """Return the change since the base. If there is no base, it selects every job."""
    root, config, event = project.root, project.config, read_event()
    head, draft = commit_of(root, "HEAD"), bool(event and event.draft)
    try:
        if ticket and ticket.head not in (None, head):
            raise ConfigError(f"this run was planned for {ticket.head}. Check that commit out.")
        if ticket and not ticket.base:
            raise NoBase(ticket.everything or "asked for")
        if head is None:
            raise NoBase(f"no base: {complaint(root, 'rev-parse') or 'there is no commit yet'}")
        base = (ticket and ticket.base) or find_base(root, head, config, base_ref, event)
        paths = changed_paths(root, base, work_tree=event is None)
        if paths is None:
            raise NoBase(f"no base: git can't compare with {base[:12]}")
    except NoBase as reason:
        return Change(None, head, everything=str(reason), draft=draft)
    configs = (config_at(project, base), config) if "pyproject.toml" in paths else None
    ignored = PathFilter([*config.ignore, "../**"])
    counted = tuple(path for path in paths if not ignored.matches(path))
    if configs and _is_only_our_table_edited(root, base):
        # As it outdates no build by itself, it selects only through `edits`.
        paths.remove("pyproject.toml")
    return Change(base, head, counted, tuple(paths), configs=configs, draft=draft)


def _is_only_our_table_edited(root: Path, base: str) -> bool:
    before, file = file_at(root, base, "pyproject.toml"), root / "pyproject.toml"
    if before is None or not file.is_file():
        return False
    return without_our_table(before) == without_our_table(file.read_bytes())


def config_at(project: Project, commit: str) -> Config | None:
    """Return the configuration as it was at a commit, or None if it can't be read."""
    try:
        return read_project(
            project.root, file_at(project.root, commit, "pyproject.toml") or b""
        ).config
    except ConfigError:
        return None


def is_table_committed(project: Project) -> bool:
    """Return whether the configuration is that of HEAD."""
    head = commit_of(project.root, "HEAD")
    return head is not None and config_at(project, head) == project.config
