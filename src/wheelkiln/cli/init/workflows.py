"""Says which CI files a project gets. They name no cell, so they outlast a change of the matrix."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import yaml

from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError
from wheelkiln.sources.listing import list_files
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.files import decode_text

from .caller import ACTION, JOBS, Caller
from .source import OWN_WHEEL, on_github, own_wheel

FILES = {
    "github": ".github/workflows/wheelkiln.yml",
    "github-one-runner": ".github/workflows/wheelkiln.yml",
    "gitlab": ".gitlab-ci.yml",
}
_FOLDER = Path(__file__).parent
_HEADER = "# From `wheelkiln init`. `wheelkiln init --update` renews it, unless it was edited ({})."
# GitLab's runner fetches the files, but without git-lfs the job's git sees them as changed.
_LFS_STEP = "- apt-get update && apt-get install --yes git-lfs && git lfs pull"


def github_files(kind: str, config: Config, source: str, *, lfs: bool = False) -> dict[str, bytes]:
    """Return the workflow, and the machinery too unless it can be called where `source` is.

    `source` is what pip installs wheelkiln from. If it is empty, this wheelkiln is among the files.
    With `lfs`, jobs fetch the files that are in Git LFS, for which a runner needs git-lfs.
    """
    caller = Caller(config, source, lfs=lfs)
    texts = {FILES[kind]: caller.on_many_runners() if kind == "github" else caller.on_one_runner()}
    machinery = {}
    if not on_github(source):
        machinery = {f"{ACTION}/{name}": name for name in ("action.yml", "requirements.txt")}
    if kind == "github" and caller.calls_own_copy:
        machinery[JOBS] = "jobs.yml"
    # In a checkout of wheelkiln, these are links to the files in its .github.
    for path, name in machinery.items():
        texts[path] = (_FOLDER / "machinery" / name).read_text(encoding="utf-8")
    if not source:
        texts[f"{ACTION}/.gitignore"] = "!*.whl\n"
    files = {path: _stamped(text).encode() for path, text in texts.items()}
    return files if source else files | {f"{ACTION}/{OWN_WHEEL}": own_wheel()}


def _stamped(text: str) -> str:
    """Return the text below a comment that holds its checksum."""
    return _HEADER.format(hashlib.sha256(text.encode()).hexdigest()[:8]) + "\n" + text


def plain_text(content: bytes, name: str) -> str:
    """Return a file's text without what an editor or git may have added: a BOM, and CRLF."""
    return decode_text(content, name).replace("\r\n", "\n")


def is_unedited(content: bytes) -> bool:
    """Return whether a file is as some version of `init` wrote it."""
    whole = content.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    header, _, text = whole.partition("\n")
    checksum = re.search(r"\((\w{8})\)\.$", header)
    return checksum is not None and checksum[0] in _stamped(text).partition("\n")[0]


def uses_lfs(root: Path) -> bool:
    """Return whether any `.gitattributes` in the project stores files in Git LFS."""
    files = (root / name for name in list_files(root, Cache().root))
    texts = (
        file.read_bytes() for file in files if file.name == ".gitattributes" and file.is_file()
    )
    return any(re.search(rb"(?m)^[^#\n]*\sfilter=lfs\b", text) for text in texts)


def gitlab_job(pipeline: str, source: str, session: str, *, lfs: bool = False) -> str:
    """Return the job to add to the text of a `.gitlab-ci.yml`. No `source` means a CI variable."""
    values = {
        "STAGE": json.dumps(_stage(pipeline), ensure_ascii=False),
        "SOURCE": json.dumps(source or "$WHEELKILN_SOURCE"),
        "SESSION": session,
        "LFS_STEP": _LFS_STEP if lfs else "",
    }
    template = (_FOLDER / "gitlab.yml").read_text(encoding="utf-8")
    text = re.sub(r"<(\w+)>", lambda match: values[match[1]], template)
    return re.sub(r"(?m)^ +\n", "", text)


def gitlab_keys(pipeline: str) -> list[str]:
    """Return the jobs and keywords of a `.gitlab-ci.yml`."""
    return list(_load_pipeline(pipeline))


def _stage(pipeline: str) -> str:
    """Return a stage that the pipeline has: `test`, or else its last."""
    listed = _load_pipeline(pipeline).get("stages") or []
    own = [stage for stage in listed if isinstance(stage, str) and stage not in (".pre", ".post")]
    return own[-1] if own and "test" not in own else "test"


def _load_pipeline(pipeline: str) -> dict[str, Any]:
    # This loader takes GitLab's own tags, such as `!reference`. A header may precede the jobs.
    try:
        *_, jobs = {}, *yaml.load_all(pipeline, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).replace(' "<unicode string>",', "").split())
    else:
        if isinstance(jobs, dict) or not jobs:
            return jobs or {}
        problem = "it is not a mapping of jobs"
    raise ConfigError(
        f"{FILES['gitlab']} can't be read: {problem}. Correct it, or leave it alone with --ci none."
    )
