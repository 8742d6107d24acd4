"""Sending a bundle: every target is checked before the first byte goes to any."""

import os
import shlex
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import Version

from wheelkiln.artifacts.bundle import Bundle
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import WheelkilnError
from wheelkiln.model.results import Outcome
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system.units import counted

from . import rules
from .settings import PublishSettings, TargetSettings
from .targets.base import PublishTarget
from .targets.github_release import GitHubRelease, ReleaseTag
from .targets.package_index import PackageIndex
from .upload import Upload


class Sender:
    def __init__(
        self, run_context: RunContext, publishing: PublishSettings, job_context: JobContext
    ) -> None:
        self._run_context = run_context
        self._publishing = publishing
        self._job_context = job_context

    @staticmethod
    def begun_marker(folder: Path) -> Path:
        """It exists once a file of the bundle may have left."""
        return folder / "begun"

    def shown_path(self, folder: Path) -> str:
        root = self._run_context.project.root
        return os.path.relpath(folder, root) if folder.is_relative_to(root) else str(folder)

    def remote(
        self, target: TargetSettings, version: str | None, commit: str, tag: str
    ) -> PublishTarget:
        template = target.table.github_release
        if not template:
            return PackageIndex(target, self._publishing, self._job_context)
        # The tag that started the run may spell the version in its own way.
        named = tag if tag and "{version}" in template else template.format(version=version)
        subject = ReleaseTag(named, commit, bool(version and Version(version).is_prerelease))
        root = self._run_context.project.root
        return GitHubRelease(target, self._publishing, self._job_context, root, subject)

    def send(self, bundle: Bundle, folder: Path) -> Outcome:
        job_context = self._job_context
        uploads = self._check(bundle, folder)
        count = sum(len(upload.missing) for upload in uploads)
        files = counted(count, "file")
        names = ", ".join(d.target.settings.name for d in uploads if d.missing)
        if self._run_context.request.release.dry_run and count:
            return Outcome("skipped", f"a dry run: every check passed; {names} would get {files}")
        if not self._run_context.request.release.dry_run:
            job_context.repeat = shlex.join(
                ["invoke", "publish", "--resume", self.shown_path(folder)]
            )
            for upload in uploads:
                upload.prepare()
            if os.access(folder, os.W_OK):
                self.begun_marker(folder).touch()
            for upload in uploads:
                upload.run()
        if not count:
            return Outcome("skipped", "nothing to publish: every file is there", up_to_date=True)
        return Outcome("passed", f"sent {files} to {names}, and read every hash back")

    def _check(self, bundle: Bundle, folder: Path) -> list[Upload]:
        job_context, publishing = self._job_context, self._publishing
        job_context.enter("checking the release")
        job_context.note(f"bundle: {self.shown_path(folder)}")
        for file in bundle.files:
            job_context.note(f"{file.sha256}  {file.file}")
        remotes = self._remotes(bundle)
        rules.check_files(bundle, folder, [remote.settings for remote in remotes], job_context.log)
        for remote in remotes:
            remote.check_credentials()
        uploads = []
        for remote in remotes:
            files = bundle.files_for(remote.settings.name)
            upload = Upload(remote, folder, files, publishing.wait, job_context)
            job_context.note(f"{remote.url} lacks {len(upload.missing)} of its {len(files)} files")
            for project, listed in upload.listed.items() if remote.settings.is_main else []:
                if missing := [file for file in upload.missing if file.identity.project == project]:
                    rules.check_room_on_pypi(missing, listed, publishing.max_project_bytes)
            uploads.append(upload)
        return uploads

    def _remotes(self, bundle: Bundle) -> list[PublishTarget]:
        """The configuration says where a target is, so that no bundle can redirect a password."""
        targets = [target for target in self._publishing.targets if target.name in bundle.targets]
        if gone := bundle.targets.keys() - {target.name for target in targets}:
            raise WheelkilnError(
                f"the bundle has files for {min(gone)}, which {PUBLISH_TABLE} lacks."
            )
        remotes = [self.remote(t, bundle.version, bundle.commit, bundle.tag) for t in targets]
        for remote in remotes:
            bundled_url = bundle.targets[remote.settings.name].url
            if urlsplit(bundled_url).hostname != urlsplit(remote.url).hostname:
                raise WheelkilnError(
                    f"the bundle was made for {bundled_url}, and {remote.settings.where} now says "
                    f"{remote.url}. Restore the URL, or delete the bundle and publish anew."
                )
        return remotes
