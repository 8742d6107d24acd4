"""Running the publish job: check everything, save the release, send it, and read it back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from ..changes.events import read_event, why_untrusted
from ..changes.git import commit_of
from ..config.publishing import PYPI, Target, read_publishing
from ..engine.activity import Activity, Outcome
from ..errors import WheelkilnError
from ..report.files import FOLDER
from ..runtime.cache import remove_tree
from ..workspace.shared import Shared
from . import rules
from .assembly import Assembly, BuildSdist
from .bundle import SCHEMA, Bundle, Shipment, open_bundle
from .delivery import Conflict
from .plan import Intent, Wanted
from .remote import Remote
from .selection import key_of, select
from .sending import Sender
from .standing import Standing


def run_publish(
    shared: Shared, intent: Intent, build_sdist: BuildSdist, activity: Activity
) -> Outcome:
    releases = shared.project.root / FOLDER / "releases"
    releases.mkdir(parents=True, exist_ok=True)
    activity.repeat = "invoke publish" + " --force" * shared.request.force
    activity.repeat += " --nightly" * shared.request.nightly
    with shared.cache.locked(releases, lambda: activity.enter("waiting for another publish")):
        return _Release(shared, intent, build_sdist, activity, releases).run()


def resume(shared: Shared, folder: Path, activity: Activity) -> Outcome:
    if barred := why_untrusted(read_event()):
        raise WheelkilnError(f"nothing may be published: {barred}.")
    return Sender(shared, read_publishing(shared.project), activity).send(
        open_bundle(folder), folder
    )


class _Release:
    def __init__(
        self,
        shared: Shared,
        intent: Intent,
        build_sdist: BuildSdist,
        activity: Activity,
        releases: Path,
    ) -> None:
        self._shared = shared
        self._intent = intent
        self._build_sdist = build_sdist
        self._activity = activity
        self._releases = releases
        self._sender = Sender(shared, intent.publishing, activity)
        self._commit = commit_of(shared.project.root, "HEAD") or ""

    def run(self) -> Outcome:
        intent, verdict = self._intent, self._intent.verdict
        if intent.is_due and verdict.version and not intent.nightly:
            self._refuse_local_version(verdict.version)
        standing = Standing(self._shared, intent, self._remote_of, self._activity)
        reason = verdict.reason
        if verdict.action == "release":
            return self._send_release()
        if verdict.action == "ask the index":
            if standing.is_unfinished() or self._was_begun(self._folder("")):
                try:
                    return self._send_release()
                except Conflict:
                    # The sdist goes last. What is lacking then was added to the matrix later.
                    if not standing.has_sdist():
                        raise
            reason = f"{verdict.version} is on the index already"
        additions = standing.additions()
        if any(additions.values()):
            return self._send("-cells", additions)
        standing.warn()
        return Outcome("skipped", f"nothing to publish: {reason}")

    def _remote_of(self, target: Target) -> Remote:
        return self._sender.remote(target, self._intent.version, self._commit, self._tag)

    @property
    def _tag(self) -> str:
        return "" if self._intent.nightly else self._intent.verdict.tag

    def _refuse_local_version(self, version: Version) -> None:
        problem = rules.why_not_for_pypi(version)
        if problem and any(target.name == PYPI for target in self._intent.publishing.targets):
            raise WheelkilnError(problem)

    def _send_release(self) -> Outcome:
        intent = self._intent
        return self._send("", {t.name: intent.cells_of(t) for t in intent.publishing.targets})

    def _folder(self, suffix: str) -> Path:
        return self._releases / f"{self._intent.version or 'wheels'}-{self._commit[:7]}{suffix}"

    def _was_begun(self, folder: Path) -> bool:
        return Sender.mark(folder).exists()

    def _send(self, suffix: str, cells: dict[str, list[Wanted]]) -> Outcome:
        if self._intent.verdict.uncommitted:
            raise WheelkilnError(f"a release is due, but {self._intent.verdict.uncommitted}.")
        folder = self._folder(suffix)
        if self._was_begun(folder):
            # A rebuild may give other bytes than those that some target already holds.
            self._activity.note(f"going on from {self._sender.shown(folder)}")
            return self._sender.send(open_bundle(folder), folder)
        with self._in_place_of(folder) as partial:
            bundle = self._assemble(partial, cells, adding=bool(suffix))
        return self._sender.send(bundle, folder)

    @contextmanager
    def _in_place_of(self, folder: Path) -> Iterator[Path]:
        partial = self._releases / ".partial"
        remove_tree(partial)
        partial.mkdir()
        try:
            yield partial
            remove_tree(folder)
            os.rename(partial, folder)
        finally:
            remove_tree(partial)

    def _assemble(self, folder: Path, cells: dict[str, list[Wanted]], *, adding: bool) -> Bundle:
        intent, wheelhouse, activity = self._intent, self._shared.wheelhouse, self._activity
        released = intent.publishing.released
        activity.enter("checking the wheelhouse")
        entries = select(wheelhouse, intent, [cell for some in cells.values() for cell in some])
        if self._shared.project.config.tests:
            untested = [
                k for k, e in entries.items() if e["name"] in released and "tested" not in e
            ]
            if untested:
                activity.warn(f"`nox -s tests` has not run for {', '.join(untested)}")
        assembly, shipments = Assembly(folder, wheelhouse), {}
        for target in (t for t in intent.publishing.targets if cells.get(t.name)):
            files = [
                assembly.add_wheel(
                    target.name,
                    wanted,
                    entries[key_of(wanted)],
                    optional=adding or wanted.name not in released,
                )
                for wanted in cells[target.name]
            ]
            # A nightly's sdist would build a wheel of another version.
            if target.table.sdist and not (adding or intent.nightly):
                ours = [name for name in target.wheels if name in released]
                files += [assembly.add_sdist(name, self._build_sdist, activity) for name in ours]
            shipments[target.name] = Shipment(self._remote_of(target).url, sorted(set(files)))
        files_made = list(assembly.files.values())
        bundle = Bundle(SCHEMA, intent.version, self._commit, self._tag, files_made, shipments)
        bundle.save(folder)
        return bundle
