"""Fills in the CI templates. They name no cell, so they stay valid when the matrix changes."""

import json
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError

FILES = {
    "github": ".github/workflows/wheelkiln.yml",
    "github-one-runner": ".github/workflows/wheelkiln.yml",
    "gitlab": ".gitlab-ci.yml",
}
_LFS = {
    "LFS_INPUT": ", lfs: true",
    # GitLab's runner fetches the files, but without git-lfs the job's git sees them as changed.
    "LFS_STEP": "- apt-get update && apt-get install --yes git-lfs && git lfs pull",
}


def workflow(kind: str, config: Config, source: str, session: str, *, lfs: bool = False) -> str:
    """Return the text of a CI file.

    `source` is what pip installs wheelkiln from. If it is empty, a CI variable is used.
    With `lfs`, jobs fetch the files that are in Git LFS, for which a runner needs git-lfs.
    """
    if "${{" in source or re.search(r"://[^/]*:[^/]*@|https?://[^/]*@", source):
        raise ConfigError("--source would put credentials or an expression into the workflow.")
    variable = "$WHEELKILN_SOURCE" if kind == "gitlab" else "${{ vars.WHEELKILN_SOURCE }}"
    crons = [{"cron": cron} for cron in config.ci.schedules]
    values = {
        "SOURCE": json.dumps(source or variable),
        "BRANCHES": json.dumps([config.main_branch, *config.ci.release_branches]),
        "SCHEDULE": f"schedule: {json.dumps(crons)}" if crons else "",
        "SESSION": session,
        **(_LFS if lfs else dict.fromkeys(_LFS, "")),
    }
    template = Path(__file__).with_name(f"{kind}.yml").read_text(encoding="utf-8")
    text = re.sub(r"<(\w+)>", lambda match: values[match[1]], template)
    return re.sub(r"(?m)^ +\n", "", text)


def own_source() -> str:
    """Return the git URL and commit that wheelkiln was installed from, or an empty string."""
    with suppress(PackageNotFoundError, ValueError, KeyError):
        origin = json.loads(distribution("wheelkiln").read_text("direct_url.json") or "")
        if re.match(r"https://[^@]*$", origin["url"]):
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""
