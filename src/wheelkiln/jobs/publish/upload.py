"""Uploads a bundle's files to one target. A file has arrived once the target shows its hash."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.units import duration

from .bundle import BundleFile
from .targets.base import DuplicateFile, PublishTarget, RemoteFile

_LONGEST_PAUSE = 15


class ConflictingFile(WheelkilnError):
    """The target has a file with one of our names, and with other bytes."""


class Upload:
    """The files that one target gets. Creating it asks the target which of them it lacks."""

    def __init__(
        self,
        target: PublishTarget,
        folder: Path,
        files: list[BundleFile],
        wait: float,
        job_context: JobContext,
    ) -> None:
        self.target = target
        self.listed: dict[str, list[RemoteFile]] = {}
        """The target's files by project, as last read."""
        self._folder = folder
        self._wait = wait
        self._job_context = job_context
        self.missing = self._absent(files)

    def prepare(self) -> None:
        """Do whatever may still fail before the first file is sent."""
        if self.missing:
            self.target.prepare([self._folder / file.file for file in self.missing])

    def run(self) -> None:
        """Send the missing files, wait until the target shows them, and finish the release."""
        for file in self.missing:
            self._job_context.enter(f"sending {file.file} to {self.target.settings.name}")
            try:
                self._send(file)
            except DuplicateFile as refusal:
                # If the file there is another build's, no more of our files may be sent.
                self._confirm([file], refusal=f"\n{refusal}")
        if self.missing:
            self._job_context.enter(f"reading {self.target.settings.name} back")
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
            self.listed[project] = self.target.list_files(project, retries)
        return [file for file in files if not self._is_present(file, retries)]

    def _is_present(self, file: BundleFile, retries: int | None) -> bool:
        """Return whether the target has this file. Raise if it has other bytes by that name."""
        identity = file.identity
        found = [other for other in self.listed[identity.project] if other.identity == identity]
        if found and file.optional:
            is_merged = file.built and file.built.holds
            if is_merged and self.target.digest(found[0], retries) != file.sha256:
                self._job_context.note(
                    f"{self.target.settings.name} keeps its own {file.file}. A merged wheel gains "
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
