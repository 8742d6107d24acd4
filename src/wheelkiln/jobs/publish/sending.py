"""Sends a bundle. Every target is checked before the first byte goes to any."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from wheelkiln.config.project import Project
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.model.results import Outcome
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.units import counted
from wheelkiln.wheels.gate import require_shippable

from . import rules
from .bundle import Bundle
from .settings import PublishSettings, TargetSettings
from .targets.base import PublishTarget, ReleaseIdentity, TargetContext, open_target
from .upload import Upload

RELEASES_FOLDER = f"{OUTPUT_FOLDER}/releases"
BEGUN_MARKER = "begun"
"""A file that a bundle's folder has once any of its files may have been sent."""


def begun_bundle(root: Path, version: str | None) -> Path | None:
    """Return the bundle of this version that was last being sent, whatever its commit."""
    markers = root.glob(f"{RELEASES_FOLDER}/{version}-???????/{BEGUN_MARKER}")
    newest = max(markers, key=os.path.getmtime, default=None)
    return newest.parent if newest else None


def shown_path(root: Path, folder: Path) -> str:
    """Return a folder's path for messages: relative, if it is inside the project."""
    return os.path.relpath(folder, root) if folder.is_relative_to(root) else str(folder)


def _say_what_no_gpu_ran(bundle: Bundle) -> str:
    """Return a sentence on the wheels whose kernels are untested, or nothing if there are none."""
    with_kernels = [file for file in bundle.files if file.built and file.built.archs]
    unproven = [
        file.file for file in with_kernels if file.built and not file.built.has_run_on_a_gpu
    ]
    if not unproven:
        return ""
    which = "this release" if len(unproven) == len(with_kernels) else rules.abridged(unproven)
    return f". No kernel of {which} has run on a GPU"


class Sender:
    """Sends the bundles of one release to their targets."""

    def __init__(
        self,
        project: Project,
        publishing: PublishSettings,
        release: ReleaseIdentity,
        job_context: JobContext,
        *,
        is_dry_run: bool = False,
    ) -> None:
        self._project = project
        self._root = project.root
        self._is_dry_run = is_dry_run
        self._publishing = publishing
        self._job_context = job_context
        self._context = TargetContext(publishing, release, self._root, job_context)
        self._targets: dict[str, PublishTarget] = {}

    def connect(self, settings: TargetSettings) -> PublishTarget:
        """Return the one `PublishTarget` for these settings."""
        if settings.name not in self._targets:
            self._targets[settings.name] = open_target(settings, self._context)
        return self._targets[settings.name]

    def send(
        self, bundle: Bundle, folder: Path, last_check: Callable[[], None] | None = None
    ) -> Outcome:
        """Check a bundle, and unless this is a dry run, send what its targets lack."""
        uploads = self._check(bundle, folder)
        if last_check:
            last_check()
        count = sum(len(upload.missing) for upload in uploads)
        files = counted(count, "file")
        names = ", ".join(upload.target.settings.name for upload in uploads if upload.missing)
        on_gpus = _say_what_no_gpu_ran(bundle)
        if self._is_dry_run and count:
            detail = f"a dry run: every check passed; {names} would get {files}{on_gpus}"
            return Outcome("skipped", detail)
        if not self._is_dry_run:
            self._upload(uploads, folder)
        if not count:
            return Outcome("skipped", "nothing to publish: every file is there", up_to_date=True)
        return Outcome("passed", f"sent {files} to {names}, and read every hash back{on_gpus}")

    def _upload(self, uploads: list[Upload], folder: Path) -> None:
        resume = ["invoke", "publish", "--resume", shown_path(self._root, folder)]
        self._job_context.repeat = shlex.join(resume)
        for upload in uploads:
            upload.prepare()
        if os.access(folder, os.W_OK):
            (folder / BEGUN_MARKER).touch()
        for upload in uploads:
            upload.run()

    def _check(self, bundle: Bundle, folder: Path) -> list[Upload]:
        """Run every check, and return each target's upload."""
        job_context = self._job_context
        job_context.enter("checking the release")
        job_context.note(f"bundle: {shown_path(self._root, folder)}")
        for file in bundle.files:
            job_context.note(f"{file.sha256}  {file.file}")
        wheels = [(folder / file.file, file.built) for file in bundle.files if file.built]
        require_shippable(self._project, wheels, commit=bundle.commit)
        targets = self._targets_of(bundle)
        rules.check_files(bundle, folder, [target.settings for target in targets], job_context.log)
        for target in targets:
            target.check_credentials()
        uploads = []
        for target in targets:
            files = bundle.files_for(target.settings.name)
            upload = Upload(target, folder, files, self._publishing.wait, job_context)
            job_context.note(f"{target.url} lacks {len(upload.missing)} of its {len(files)} files")
            self._check_room(upload)
            uploads.append(upload)
        return uploads

    def _check_room(self, upload: Upload) -> None:
        if upload.missing:
            upload.target.check_room(len(upload.missing))
        if not upload.target.settings.is_main:
            return
        for project, listed in upload.listed.items():
            if missing := [file for file in upload.missing if file.identity.project == project]:
                rules.check_room_on_pypi(missing, listed, self._publishing.max_project_bytes)

    def _targets_of(self, bundle: Bundle) -> list[PublishTarget]:
        """Return a bundle's targets, in upload order.

        Their URLs come from the configuration, so that no bundle can redirect a password.
        """
        configured = [t for t in self._publishing.targets if t.name in bundle.targets]
        if gone := bundle.targets.keys() - {settings.name for settings in configured}:
            raise WheelkilnError(
                f"the bundle has files for {min(gone)}, which {PUBLISH_TABLE} lacks."
            )
        targets = list(map(self.connect, configured))
        for target in targets:
            bundled_url = bundle.targets[target.settings.name].url
            if urlsplit(bundled_url).hostname != urlsplit(target.url).hostname:
                raise WheelkilnError(
                    f"the bundle was made for {bundled_url}, and {target.settings.where} now says "
                    f"{target.url}. Restore the URL, or delete the bundle and publish anew."
                )
        return targets
