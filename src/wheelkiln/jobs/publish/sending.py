"""Sends a bundle, after checking every target. A file has arrived once its hash is listed."""

import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.model.results import Outcome
from wheelkiln.system import process
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.units import counted, duration
from wheelkiln.wheels.gate import require_shippable

from . import rules
from .bundle import Bundle, BundleFile
from .targets.base import DuplicateFile, OutgoingRelease, PublishTarget

RELEASES_FOLDER = f"{OUTPUT_FOLDER}/releases"
BEGUN_MARKER = "begun"
"""A file that a bundle's folder has once any of its files may have been sent."""

_LONGEST_PAUSE = 15


class ConflictingFile(WheelkilnError):
    """The target has a file with one of our names, and with other bytes."""


def begun_bundle(root: Path, version: str | None) -> Path | None:
    """Return the bundle of this version that was last being sent, whatever its commit."""
    markers = root.glob(f"{RELEASES_FOLDER}/{version}-???????/{BEGUN_MARKER}")
    newest = max(markers, key=os.path.getmtime, default=None)
    return newest.parent if newest else None


def shown_path(root: Path, folder: Path) -> str:
    """Return a folder's path for messages: relative, if it is inside the project."""
    return os.path.relpath(folder, root) if folder.is_relative_to(root) else str(folder)


def send_bundle(
    outgoing: OutgoingRelease,
    bundle: Bundle,
    folder: Path,
    *,
    is_dry_run: bool,
    last_check: Callable[[], None] | None = None,
) -> Outcome:
    """Check a bundle, and unless this is a dry run, send what its targets lack."""
    uploads = _checked_uploads(outgoing, bundle, folder)
    if last_check:
        last_check()

    if not is_dry_run:
        resume = ["invoke", "publish", "--resume", shown_path(outgoing.project.root, folder)]
        outgoing.job_context.repeat = shlex.join(resume)
        for upload in uploads:
            if upload.missing:
                upload.target.prepare([folder / file.file for file in upload.missing])
        if os.access(folder, os.W_OK):
            (folder / BEGUN_MARKER).touch()
        for upload in uploads:
            upload.run()

    count = sum(len(upload.missing) for upload in uploads)
    if not count:
        return Outcome("skipped", "nothing to publish: every file is there", up_to_date=True)
    files, on_gpus = counted(count, "file"), _say_what_no_gpu_ran(bundle)
    names = ", ".join(upload.target.settings.title for upload in uploads if upload.missing)
    if is_dry_run:
        detail = f"a dry run: every check passed; {names} would get {files}{on_gpus}"
        return Outcome("skipped", detail)
    return Outcome("passed", f"sent {files} to {names}, and read every hash back{on_gpus}")


def _checked_uploads(outgoing: OutgoingRelease, bundle: Bundle, folder: Path) -> list["Upload"]:
    """Run every check, and return each target's upload."""
    job_context = outgoing.job_context
    job_context.enter("checking the release")
    job_context.note(f"bundle: {shown_path(outgoing.project.root, folder)}")
    for file in bundle.files:
        job_context.note(f"{file.sha256}  {file.file}")

    wheels = [(folder / file.file, file.built) for file in bundle.files if file.built]
    require_shippable(outgoing.project, wheels, commit=bundle.commit)
    targets = _targets_of(outgoing, bundle)
    rules.check_files(bundle, folder, [target.settings for target in targets], job_context.log)
    for target in targets:
        target.check_credentials()

    uploads = []
    for target in targets:
        files = bundle.files_for(target.settings.name)
        upload = Upload(target, folder, files)
        job_context.note(f"{target.url} lacks {len(upload.missing)} of its {len(files)} files")
        if upload.missing:
            target.check_room(len(upload.missing))
        if target.settings.is_main:
            limit = outgoing.publishing.max_project_bytes
            rules.check_room_on_pypi(upload.missing, target.listed, limit)
        uploads.append(upload)
    return uploads


def _targets_of(outgoing: OutgoingRelease, bundle: Bundle) -> list[PublishTarget]:
    """Return a bundle's targets, in upload order.

    Their URLs come from the configuration, so that no bundle can redirect a password.
    """
    configured = [t for t in outgoing.publishing.targets if t.name in bundle.targets]
    if gone := bundle.targets.keys() - {settings.name for settings in configured}:
        raise WheelkilnError(f"the bundle has files for {min(gone)}, which {PUBLISH_TABLE} lacks.")

    targets = list(map(outgoing.target, configured))
    for target in targets:
        bundled_url = bundle.targets[target.settings.name].url
        if urlsplit(bundled_url).hostname != urlsplit(target.url).hostname:
            raise WheelkilnError(
                f"the bundle was made for {bundled_url}, and {target.settings.where} now says "
                f"{target.url}. Restore the URL, or delete the bundle and publish anew."
            )
    return targets


