"""Asks the indexes which releases of a framework exist, for which Pythons, CUDAs and platforms."""

import re
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.runtime_pin import required_cuda
from wheelkiln.config.schema import Config
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks.base import Framework
from wheelkiln.indexes.client import SimpleIndex, open_index
from wheelkiln.indexes.settings import read_indexes

# An index in an S3 bucket, as PyTorch's is, refuses a page that it lacks.
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
_TAG = re.compile(r"cp3\d+-cp3(\d+t?)m?-(?:many)?linux\w*?_(x86_64|aarch64)")


class _Wheel(NamedTuple):
    """A wheel for CPython on Linux that an index lists."""

    version: Version
    python: str
    platform: str
    url: str


class FoundRelease(NamedTuple):
    """The newest patch of one minor version, or a nightly."""

    version: str
    pythons: list[str]
    cudas: dict[str, list[str]]
    """By platform."""
    pypi_cuda: str | None

    @property
    def minor(self) -> str:
        return minor_of(self.version)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def in_order(versions: Iterable[str]) -> list[str]:
    """Sort versions and drop repeats. Free-threaded Pythons come last."""
    return sorted(set(versions), key=lambda text: (text.endswith("t"), Version(text.rstrip("t"))))


def find_releases(
    framework: Framework, config: Config, oldest: str, notes: list[str]
) -> list[FoundRelease]:
    """Return the releases from the minor version `oldest` on. What is unknown goes in `notes`."""
    index, wheels = _on_package_index(framework.name)
    newest = {minor_of(str(v)): v for v in sorted({wheel.version for wheel in wheels})}
    wanted = [version for minor, version in newest.items() if Version(minor) >= Version(oldest)]
    on_pypi = {v: [wheel for wheel in wheels if wheel.version == v] for v in wanted}
    pypi_cudas = {v: _cudas_by_platform(index, own) for v, own in on_pypi.items()}

    named = [found for by_platform in pypi_cudas.values() for found in by_platform.values()]
    try:
        builds = _builds(framework, config, oldest, filter(None, named), nightly=False)
    except WheelkilnError as error:
        notes.append(f"only the package index's CUDAs are known, since {error}")
        builds = {}
    return [_release(version, on_pypi[version], pypi_cudas[version], builds) for version in wanted]


def find_nightly(framework: Framework, config: Config, oldest: str) -> FoundRelease:
    """Return a framework's newest nightly."""
    builds = _builds(framework, config, oldest, [], nightly=True)
    versions = [Version(wheel.version.public) for wheels in builds.values() for wheel in wheels]
    return _release(max(versions), [], {}, builds)


def _on_package_index(name: str) -> tuple[SimpleIndex, list[_Wheel]]:
    """Return the first index that has final releases with no local version, and those."""
    indexes = read_indexes()
    for url in filter(None, [indexes.default, *indexes.extra]):
        index = open_index(url, indexes)
        wheels = _wheels(index, name)
        if final := [w for w in wheels if not (w.version.is_prerelease or w.version.local)]:
            return index, final
    raise WheelkilnError(f"no package index lists {name}. Check pip's or uv's index URL.")


def _builds(
    framework: Framework, config: Config, oldest: str, more_cudas: Iterable[str], *, nightly: bool
) -> dict[str, list[_Wheel]]:
    """Return the wheels on the framework's own index, by their CUDA. Raise if it has none."""
    known = framework.compat.get(config, oldest)
    lowest = Version(in_order(known.cuda)[0] if known and known.cuda else "0")
    indexes, builds = read_indexes(), {}
    for version in in_order([*cuda.COMPAT.versions(config), *more_cudas]):
        url = framework.release_index(version, config, nightly=nightly)
        if url and Version(version) >= lowest:
            builds[version] = [
                wheel
                for wheel in _wheels(open_index(url, indexes), framework.name)
                if framework.cuda_in_label(wheel.version.local or "") == version
                and wheel.version.is_devrelease == nightly
            ]
    if not any(builds.values()):
        what = "nightly" if nightly else "build"
        raise WheelkilnError(f"{framework.display_name}'s own index lists no {what} for CUDA.")
    return builds


def _wheels(index: SimpleIndex, package: str) -> list[_Wheel]:
    """Return a package's wheels for CPython on Linux, without the yanked ones."""
    wheels = []
    for file in index.files(package, _ABSENT):
        with suppress(ValueError):
            _, version, _, tags = parse_wheel_filename(file.filename)
            found = next(filter(None, (_TAG.fullmatch(str(tag)) for tag in tags)), None)
            if found and not file.is_yanked:
                wheels.append(_Wheel(version, f"3.{found[1]}", found[2], file.url))
    return wheels


def _cudas_by_platform(index: SimpleIndex, wheels: list[_Wheel]) -> dict[str, str | None]:
    """Return the CUDA of a release's wheels. Their names don't tell, but their requirements do."""
    one_each = {wheel.platform: wheel for wheel in wheels}
    return {name: required_cuda(index.requirements(w.url), name) for name, w in one_each.items()}


def _release(
    version: Version,
    on_pypi: list[_Wheel],
    pypi_cudas: dict[str, str | None],
    builds: dict[str, list[_Wheel]],
) -> FoundRelease:
    pythons = {wheel.python for wheel in on_pypi}
    cudas = {platform: [found] if found else [] for platform, found in pypi_cudas.items()}
    for found, wheels in builds.items():
        for wheel in (wheel for wheel in wheels if wheel.version.public == str(version)):
            pythons.add(wheel.python)
            cudas.setdefault(wheel.platform, []).append(found)
    by_platform = {platform: in_order(cudas[platform]) for platform in sorted(cudas, reverse=True)}
    return FoundRelease(str(version), in_order(pythons), by_platform, pypi_cudas.get("x86_64"))
