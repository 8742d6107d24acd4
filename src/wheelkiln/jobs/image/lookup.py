"""Finds images that are built already: the project's own, and those from elsewhere."""

import os
import re

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import Project
from wheelkiln.errors import WheelkilnError
from wheelkiln.model.image_result import ImageResult
from wheelkiln.repo.change import config_at
from wheelkiln.repo.git import commit_of, git_line
from wheelkiln.repo.paths import changed_paths
from wheelkiln.runtime.buildx import Buildx, RegistryImage
from wheelkiln.runtime.engines import Unavailable
from wheelkiln.sources import file_copies
from wheelkiln.sources.resolve import Source
from wheelkiln.system.hashing import make_key
from wheelkiln.system.log import Log

from .graph import ImageSpec
from .references import parse_reference
from .tables import watched_paths

INPUTS_LABEL = "wheelkiln.inputs"
REVISION_LABEL = "org.opencontainers.image.revision"
_KEY_VERSION = 1
_MOST_CANDIDATES = 20


def hash_inputs(source: Source, spec: ImageSpec, others: object) -> str:
    """Return the hash that names an image's build. `others` stands for its bases and wheels."""
    assert source.snapshot
    table, root = spec.table, source.snapshot / source.subdirectory
    root.mkdir(parents=True, exist_ok=True)
    names = (os.path.relpath(source.snapshot / name, root) for name in source.files)
    content = file_copies.hash_files(root, sorted(names))
    if ".git" in (table.paths or []):
        content += source.git_state
    settings = [table.target, os.path.normpath(table.context), spec.platforms, spec.stable_settings]
    return make_key(_KEY_VERSION, content, settings, sorted(table.secrets), others)[:32]


def find_by_commit(
    project: Project, buildx: Buildx, spec: ImageSpec, inputs: str, log: Log
) -> RegistryImage | None:
    """Return the image of the nearest ancestor commit since which nothing relevant changed.

    This finds images that another tool built, or whose `wheelkiln-HASH` tag was deleted.
    """
    from .tags import list_tags  # late, since it imports requests

    root, ranked = project.root, []
    for tag in list_tags(spec.repository):
        if match := re.fullmatch(spec.tag_pattern, tag):
            commit = match[1] if match.re.groups else "HEAD"
            if (distance := _distance(project, commit)) is not None:
                ranked.append((distance, tag, commit if match.re.groups else None))

    for _, tag, commit_in_tag in sorted(ranked, key=lambda item: item[:2])[:_MOST_CANDIDATES]:
        found = buildx.remote(f"{spec.repository}:{tag}", log)
        if found is None or not set(spec.platforms) <= set(found.platforms):
            continue
        # Labels are inherited, so only the tag, where it has one, surely names this image's commit.
        recorded = commit_in_tag or found.labels.get(REVISION_LABEL)
        commit = commit_of(root, recorded) if recorded else None
        if INPUTS_LABEL in found.labels:
            if found.labels[INPUTS_LABEL] == inputs:
                return found
        elif commit and _is_unchanged_since(project, spec, commit):
            return found
    return None


def _distance(project: Project, commit: str) -> int | None:
    """Return how many commits HEAD is ahead of a commit, or None if that is no ancestor."""
    counts = git_line(project.root, "rev-list", "--left-right", "--count", f"{commit}...HEAD")
    ahead, behind = map(int, (counts or "1 0").split())
    return None if ahead else behind


def _is_unchanged_since(project: Project, spec: ImageSpec, commit: str) -> bool:
    """Return whether the files and tables of an image and its bases are as at a commit."""
    paths = changed_paths(project.root, commit, work_tree=True)
    then = config_at(project, commit)
    if paths is None or then is None:
        return False
    for image in spec.with_bases():
        watched = PathFilter(watched_paths(image.table))
        if any(map(watched.matches, paths)):
            return False
        if image.table.wheel or then.images.get(image.name, image.table) != image.table:
            return False
    return True


def pin_image(buildx: Buildx, name: str, log: Log, *, nightly: bool) -> ImageResult:
    """Pin an image from elsewhere. As in Docker, the engine's copy wins, except in a nightly."""
    reference = parse_reference(name)
    repository, digest = reference.repository, reference.digest
    if not digest and (local := buildx.local(name, log)):
        short = repository.removeprefix("docker.io/").removeprefix("library/")
        known = [text for text in local["RepoDigests"] or [] if text.startswith(f"{short}@")]
        # The containerd store gives a digest to an image that no registry has, too.
        is_in_doubt = buildx.engine(log).has_containerd_store
        if not known or (is_in_doubt and not _is_in_registry(buildx, known[0], log)):
            return ImageResult(repository, local["Id"], local={"": name})
        digest = "" if nightly else known[0].partition("@")[2]

    if not digest:
        found = buildx.remote(name, log)
        if found is None:
            raise WheelkilnError(f"there is no image {name}. Check its name and its tag.")
        digest = found.digest
    return ImageResult(repository, digest, digest)


def _is_in_registry(buildx: Buildx, name: str, log: Log) -> bool:
    try:
        return buildx.remote(name, log, patient=False) is not None
    except Unavailable:
        return False
