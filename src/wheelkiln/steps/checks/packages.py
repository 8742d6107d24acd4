"""Finds the packages in an unpacked wheel that its users import."""

from pathlib import Path

from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.contents import installed_path, member_names
from wheelkiln.wheels.filenames import WheelName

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
