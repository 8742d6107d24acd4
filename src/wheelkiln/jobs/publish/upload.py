"""Getting a bundle's files to one target. Only the hash that it then shows counts as arrival."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wheelkiln.artifacts.bundle import BundleFile
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.units import duration

from .targets.base import DuplicateFile, PublishTarget, RemoteFile

_LONGEST_PAUSE = 15


class ConflictingFile(WheelkilnError):
    """The target holds another build under one of our names."""


class Upload:
    def __init__(
        self,
        remote: PublishTarget,
        folder: Path,
        files: list[BundleFile],
        wait: float,
        job_context: JobContext,
    ) -> None:
        self.remote = remote
        self.held: dict[str, list[RemoteFile]] = {}
        """By project, as last read."""
        self._folder = folder
        self._wait = wait
        self._job_context = job_context
        self.missing = self._absent(files)

    def prepare(self) -> None:
        if self.missing:
            self.remote.prepare([self._folder / file.file for file in self.missing])

    def run(self) -> None:
        for file in self.missing:
            self._job_context.enter(f"sending {file.file} to {self.remote.target.name}")
            try:
                self._send(file)
            except DuplicateFile as refusal:
                # It may be another build's file, and then no more of ours must join it.
                self._confirm([file], refusal=f"\n{refusal}")
        if self.missing:
            self._job_context.enter(f"reading {self.remote.target.name} back")
            self._confirm(self.missing)
        self.remote.finish()

    def _send(self, file: BundleFile) -> None:
        def attempt() -> None:
            try:
                self.remote.send(self._folder / file.file)
            except WheelkilnError:
                # The answer may have been lost, or wrong, while the file arrived.
                if self._not_shown([file]):
                    raise

        self.remote.retried(attempt)

    def _confirm(self, files: Sequence[BundleFile], refusal: str = "") -> None:
        started, pause, may_resend = time.monotonic(), 0.25, not refusal
        while files := self._not_shown(files):
            waited = time.monotonic() - started
            if waited >= self._wait:
                raise WheelkilnError(
                    f"unconfirmed: after {duration(self._wait)}, {self.remote.url} doesn't show "
                    f"{', '.join(file.file for file in files)}. Its pages may be stale, or "
                    f"index-url may be wrong.{refusal}"
                )
            if may_resend and waited >= self._wait / 2:
                # It may have said yes and lost them. The same bytes twice do no harm.
                may_resend = False
                for file in files:
                    with suppress(WheelkilnError):
                        self.remote.send(self._folder / file.file)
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
        for project in dict.fromkeys(file.identity.project for file in files):
            self.held[project] = self.remote.held(project, retries)
        return [file for file in files if not self._is_held(file, retries)]

    def _is_held(self, file: BundleFile, retries: int | None) -> bool:
        identity = file.identity
        found = [held for held in self.held[identity.project] if held.identity == identity]
        if found and file.optional:
            return True
        for held in found:
            if (theirs := self.remote.digest(held, retries)) != file.sha256:
                raise ConflictingFile(
                    f"{self.remote.url} holds {held.file} with other bytes: its sha256 is "
                    f"{theirs}, and ours is {file.sha256}. A file is never replaced. Finish that "
                    "release from its bundle, with --resume, or release a new version."
                )
        return bool(found)
