"""Finds why a wheel would not work beside the frameworks that pip installs from PyPI."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelkiln.accelerators.cuda.libraries import LIBRARIES
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.config.schema import Config
from wheelkiln.frameworks import FRAMEWORKS, framework_of
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import CPU, Cell


def cuda_mismatches(wheels: Sequence[WheelTarget], config: Config) -> Iterator[str]:
    """Yield a problem for each framework version whose CUDA on PyPI none of these cells fits.

    Such a wheel takes CUDA's runtime from its framework, and PyPI has one build of each version.
    """
    groups: defaultdict[tuple[str, Cell], list[WheelTarget]] = defaultdict(list)
    for wheel in wheels:
        if wheel.cell.cuda and wheel.wheel.pin:
            groups[wheel.name, wheel.cell._replace(cuda=None)].append(wheel)

    for (name, cell), group in groups.items():
        framework = framework_of(cell)
        theirs = framework.pypi_cuda(cell, config) if framework else None
        ours = [wheel.cell.cuda for wheel in group if wheel.cell.cuda]
        if not (cell.framework and theirs) or any(_runs_under(cuda, theirs) for cuda in ours):
            continue

        if theirs != CPU:
            where = "" if group[0].wheel.merge else f", and in {PUBLISH_TABLE}.variant"
            built_for, fix = f"CUDA {theirs}", f'Name cuda = "{theirs}" in the matrix{where}'
        elif any((w.name, w.cell) == (name, cell._replace(is_cpu=True)) for w in wheels):
            continue
        else:
            built_for, fix = "the CPU", f"Use a later {cell.framework.name} on that platform"
        yield (
            f"{name} would go to PyPI built for CUDA {', '.join(ours)}, but the "
            f"{cell.framework.name} {cell.framework.minor} that pip installs from there on "
            f"{cell.platform} is for {built_for}, and would not load it. {fix}."
        )


def pin_conflict(wheel: Path, cuda: str | None, config: Config) -> str | None:
    """Return a problem if a wheel for a CUDA needs later libraries than a framework pins."""
    # Late, since planning imports this module.
    from wheelkiln.accelerators.cuda.runtime_pin import required_cuda
    from wheelkiln.wheels.filenames import WheelName, is_of_an_extra, read_requirements

    requirements = [r for r in read_requirements(wheel) if not is_of_an_extra(r)]
    platform = "aarch64" if "aarch64" in WheelName.of(wheel).platform else "x86_64"
    ours = required_cuda(list(map(str, requirements)), platform)
    if cuda and not ours:
        # Such a library has its own version numbers, and the bound is the release that was linked.
        pinned = [own for own in LIBRARIES.values() if own.in_toolkit and own.comes_with_frameworks]
        bounded = {requirement.name for requirement in requirements if requirement.specifier}
        ours = cuda if any(library.package(cuda) in bounded for library in pinned) else None
    if not ours:
        return None

    for framework in (known for known in FRAMEWORKS.values() if known.loads_cuda_runtime):
        own = [r.specifier for r in requirements if r.name.lower() == framework.name]
        pins = framework.default_cudas(config)
        # Each major version of CUDA has packages of its own, and only the newest is current.
        current = max((_numbers(cuda)[0] for cuda in pins.values()), default=0)
        for minor, theirs in pins.items():
            is_allowed = all(s.contains(minor) or s.contains(f"{minor}.99") for s in own)
            is_current = _numbers(theirs)[0] == _numbers(ours)[0] == current
            if is_allowed and is_current and not _runs_under(ours, theirs):
                return (
                    f"{wheel.name} requires libraries of CUDA {ours}, and PyPI's {framework.name} "
                    f"{minor} pins those of {theirs}, so pip can't install the two together. "
                    f'Build it with cuda = "{theirs}", which serves the later ones too.'
                )
    return None


def _runs_under(built: str, installed: str) -> bool:
    """Return whether a CUDA's libraries have all that a build for another may call."""
    if installed == CPU:
        return False
    ours, theirs = _numbers(built), _numbers(installed)
    return ours[0] == theirs[0] and ours <= theirs


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
