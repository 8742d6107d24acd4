"""Finds the packages and modules in a wheel that its users import."""

import re
from pathlib import Path, PurePosixPath

from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.contents import installed_path, member_names
from wheelkiln.wheels.filenames import WheelName
from wheelkiln.wheels.merged import selector_name

# Many wheels ship these by accident, and nobody imports them.
_STRAY = {"benchmark", "benchmarks", "build", "doc", "docs", "example", "examples", "scripts"}
_STRAY |= {"conftest", "setup", "test", "tests", "tools", "third_party"}


def packages_to_import(wheel: UnpackedWheel) -> list[str]:
    """Return the package that is named like the wheel, or else all its top-level packages."""
    contents, project = wheel.contents, wheel.name.project.lower()
    roots = [contents, *contents.glob("*.data/purelib"), *contents.glob("*.data/platlib")]
    names = sorted({name for root in roots for name in _importable(root)})
    named = [name for name in names if name.lower().replace(".", "_") == project]
    return named or [name for name in names if name.partition(".")[0] not in _STRAY]


def top_level_names(wheel: UnpackedWheel) -> list[str]:
    """Return the first part of each name that the wheel makes importable."""
    return sorted({path.parts[0].partition(".")[0] for path in _installed_code(wheel)})


def python_modules(wheel: UnpackedWheel) -> list[str]:
    """Return the names of the wheel's Python modules, without its tests, examples and scripts."""
    project, builds = wheel.name.project.lower(), selector_name(wheel.path.name)
    names = []
    for file in wheel.contents.rglob("*.py"):
        path = installed_path(file.relative_to(wheel.contents).as_posix())
        parts = path.with_suffix("").parts
        is_stray = not _STRAY.isdisjoint(parts[1:] if parts[0] == project else parts)
        is_script = parts[-1].startswith(("test_", "__main__")) or ".data/scripts/" in str(file)
        if all(map(str.isidentifier, parts)) and not (is_stray or is_script or parts[0] == builds):
            names.append(".".join(parts).removesuffix(".__init__"))
    return sorted(names)


def stray_packages(wheel: UnpackedWheel) -> list[str]:
    """Return the top-level packages that have a name which every project uses for its own."""
    packages = {
        path.parts[0] for path in _installed_code(wheel) if path.parts[1:] == ("__init__.py",)
    }
    # The standard library has a `test` of its own, which comes first.
    return sorted(packages & _STRAY - {wheel.name.project.lower(), "test"})


def _installed_code(wheel: UnpackedWheel) -> list[PurePosixPath]:
    """Return the modules and libraries that the wheel installs below site-packages."""
    names = (name for name in member_names(wheel.path) if name.endswith((".py", ".so")))
    return [
        installed_path(name) for name in names if not re.match(r"[^/]+\.data/(?!p\w+lib/)", name)
    ]


def _importable(folder: Path, prefix: str = "") -> list[str]:
    """Return a folder's packages and top-level modules. Namespaces are searched for packages."""
    names = []
    for path in folder.iterdir():
        if path.is_dir() and path.name.isidentifier():
            if (path / "__init__.py").exists():
                names.append(prefix + path.name)
            else:
                names += _importable(path, f"{prefix}{path.name}.")
        elif path.suffix == ".py" and path.stem.isidentifier() and not prefix:
            names.append(path.stem)
    return names


def has_code(wheel: Path) -> bool:
    """Return whether a wheel holds a module or a script, apart from those shipped by accident."""
    project = WheelName.of(wheel).project.lower()
    for member in member_names(wheel):
        path = installed_path(member)
        if ".data/scripts/" in member and not member.endswith("/"):
            return True
        is_module = path.suffix in (".py", ".pyc", ".pyi", ".pth")
        if is_module and path.parts[0].partition(".")[0] not in _STRAY - {project}:
            return True
    return False
