"""Chooses the first cell of a project's matrix: its framework, Python and CUDA."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelkiln.accelerators.cuda.spec import HEADER_SUFFIXES, KERNEL_SUFFIXES
from wheelkiln.cli.build.environment import UserEnvironment
from wheelkiln.config.decode import value_at
from wheelkiln.config.schema import Config
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import Framework
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.matrix.cells import running_python
from wheelkiln.matrix.compatibility import why_impossible
from wheelkiln.model.cell import this_platform
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

from .requirements import DeclaredRequirements, read_requirements

_BINDING_SUFFIXES = (".cc", ".cpp")
_BUILD_SCRIPT = re.compile(
    r"(?:^|/)(?:CMakeLists\.txt|meson\.build|Makefile|BUILD|\w*build\w*\.py)$|\.(?:cmake|bazel|bzl)$"
)
_MAX_SOURCES_READ = 200
_USUAL_PATCHES = range(4)
_ANY_LATER_PATCH = 99
_PYTHONS = [f"3.{minor}" for minor in range(9, 16)]


class _ActiveCopy(NamedTuple):
    """The framework as the active environment has it."""

    minor: str
    cuda: str | None
    python: str


def choose_cell(
    package: PackageFolder, config: Config, files: list[str], notes: list[str]
) -> dict[str, str]:
    """Return the framework version to build against, with its Python and CUDA.

    A project with no CUDA sources gets no cell. The reasons are added to `notes`.
    """
    suffixes = (*KERNEL_SUFFIXES, *(s for f in FRAMEWORKS.values() for s in f.kernel_suffixes))
    kernels = [file for file in files if file.endswith(suffixes)]
    if not kernels:
        return {}

    requirements = read_requirements(package)
    sources = kernels + [file for file in files if file.endswith(_BINDING_SUFFIXES)]
    sources = sources[:_MAX_SOURCES_READ]
    framework = _choose_framework(package, config, sources, requirements)
    if framework is None:
        cudas = [cuda for f in FRAMEWORKS.values() for cuda in f.default_cudas(config).values()]
        cuda = _oldest_like(max(cudas, key=Version), cudas)
        notes.append(f"chose CUDA {cuda}: it installs beside every current framework on PyPI")
        return {"python": _choose_python(package, None, None, notes), "cuda": cuda}

    version_notes: list[str] = []
    version, active = _choose_version(framework, config, requirements, version_notes)
    has_axis = _is_built_against(framework, package, files, sources)
    if has_axis:
        notes += version_notes
    else:
        notes.append(
            f"no source or build file uses {framework.display_name}, so the matrix has no "
            f"{framework.name} axis, and one wheel serves all its versions"
        )

    cuda = _choose_cuda(framework, version, config, requirements, active, notes, has_axis=has_axis)
    if not has_axis:
        return {"python": _choose_python(package, None, active, notes), "cuda": cuda}
    release = framework.compat.get(config, _minor_of(version))
    python = _choose_python(package, release.python if release else None, active, notes)
    return {"python": python, framework.name: version, "cuda": cuda}


def _choose_version(
    framework: Framework, config: Config, requirements: DeclaredRequirements, notes: list[str]
) -> tuple[str, _ActiveCopy | None]:
    """Return the framework's version, and the active environment's copy if that decided it."""
    name, known = framework.display_name, framework.default_cudas(config)
    allowed = _allowed_versions(framework, requirements) or SpecifierSet()
    fitting = {m: version for m in known if (version := _allowed_in(framework, allowed, m))}
    active = _active_copy(framework)

    if active and active.minor in fitting:
        version, why = fitting[active.minor], "the active environment has it"
    elif fitting:
        version, why = fitting[max(fitting, key=Version)], "the newest that wheelkiln knows"
        if allowed:
            why += f" and {framework.name}{allowed} allows"
    else:
        version = max(known, key=Version)
        why = f"no {name} that wheelkiln knows is {allowed}, so correct it, and its CUDA"
    if active and active.minor not in fitting:
        why += f". The active environment's {active.minor} is not among those"
        active = None
    if version not in known:
        why += f". The requirements exclude a later patch of {_minor_of(version)}"

    notes.append(f"chose {name} {version}: {why}")
    if unread := requirements.unread_for([framework.name, *framework.other_packages]):
        notes.append(
            f"check that the package allows {name} {version}, since these can't be read: "
            + "; ".join(unread)
        )
    return version, active


def _choose_cuda(
    framework: Framework,
    version: str,
    config: Config,
    requirements: DeclaredRequirements,
    active: _ActiveCopy | None,
    notes: list[str],
    *,
    has_axis: bool,
) -> str:
    allowed = _allowed_versions(framework, requirements) or SpecifierSet()
    labels = [specifier.version.partition("+")[2] for specifier in allowed]
    labels += [url.rstrip("/").rpartition("/")[2] for url in requirements.indexes]
    copy = f"{framework.display_name} {version}"

    candidates = [(framework.cuda_in_label(label), "the requirements name it") for label in labels]
    known = framework.default_cudas(config)
    if active:
        candidates.append((active.cuda, f"the active environment's {copy} is built for it"))
    for cuda, why in candidates:
        if not cuda:
            continue
        if problem := why_impossible({framework.name: version, "cuda": cuda}, config):
            notes.append(f"CUDA {cuda} is not chosen, although {why}: {problem}")
        else:
            notes.append(f"chose CUDA {cuda}: {why}")
            return cuda

    cuda = known[_minor_of(version)]
    fitting = [known[minor] for minor in known if _allowed_in(framework, allowed, minor)]
    if not has_axis and (oldest := _oldest_like(cuda, fitting)) != cuda:
        notes.append(f"chose CUDA {oldest}: it installs beside earlier versions than {copy} too")
        return oldest
    notes.append(f"chose CUDA {cuda}: {copy} on PyPI is built for it")
    return cuda


def _oldest_like(cuda: str, others: Iterable[str]) -> str:
    """Return the oldest CUDA of the same major version.

    A wheel requires its own CUDA's runtime or a later one, and a framework may pin an earlier one.
    """
    same_major = [other for other in others if Version(other).major == Version(cuda).major]
    return min([cuda, *same_major], key=Version)


def _choose_python(
    package: PackageFolder,
    supported: list[str] | None,
    active: _ActiveCopy | None,
    notes: list[str],
) -> str:
    """Return a Python that the package allows, and that is among the framework's `supported`."""
    allowed = allowed_pythons(package)
    candidates = [(active.python, "the active environment has it")] if active else []
    candidates.append((running_python(), "wheelkiln runs on it"))
    for python in reversed(supported or _PYTHONS):
        if not python.endswith("t"):
            candidates.append((python, "the newest that the package and its framework allow"))

    usable = [(python, why) for python, why in candidates if not supported or python in supported]
    fitting = [(python, why) for python, why in usable if f"{python.rstrip('t')}.99" in allowed]
    python, why = fitting[0] if fitting else (usable[0][0], f"none is {allowed}, so correct it")
    if not value_at(package.document, "tool.cibuildwheel"):
        notes.append(f"chose Python {python}: {why}")
    return python


