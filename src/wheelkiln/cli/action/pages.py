"""Commits the static index and a nightly's badges to the branch that GitHub Pages serves.

A branch keeps what earlier runs added, and the project's own site. Deploying an artifact would
replace both.
"""

import base64
import os
import shutil
import tempfile
from pathlib import Path

import requests

from wheelkiln.config.accept import if_accepted
from wheelkiln.config.project import TABLE, Project
from wheelkiln.errors import ConfigError, TransientError, WheelkilnError
from wheelkiln.jobs.publish.bundle import Bundle, open_bundle
from wheelkiln.jobs.publish.sending import RELEASES_FOLDER
from wheelkiln.jobs.publish.static_index.folder import add_to_index, in_wheelhouse
from wheelkiln.jobs.publish.tables import read_publishing
from wheelkiln.jobs.publish.targets.github_release import release_tag
from wheelkiln.model.results import Report
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import current_branch, git, git_line
from wheelkiln.report.badges import BADGE_FOLDER
from wheelkiln.report.github import annotate_warning
from wheelkiln.system import http, process
from wheelkiln.system.console import print_text
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.formats import load_document
from wheelkiln.system.log import Log, hide
from wheelkiln.system.retry import retry
from wheelkiln.wheels.wheelhouse import Wheelhouse

_INDEX_FOLDER = "whl"
_LARGEST_FILE = 100 << 20
_RETRIES = 3
_AUTHOR = ("github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com")


def release_passed(project: Project) -> bool:
    """Return whether the run that has just ended had a publish job, and that job is fine."""
    report = load_document(project.root / OUTPUT_FOLDER / "report.json", Report, "Run it again.")
    return any(record.kind == "publish" and record.is_ok for record in report.jobs)


def has_badges(project: Project) -> bool:
    """Return whether this run has badges to deploy: it is a nightly of the main branch."""
    config, event = project.config, read_event()
    if not config.ci.pages_branch or not event or why_untrusted(event) or event.tag:
        return False
    is_main = (event.branch or current_branch(project.root)) == config.main_branch
    return is_main and _was_nightly(project)


def deploy(project: Project, token: str) -> None:
    """Push this run's badges, or the index with its release, if `ci.pages-branch` is set."""
    branch = project.config.ci.pages_branch
    bundle = _released_bundle(project) if branch else None
    if not (bundle or has_badges(project)):
        return
    is_valid = git(project.root, "check-ref-format", f"refs/heads/{branch}") is not None
    if not is_valid or branch == project.config.main_branch:
        raise ConfigError(f"{TABLE}.ci.pages-branch must be a branch of its own, like 'gh-pages'.")

    def attempt() -> bool:
        with tempfile.TemporaryDirectory(dir=os.environ.get("RUNNER_TEMP")) as folder:
            site = _PagesBranch(project.root, Path(folder), branch, token)
            if bundle:
                _add_release(project, *bundle, site.folder / _INDEX_FOLDER)
            else:
                shutil.copytree(
                    project.root / BADGE_FOLDER, site.folder / "badges", dirs_exist_ok=True
                )
            return site.push(f"Add {bundle[1].version or 'wheels'}" if bundle else "Renew badges")

    with process.supervision():
        if retry(attempt, _RETRIES, print_text):
            print_text(f"pushed {'the index' if bundle else 'the badges'} to {branch}")
            _request_build(project, token)


def _was_nightly(project: Project) -> bool:
    return any((project.root / BADGE_FOLDER).glob("*.json"))


def _released_bundle(project: Project) -> tuple[Path, Bundle] | None:
    """Return the bundle that the targets now hold, with its folder. A nightly's is not listed."""
    manifests = project.root.glob(f"{RELEASES_FOLDER}/*/manifest.json")
    newest = max(manifests, key=os.path.getmtime, default=None)
    if not (release_passed(project) and newest) or _was_nightly(project):
        return None
    return newest.parent, open_bundle(newest.parent)


def _add_release(project: Project, folder: Path, bundle: Bundle, index: Path) -> None:
    """List a release's wheels: as links to its GitHub Release if it has one, and else as copies."""
    publishing = read_publishing(project)
    for target in publishing.targets:
        if target.table.github_release and target.name in bundle.targets:
            repository = target.table.github_repository or os.environ["GITHUB_REPOSITORY"]
            tag = release_tag(target.table.github_release, bundle.version, bundle.tag)
            server = os.environ.get("GITHUB_SERVER_URL") or "https://github.com"
            wheels = [(folder / f.file, f.built) for f in bundle.files_for(target.name) if f.built]
            downloads = f"{server}/{repository}/releases/download/{tag}"
            print_text(add_to_index(project, wheels, index, downloads, bundle.commit))
            return
    built = in_wheelhouse(Wheelhouse(project.root))
    wheels = [(path, entry) for path, entry in built if entry.name in publishing.wheels]
    if large := [path.name for path, _ in wheels if path.stat().st_size > _LARGEST_FILE]:
        raise WheelkilnError(
            f"the release is out, but GitHub takes no file of over 100 MiB in a branch, such as "
            f"{large[0]}. Add a github-release target, and the index will link to its files."
        )
    print_text(add_to_index(project, wheels, index, None, bundle.commit))


class _PagesBranch:
    """A checkout of the branch's last commit, which is empty if there is no such branch yet."""

    def __init__(self, root: Path, folder: Path, branch: str, token: str) -> None:
        self.folder = folder
        self._ref = f"refs/heads/{branch}"
        self._url = git_line(root, "remote", "get-url", "origin") or ""
        login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        hide(login)
        settings = {"user.name": _AUTHOR[0], "user.email": _AUTHOR[1]}
        settings["http.extraheader"] = f"Authorization: Basic {login}"
        self._env = {**os.environ, "GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        self._git("init", "--quiet")
        if self._ref in self._git("ls-remote", "--", self._url, self._ref).split():
            self._git("fetch", "--quiet", "--depth=1", "--", self._url, self._ref)
            self._git("checkout", "--quiet", "--detach", "FETCH_HEAD")
        else:
            # Jekyll would leave out files that start with an underscore.
            (folder / ".nojekyll").touch()

    def push(self, message: str) -> bool:
        """Commit and push what has changed. Return whether anything had."""
        self._git("add", "--all", "--force", "--", ".", f":!{_INDEX_FOLDER}/.lock")
        if not self._git("diff", "--cached", "--name-only").strip():
            return False
        self._git("commit", "--quiet", f"--message={message}")
        try:
            self._git("push", "--quiet", "--", self._url, f"HEAD:{self._ref}")
        except process.CommandFailed as failure:
            # Another run may have pushed meanwhile.
            raise TransientError(f"{failure}\nThe job needs `contents: write`.") from None
        return True

    def _git(self, *arguments: str) -> str:
        argv = ["git", *arguments]
        return process.run(argv, Log(), f"git {argv[1]}", env=self._env, cwd=self.folder).output


def _request_build(project: Project, token: str) -> None:
    """Ask Pages to build, which GitHub doesn't promise after a push with the job's own token."""
    env = os.environ
    url = f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}/pages/builds"
    try:
        headers = {"Authorization": f"Bearer {token}"}
        http.HttpClient().request("POST", url, headers=headers).raise_for_status()
    except requests.RequestException as error:
        problem = (
            f"the branch is pushed, but Pages didn't build it ({http.describe_failure(error)}). "
            "In the repository's settings, have Pages deploy from that branch."
        )
        annotate_warning("pages", if_accepted(project.config, "unbuilt-pages", problem))
