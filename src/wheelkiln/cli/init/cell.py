"""Chooses the first cell of a project's matrix: its framework, Python and CUDA."""

import re
from contextlib import suppress

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from wheelkiln.accelerators.cuda.spec import HEADER_SUFFIXES, KERNEL_SUFFIXES
from wheelkiln.config.schema import Config
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import Framework
from wheelkiln.matrix.cells import running_python
from wheelkiln.repo.backends.base import PackageFolder

from .requirements import DeclaredRequirements, read_requirements

_BINDING_SUFFIXES = (".cc", ".cpp")
_HEADER_SUFFIXES = (".h", ".hpp", *HEADER_SUFFIXES)
_BUILD_SCRIPT = re.compile(
    r"(?:^|/)(?:CMakeLists\.txt|meson\.build|Makefile|BUILD|\w*build\w*\.py)$|\.(?:cmake|bazel|bzl)$"
)
_MAX_SOURCES_READ = 200
_USUAL_PATCHES = range(4)


def choose_cell(
    package: PackageFolder, config: Config, files: list[str], notes: list[str]
) -> dict[str, str]:
    """Return the newest framework version that the project allows, with its Python and CUDA.

    A project with no CUDA sources gets no cell. What the user should check is added to `notes`.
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
        return {"python": running_python(), "cuda": max(cudas, key=Version)}

    allowed = _allowed_versions(framework, requirements) or SpecifierSet()
    default_cudas = framework.default_cudas(config)
    fitting = [minor for minor in default_cudas if _allows(allowed, minor)]
    minor = max(fitting or default_cudas, key=Version)
    if not fitting:
        notes.append(
            f"no {framework.display_name} that wheelkiln knows is {allowed}, "
            f"so the matrix has {minor}: correct it, and its CUDA"
        )

    labels = [specifier.version.partition("+")[2] for specifier in allowed]
    labels += [url.rstrip("/").rpartition("/")[2] for url in requirements.indexes]
    cuda = next(filter(None, map(framework.cuda_in_label, labels)), default_cudas[minor])
    if not _is_built_against(framework, package, files, sources):
        notes.append(
            f"no source or build file uses {framework.display_name}, so the matrix has no "
            f"{framework.name} axis, and one wheel serves all its versions"
        )
        return {"python": running_python(), "cuda": cuda}
    return {"python": _python_for(framework, minor, config), framework.name: minor, "cuda": cuda}


def _is_built_against(
    framework: Framework, package: PackageFolder, files: list[str], sources: list[str]
) -> bool:
    """Return False if the sources show that the package only calls the framework from Python."""
    code = _text_of(package, sources)
    if not code.strip() or any(source.endswith(framework.kernel_suffixes) for source in sources):
        return True
    name = re.escape(framework.name)
    headers = [file for file in files if file.endswith(_HEADER_SUFFIXES)][:_MAX_SOURCES_READ]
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


def _allows(allowed: SpecifierSet, minor: str) -> bool:
    """Return whether some release of a minor version is allowed."""
    candidates = [Version(f"{minor}.{patch}") for patch in _USUAL_PATCHES]
    for specifier in allowed:
        with suppress(InvalidVersion):
            candidates.append(Version(specifier.version))
    return any(
        f"{version.major}.{version.minor}" == minor and allowed.contains(version, prereleases=True)
        for version in candidates
    )


def _python_for(framework: Framework, minor: str, config: Config) -> str:
    """Return the running Python, or else the newest that this framework version is built for."""
    release = framework.compat.get(config, minor)
    if not release or not release.python or running_python() in release.python:
        return running_python()
    return [version for version in release.python if not version.endswith("t")][-1]