def allowed_pythons(package: PackageFolder) -> SpecifierSet:
    """Return `requires-python`. One that is not valid is for the build to report."""
    with suppress(InvalidSpecifier):
        return SpecifierSet(str(value_at(package.document, "project.requires-python") or ""))
    return SpecifierSet()


def _active_copy(framework: Framework) -> _ActiveCopy | None:
    """Ask the active environment for the framework. One that can't be asked has none."""
    with suppress(WheelkilnError, InvalidVersion), tempfile.TemporaryDirectory() as work:
        host = Host(Cache(), read_indexes(), Log(), Path(work), this_platform())
        environment = UserEnvironment(host, None)
        for copy in environment.frameworks():
            if copy.name == framework.name and copy.version:
                return _ActiveCopy(_minor_of(copy.version), copy.cuda, environment.python)
    return None


def _minor_of(text: str) -> str:
    version = Version(text)
    return f"{version.major}.{version.minor}"


def _is_built_against(
    framework: Framework, package: PackageFolder, files: list[str], sources: list[str]
) -> bool:
    """Return False if the sources show that the package only calls the framework from Python."""
    code = _text_of(package, sources)
    if not code.strip() or any(source.endswith(framework.kernel_suffixes) for source in sources):
        return True
    name = re.escape(framework.name)
    headers = [file for file in files if file.endswith(HEADER_SUFFIXES)][:_MAX_SOURCES_READ]
    if _includes(framework, f"{code}\n{_text_of(package, headers)}"):
        return True
    scripts = [file for file in files if _BUILD_SCRIPT.search(file)][:_MAX_SOURCES_READ]
    requires = " ".join(map(str, package.setting("build-system.requires", list) or []))
    signs = (
        (rf"(?:import|from)\s+{name}\b|\bcpp_extension\b", _text_of(package, ["setup.py"])),
        (rf"(?im)^[^#\n]*\b{name}", _text_of(package, scripts)),
        (rf"(?i)\b{name}", requires),
    )
    return any(re.search(pattern, text) for pattern, text in signs)


