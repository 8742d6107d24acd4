"""Looks up branches and tags in remote repositories."""

import os
import re

from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process
from wheelkiln.system.log import Log

_TIMEOUT_SECONDS = 120


def without_prompts() -> dict[str, str]:
    """Return an environment in which git fails instead of asking for a password."""
    return {**os.environ, "GIT_TERMINAL_PROMPT": "0"}


def resolve_ref(url: str, ref: str, log: Log) -> str:
    """Return the commit that a tag, branch or commit id names in the repository at `url`."""
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    argv = ["git", "ls-remote", "--", url, ref, ref + "^{}"]
    what = f"reading {url}"
    listing = process.run(argv, log, what, env=without_prompts(), timeout=_TIMEOUT_SECONDS).output
    refs = {name: commit for commit, name in re.findall(r"^(\w+)\t(.+)$", listing, re.MULTILINE)}
    for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref):
        if name in refs:
            return str(refs[name])
    if re.fullmatch(r"[0-9a-f]{7,64}", ref):
        return ref
    raise WheelkilnError(f"{url} has no branch or tag {ref!r}. Check the ref.")
