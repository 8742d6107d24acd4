"""What depends on the runner of a job: its time limit, and what it keeps for the next run."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.schema import Ci, Config
from wheelkiln.config.scripts import parse_duration
from wheelkiln.repo.ci_event import is_pull_request
from wheelkiln.report.github import annotate_warning, write_outputs
from wheelkiln.run.distributed.labels import has_own_runners
from wheelkiln.system.cache_dir import Cache, remove_entry

_DEADLINE = f"{TABLE}.ci.deadline"
# For the steps around wheelkiln's: the checkout, the install, and saving caches and results.
_SPARE_MINUTES = 30
# https://docs.github.com/en/actions/reference/limits
_HOSTED_SECONDS = 6 * 3600
_CALL = re.compile(rb"^[ \t]*uses:\s+([\w.-]+)/\S+/wheelkiln-jobs\.yml@", re.MULTILINE)


def job_minutes(config: Config) -> int:
    """Return a job's `timeout-minutes`. Without that, GitHub stops any runner after six hours."""
    return math.ceil(parse_duration(config.ci.deadline, _DEADLINE) / 60) + _SPARE_MINUTES


def deadline_seconds(deadline: str) -> float:
    """Return when this runner must stop, so that it can still save its cache."""
    seconds = parse_duration(deadline, _DEADLINE)
    if _is_hosted() and seconds >= _HOSTED_SECONDS:
        return parse_duration(Ci().deadline, _DEADLINE)
    return seconds


def warn_of_unreachable_runners(project: Project) -> None:
    """Warn if `ci.runners` was set after a workflow was written that can't reach those runners.

    GitHub gives no reason: the jobs just wait. Within one enterprise, they do start.
    """
    if not has_own_runners(project.config.ci.runners):
        return
    owner = os.environ.get("GITHUB_REPOSITORY", "").partition("/")[0].lower()
    for file in project.root.glob(".github/workflows/*.y*ml"):
        if any(called.decode().lower() != owner for called in _CALL.findall(file.read_bytes())):
            annotate_warning(
                "runners",
                f"{file.name} calls another owner's workflow, to which GitHub gives none of the "
                f"runners in {TABLE}.ci.runners. Run `wheelkiln init --update`.",
            )


@contextmanager
def saving_toolchains() -> Iterator[None]:
    """Have the action save a hosted runner's toolchains, if the `with` block fetches one.

    Those that the block did not use are left out. A pull request only reads what others saved.
    """
    cache = Cache()
    before = cache.toolchain_uses()
    try:
        yield
    finally:
        after = cache.toolchain_uses()
        if after.keys() - before.keys() and _is_hosted() and not is_pull_request():
            for folder, used in before.items():
                if after.get(folder) == used:
                    remove_entry(folder)
            write_outputs(os.environ["GITHUB_OUTPUT"], {"new-toolchains": "true"})


def _is_hosted() -> bool:
    return os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted"