def _includes(framework: Framework, code: str) -> bool:
    folders = re.findall(r"""(?m)^\s*#\s*include\s*["<](\w+)/""", code)
    return not {framework.name, *framework.other_headers}.isdisjoint(folders)


def _text_of(package: PackageFolder, names: list[str]) -> str:
    # Compilers take comments in any encoding.
    contents = (package.files.read(package.folder / name) or b"" for name in names)
    return "\n".join(content.decode("utf-8-sig", "replace") for content in contents)


def _choose_framework(
    package: PackageFolder, config: Config, sources: list[str], requirements: DeclaredRequirements
) -> Framework | None:
    """Return the framework with the strongest sign that the project builds against it."""
    code = _text_of(package, sources)
    build_files = _text_of(package, ["setup.py", "pyproject.toml"])
    imported = re.findall(r"(?m)^\s*(?:import|from)\s+(\w+)", build_files)

    def signs(framework: Framework) -> tuple[bool, ...]:
        is_required = _allowed_versions(framework, requirements) is not None
        has_its_kernels = any(source.endswith(framework.kernel_suffixes) for source in sources)
        return (
            _includes(framework, code),
            framework.name in imported,
            is_required and has_its_kernels,
            is_required,
            framework.name in build_files,
        )

    usable = [f for f in FRAMEWORKS.values() if f.default_cudas(config) and any(signs(f))]
    return max(usable, key=signs, default=None)


def _allowed_versions(
    framework: Framework, requirements: DeclaredRequirements
) -> SpecifierSet | None:
    return requirements.versions_of([framework.name, *framework.other_packages])


def _allowed_in(framework: Framework, allowed: SpecifierSet, minor: str) -> str | None:
    """Return how a matrix names an allowed release of a minor version, or None if there is none.

    The minor version alone gets the newest patch, so it serves only if no later one is excluded.
    """
    candidates = {Version(f"{minor}.{patch}") for patch in (*_USUAL_PATCHES, _ANY_LATER_PATCH)}
    for specifier in allowed:
        with suppress(InvalidVersion):
            candidates.add(Version(specifier.version))
    in_order = sorted(version for version in candidates if _minor_of(str(version)) == minor)

    def is_allowed(version: Version) -> bool:
        return allowed.contains(version, prereleases=True)

    run = list(takewhile(is_allowed, dropwhile(lambda v: not is_allowed(v), in_order)))
    if not run:
        return None
    last = run[-1]
    if last.micro == _ANY_LATER_PATCH or (len(run) > 1 and last.micro >= max(_USUAL_PATCHES)):
        return minor
    exact = last.public if len(last.release) > 2 else f"{minor}.0"
    return exact if re.fullmatch(framework.version_pattern, exact) else minor
