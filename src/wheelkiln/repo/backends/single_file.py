"""Reads the version in a file by the usual conventions, when no backend's setting says how."""

import re
from pathlib import Path

from wheelkiln.config.decode import value_at

from .base import PackageFolder, StatedVersion
from .native import read_cargo
from .setuptools import SetupScript, SetuptoolsProject

_NAMES = (
    *("__version__", "VERSION", "version"),
    *("__version_info__", "VERSION_INFO", "version_info"),
)


def version_in_file(package: PackageFolder, file: Path) -> StatedVersion:
    """Return the version in a Python, TOML, setup.cfg or plain text file."""
    match file.suffix.lower():
        case ".py":
            return _in_python(package, file)
        case ".toml":
            document = package.toml(file)
            text = value_at(document, "project.version") or value_at(
                document, "tool.poetry.version"
            )
            return package.stated(str(text), file) if text else read_cargo(package, file)
        case ".cfg":
            project = SetuptoolsProject(PackageFolder(package.files, file.parent), file.name)
            return project.cfg_version() or package.stated(None, file)
    return _in_plain_text(package, file)


def _in_python(package: PackageFolder, file: Path) -> StatedVersion:
    if "setup(" in package.text(file) and (value := SetupScript(package, file).keyword("version")):
        return package.stated(package.known(value, "setup(version)", file), file)
    interpreter, names = package.import_file(file, [package.folder, package.folder / "src"])
    name = next((name for name in _NAMES if name in names), None)
    value = package.known(interpreter.result_of(name, names), name, file) if name else None
    if isinstance(value, tuple | list):
        value = ".".join(str(part) for part in value if part not in (None, ""))
    return package.stated(value, file)


def _in_plain_text(package: PackageFolder, file: Path) -> StatedVersion:
    lines = [line.partition("#")[0].strip() for line in package.text(file).splitlines()]
    lines = [line for line in lines if line]
    if len(lines) > 1:
        raise package.error(file, "it has more than one line that is not a comment")
    text = re.sub(r"(?i)^_*version_*\s*[=:]\s*", "", "".join(lines)).strip("\"'")
    return package.stated(text, file)
