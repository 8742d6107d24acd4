"""Makes every install for a build obey the wheel's `build-constraints` and `exclude-newer`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from wheelkiln.config.constraints import upload_limit
from wheelkiln.config.wheels import wheel_key
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.runtime.base import Runtime


def constraint_variables(runtime: Runtime, target: WheelTarget) -> dict[str, str]:
    """Return the variables that give a wheel's limits to uv and to pip."""
    variables: dict[str, str] = {}
    if target.constraints:
        # A container sees only the cache.
        file = runtime.work / "build-constraints.txt"
        file.write_text(target.constraints, encoding="utf-8")
        # These variables are split at spaces, and a URL has none.
        names = ("UV_CONSTRAINT", "UV_BUILD_CONSTRAINT", "PIP_CONSTRAINT")
        variables |= dict.fromkeys(names, file.as_uri())
    if limit := upload_limit(target.wheel, wheel_key(target.name)):
        variables |= dict.fromkeys(("UV_EXCLUDE_NEWER", "PIP_UPLOADED_PRIOR_TO"), limit)
    return variables


def constrained(runtime: Runtime, target: WheelTarget) -> Runtime:
    """Return a runtime for the same place, in which uv installs within a wheel's limits."""
    limited = copy.copy(runtime)
    limited.env = runtime.env | constraint_variables(runtime, target)
    if target.wheel.exclude_newer:
        # Files from find-links have no upload time, and uv would take them whatever their age.
        limited.indexes = replace(runtime.indexes, find_links=())
        limited.env.pop("UV_FIND_LINKS", None)
    return limited


@contextmanager
def naming_limits(target: WheelTarget) -> Iterator[None]:
    """If an install in the body fails, add the wheel's limits to its error."""
    try:
        yield
    except WheelkilnError as error:
        table, lines = target.wheel, []
        if table.build_constraints:
            lines.append(f"Versions are limited by build-constraints: {table.build_constraints}.")
        if table.exclude_newer:
            lines.append(
                f"exclude-newer allows only files that an index dates to {table.exclude_newer} or "
                "earlier. Where the index gives no upload times, or the package comes from "
                "find-links, use build-constraints in its place."
            )
        if lines and not isinstance(error, DiskFull):
            raise WheelkilnError("\n".join([str(error), *lines])) from error
        raise