def _say_what_no_gpu_ran(bundle: Bundle) -> str:
    """Return a sentence on the wheels whose kernels are untested, or nothing if there are none."""
    with_kernels = {f.file: f.built for f in bundle.files if f.built and f.built.archs}
    unproven = [name for name, built in with_kernels.items() if not built.has_run_on_a_gpu]
    if not unproven:
        return ""
    which = "this release" if len(unproven) == len(with_kernels) else rules.abridged(unproven)
    return f". No kernel of {which} has run on a GPU"


class Upload:
    """The files that one target gets. Creating it asks the target which of them it lacks."""

    def __init__(self, target: PublishTarget, folder: Path, files: list[BundleFile]) -> None:
        self.target = target
        self._folder = folder
        self._wait = target.outgoing.publishing.wait
        self._job_context = target.outgoing.job_context
        self.missing = self._absent(files)

    def run(self) -> None:
        """Send the missing files, wait until the target shows them, and finish the release."""
        for file in self.missing:
            self._job_context.enter(f"sending {file.file} to {self.target.settings.title}")
            try:
                self._send(file)
            except DuplicateFile as refusal:
                # If the file there is another build's, no more of our files may be sent.
                self._confirm([file], refusal=f"\n{refusal}")
        if self.missing:
            self._job_context.enter(f"reading {self.target.settings.title} back")
            self._confirm(self.missing)
        self.target.finish()

    def _send(self, file: BundleFile) -> None:
        def attempt() -> None:
            try:
                self.target.send(self._folder / file.file)
            except WheelkilnError:
                # The answer may have been lost, or wrong, while the file arrived.
                if self._not_shown([file]):
                    raise

        self.target.retried(attempt)

    def _confirm(self, files: Sequence[BundleFile], refusal: str = "") -> None:
        """Wait until the target shows these files. Raise if `publish.wait` passes first."""
        started, pause, may_resend = time.monotonic(), 0.25, not refusal
        while files := self._not_shown(files):
            waited = time.monotonic() - started
            if waited >= self._wait:
                raise WheelkilnError(
                    f"unconfirmed: after {duration(self._wait)}, {self.target.url} doesn't show "
                    f"{', '.join(file.file for file in files)}. Its pages may be stale, or "
                    f"index-url may be wrong.{refusal}"
                )
            if may_resend and waited >= self._wait / 2:
                # The target may have accepted and lost them. The same bytes twice do no harm.
                may_resend = False
                for file in files:
                    with suppress(WheelkilnError):
                        self.target.send(self._folder / file.file)
                continue
            process.check_cancelled(wait=min(pause, self._wait / 4))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _not_shown(self, files: Sequence[BundleFile]) -> list[BundleFile]:
        """Ask once which files the target lacks. If it doesn't answer, all count as lacking."""
        try:
            return self._absent(files, retries=0)
        except TransientError:
            return list(files)

    def _absent(self, files: Sequence[BundleFile], retries: int | None = None) -> list[BundleFile]:
        """Return the files that the target lacks."""
        for project in dict.fromkeys(file.identity.project for file in files):
            self.target.list_files(project, retries)
        return [file for file in files if not self._is_present(file, retries)]

    def _is_present(self, file: BundleFile, retries: int | None) -> bool:
        """Return whether the target has this file. Raise if it has other bytes by that name."""
        identity = file.identity
        listed = self.target.listed[identity.project]
        found = [other for other in listed if other.identity == identity]
        if found and file.optional:
            is_merged = file.built and file.built.holds
            if is_merged and self.target.digest(found[0], retries) != file.sha256:
                self._job_context.note(
                    f"{self.target.settings.title} keeps its own {file.file}. A merged wheel gains "
                    "no cells after its upload: new ones need a new version."
                )
            return True
        for other in found:
            if (sha256 := self.target.digest(other, retries)) != file.sha256:
                raise ConflictingFile(
                    f"{self.target.url} holds {other.file} with other bytes: its sha256 is "
                    f"{sha256}, and ours is {file.sha256}. A file is never replaced. Finish that "
                    "release from its bundle, with --resume, or release a new version."
                )
        return bool(found)
