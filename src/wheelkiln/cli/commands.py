"""The names of our sessions and tasks. nox and invoke import this on every start."""

from typing import NamedTuple


class SessionInfo(NamedTuple):
    """A nox session's help text and options."""

    help: str
    options: str
    """Their names, separated by spaces. `AXES` stands for the flag of each matrix axis."""


_CELLS = "names AXES archs"
_LONG_RUNS = "executor deadline jobs"
_SCRIPTS = f"runtime image require-gpus retries fail-fast {_LONG_RUNS}"

SESSIONS = {
    "wheels": SessionInfo(
        "Build, repair and check wheels into wheelhouse/",
        f"{_CELLS} runtime image source set nightly shard verify-cache fail-fast {_LONG_RUNS}",
    ),
    "ext": SessionInfo(
        "Install the project editable, with its extension",
        "archs runtime image verify-cache jobs",
    ),
    "tests": SessionInfo(
        "Run the project's tests against each installed wheel",
        f"{_CELLS} nightly {_SCRIPTS}",
    ),
    "examples": SessionInfo(
        "Run test_ci.sh in each changed example", f"names base all archs {_SCRIPTS}"
    ),
    "images": SessionInfo(
        "Build and test each changed image", f"names base all push set {_SCRIPTS}"
    ),
    "nightly": SessionInfo(
        "Run everything, dated and with pinned inputs", f"publish replay set {_SCRIPTS}"
    ),
    "ci": SessionInfo(
        "Run whatever this change calls for", f"base all job shard gather push set {_SCRIPTS}"
    ),
}

TASKS = ["cache", "doctor", "index", "init", "plan", "publish", "shell", "upgrade"]
