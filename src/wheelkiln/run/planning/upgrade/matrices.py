"""Works out what a framework's new releases mean for a matrix, and for the version data."""

from copy import deepcopy
from typing import Any

from packaging.version import Version

from wheelkiln.config.schema import Config
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import Framework
from wheelkiln.matrix.cells import running_python
from wheelkiln.model.cell import CPU

from .releases import FoundRelease, in_order, minor_of

Matrix = dict[str, Any]


def upgradable_frameworks(config: Config) -> list[Framework]:
    """Return the frameworks whose releases can be looked up."""
    return [framework for framework in FRAMEWORKS.values() if framework.release_index("", config)]


def minors_in(matrix: Matrix, axis: str) -> list[str]:
    """Return the minor versions on a matrix's axis, oldest first."""
    return in_order(minor_of(str(value).strip()) for value in matrix.get(axis, []))


def compat_entry(
    framework: Framework, config: Config, release: FoundRelease, *, is_new: bool
) -> dict[str, Any]:
    """Return the keys in which a release goes beyond what is known about it.

    Lists only grow, since an index may have been out of reach. A version that is in use already
    keeps the keys that it lacks, so that no cell of it is ruled out.
    """
    known: Any = framework.compat.get(config, release.minor) or framework.compat.entry_type()
    on_intel, on_arm = (release.cudas.get(platform, []) for platform in ("x86_64", "aarch64"))
    entry: dict[str, Any] = {}
    for key, found in (("cuda", on_intel), ("aarch64_cuda", on_arm), ("python", release.pythons)):
        before = getattr(known, key)
        if before is not None and not set(found) <= set(before):
            entry[key] = in_order([*before, *found])
        elif before is None and is_new:
            is_implied = key == "aarch64_cuda" and (found == on_intel or known.cuda is not None)
            entry |= {} if is_implied else {key: found}
    if release.pypi_cuda and release.pypi_cuda != known.pypi_cuda:
        entry["pypi_cuda"] = release.pypi_cuda
    if not known.released and not Version(release.version).is_prerelease:
        entry["released"] = True
    return {key.replace("_", "-"): value for key, value in entry.items()}


def widened(matrix: Matrix, axis: str, releases: list[FoundRelease]) -> Matrix:
    """Return the matrix with every newer release, and with a CUDA or a Python that one needs.

    The versions that it had are excluded from those, so they keep exactly their cells.
    """
    result, newest = deepcopy(matrix), minors_in(matrix, axis)[-1]
    names_patches = str(matrix[axis][-1]).count(".") > 1
    follows_pypi = any(
        r.minor == newest and r.pypi_cuda in _values(matrix, "cuda") for r in releases
    )
    for release in (r for r in releases if Version(r.minor) > Version(newest)):
        result[axis].append(release.version if names_patches else release.minor)
        needed = {"cuda": _cuda_to_add(result, release, follows_pypi=follows_pypi)}
        if "python" in result and not set(_values(result, "python")) & set(release.pythons):
            needed["python"] = release.pythons[0]
        for other, value in needed.items():
            if value:
                result[other].append(value)
                rules = [{axis: str(version), other: value} for version in matrix[axis]]
                result["exclude"] = [*result.get("exclude", []), *rules]
    return result


def _cuda_to_add(matrix: Matrix, release: FoundRelease, *, follows_pypi: bool) -> str | None:
    listed = set(_values(matrix, "cuda")) - {CPU}
    has_one = listed & set(_cudas_of(release))
    if not listed or (has_one and not follows_pypi):
        return None
    wanted = _usual_cuda(release)
    return None if wanted in listed else wanted


def narrowed(matrix: Matrix, axis: str, release: FoundRelease) -> Matrix:
    """Return a matrix that has one release alone, on those of its values that it is built for."""
    result = {key: _values(matrix, key) for key in matrix if key not in ("include", "exclude")}
    result[axis] = [release.version]
    pythons = result.get("python", [running_python()])
    result["python"] = [p for p in pythons if p in release.pythons] or release.pythons[:1]
    if "cuda" in result:
        usable = [value for value in result["cuda"] if value in _cudas_of(release)]
        is_only_cpu = result["cuda"] == [CPU]
        result["cuda"] = usable or [CPU if is_only_cpu else _usual_cuda(release) or CPU]
    # An entry that only gives settings, such as `archs`, still applies.
    result["include"] = [
        entry
        for entry in matrix.get("include", [])
        if all(str(value) in result[key] for key, value in entry.items() if key in result)
    ]
    return result


def _values(matrix: Matrix, axis: str) -> list[str]:
    values = [str(value).strip().lower() for value in matrix.get(axis, [])]
    return [minor_of(value) for value in values] if axis == "cuda" else values


def _cudas_of(release: FoundRelease) -> list[str]:
    return release.cudas.get("x86_64") or release.cudas.get("aarch64", [])


def _usual_cuda(release: FoundRelease) -> str | None:
    """Return the CUDA that most of a release's users have, or else its newest."""
    return release.pypi_cuda or next(reversed(_cudas_of(release)), None)
