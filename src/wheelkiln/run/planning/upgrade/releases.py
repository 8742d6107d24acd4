"""Asks the indexes which releases of a framework exist, for which Pythons, CUDAs and platforms."""

from collections.abc import Iterable
from typing import NamedTuple

from packaging.version import Version

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.runtime_pin import required_cuda
from wheelkiln.config.schema import Config
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks.base import Framework
from wheelkiln.indexes.settings import read_indexes

from .index import ListedWheel, SimpleIndex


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


class ReleaseFinder:
    """Finds one framework's releases. What could not be asked is added to `notes`."""

    def __init__(self, framework: Framework, config: Config, notes: list[str]) -> None:
        self._framework = framework
        self._config = config
        self._notes = notes
        self._indexes = read_indexes()

    def releases(self, oldest: str) -> list[FoundRelease]:
        """Return the releases on the package index from the minor version `oldest` on."""
        index, wheels = self._on_package_index()
        newest = {minor_of(str(v)): v for v in sorted({wheel.version for wheel in wheels})}
        wanted = [version for minor, version in newest.items() if Version(minor) >= Version(oldest)]
        on_pypi = {v: [wheel for wheel in wheels if wheel.version == v] for v in wanted}
        pypi_cudas = {v: _cudas_by_platform(index, own) for v, own in on_pypi.items()}
        named = [found for by_platform in pypi_cudas.values() for found in by_platform.values()]
        try:
            builds = self._builds(oldest, filter(None, named), nightly=False)
        except WheelkilnError as error:
            self._notes.append(f"only the package index's CUDAs are known, since {error}")
            builds = {}
        return [
            _release(version, on_pypi[version], pypi_cudas[version], builds) for version in wanted
        ]

    def nightly(self, oldest: str) -> FoundRelease:
        """Return the newest nightly."""
        builds = self._builds(oldest, [], nightly=True)
        versions = [Version(w.version.public) for wheels in builds.values() for w in wheels]
        return _release(max(versions), [], {}, builds)

    def _on_package_index(self) -> tuple[SimpleIndex, list[ListedWheel]]:
        """Return the first index that has final releases with no local version, and those."""
        name = self._framework.name
        for url in filter(None, [self._indexes.default, *self._indexes.extra]):
            index = SimpleIndex(url, self._indexes)
            wheels = index.wheels(name)
            if final := [w for w in wheels if not (w.version.is_prerelease or w.version.local)]:
                return index, final
        raise WheelkilnError(f"no package index lists {name}. Check pip's or uv's index URL.")

    def _builds(
        self, oldest: str, more_cudas: Iterable[str], *, nightly: bool
    ) -> dict[str, list[ListedWheel]]:
        """Return the wheels on the framework's own index, by their CUDA. Raise if it has none."""
        framework, config, builds = self._framework, self._config, {}
        known = framework.compat.get(config, oldest)
        lowest = Version(in_order(known.cuda)[0] if known and known.cuda else "0")
        for version in in_order([*cuda.COMPAT.versions(config), *more_cudas]):
            url = framework.release_index(version, config, nightly=nightly)
            if url and Version(version) >= lowest:
                wheels = SimpleIndex(url, self._indexes).wheels(framework.name)
                builds[version] = [
                    wheel
                    for wheel in wheels
                    if framework.cuda_in_label(wheel.version.local or "") == version
                    and wheel.version.is_devrelease == nightly
                ]
        if not any(builds.values()):
            what = "nightly" if nightly else "build"
            raise WheelkilnError(f"{framework.display_name}'s own index lists no {what} for CUDA.")
        return builds


def _cudas_by_platform(index: SimpleIndex, wheels: list[ListedWheel]) -> dict[str, str | None]:
    """Return the CUDA of a release's wheels. Their names don't tell, but their requirements do."""
    one_each = {wheel.platform: wheel for wheel in wheels}
    return {name: required_cuda(index.requirements(w), name) for name, w in one_each.items()}


def _release(
    version: Version,
    on_pypi: list[ListedWheel],
    pypi_cudas: dict[str, str | None],
    builds: dict[str, list[ListedWheel]],
) -> FoundRelease:
    pythons = {wheel.python for wheel in on_pypi}
    cudas = {platform: [found] if found else [] for platform, found in pypi_cudas.items()}
    for found, wheels in builds.items():
        for wheel in (wheel for wheel in wheels if wheel.version.public == str(version)):
            pythons.add(wheel.python)
            cudas.setdefault(wheel.platform, []).append(found)
    by_platform = {platform: in_order(cudas[platform]) for platform in sorted(cudas, reverse=True)}
    return FoundRelease(str(version), in_order(pythons), by_platform, pypi_cudas.get("x86_64"))
