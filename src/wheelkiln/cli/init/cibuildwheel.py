"""Takes over what `[tool.cibuildwheel]` says about Linux, and reports what it can't."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet

from wheelkiln.accelerators.cuda.spec import ARCH_LIST_VARIABLE, read_archs
from wheelkiln.config.decode import value_at
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks import FRAMEWORKS

_PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t")
_PYTHONS_IF_NAMED = ("3.8", "3.13t")
_PLATFORMS = ("x86_64", "aarch64")
_OF_NO_USE = re.compile(
    r"macos|windows|ios|android|pyodide.*|musllinux-.*|manylinux-(?!x86_64|aarch64).*"
    r"|build-verbosity|dependency-versions"
)
_NATIVE = {"auto", "auto64", "native"}
# They point at the toolkit that `before-all` installed, and wheelkiln brings its own.
_TOOLKIT_VARIABLE = re.compile(r"PATH|LD_LIBRARY_PATH|CUDA\w*(?:HOME|PATH|ROOT|CXX)|CC|CXX")


class Builds(NamedTuple):
    """What cibuildwheel's selectors mean for a matrix. An empty axis is left to its default."""

    pythons: list[str]
    platforms: list[str]
    excluded: list[dict[str, str]]


def take_over(
    document: dict[str, Any], allowed_pythons: SpecifierSet, notes: list[str]
) -> tuple[Builds, dict[str, Any]]:
    """Return the builds and the wheel's keys that a pyproject.toml gives cibuildwheel.

    Every setting that is left is named in `notes`.
    """
    table = value_at(document, "tool.cibuildwheel")
    if not isinstance(table, dict):
        return Builds([], [], []), {}

    # Each reader removes the keys that it has taken over.
    left = table | _table(table.get("linux"))
    left.pop("linux", None)
    problems: list[str] = []
    builds = _read_builds(left, allowed_pythons, problems)
    wheel = {
        "image": _read_image(left),
        **_read_environment(left.pop("environment", {}), problems),
        "pass-env": _words(left.pop("environment-pass", [])),
        "config-settings": _settings(left.pop("config-settings", {})),
        "before-build": _command(left, "before-build"),
        "test-command": _command(left, "test-command"),
        "test-requires": _test_requirements(left, document),
    }

    of_no_use = [key for key in left if _OF_NO_USE.fullmatch(key)]
    problems += [key for key in left if key not in of_no_use]
    notes.append("the table has cibuildwheel's settings for Linux")
    if problems:
        notes[-1] += f", but not these, so check whether you need them: {', '.join(problems)}"
    if of_no_use:
        notes.append(f"these of cibuildwheel's settings have no use here: {', '.join(of_no_use)}")
    return builds, {key: value for key, value in wheel.items() if value}


def _read_builds(left: dict[str, Any], allowed: SpecifierSet, problems: list[str]) -> Builds:
    """Return what `build`, `skip` and `archs` select."""
    build, skip = _patterns(left.pop("build", "*")), _patterns(left.pop("skip", ""))
    archs = _words(left.pop("archs", []))
    platforms = [name for name in _PLATFORMS if name in archs or "all" in archs]
    if platforms and _NATIVE & set(archs):
        platforms = list(dict.fromkeys([_PLATFORMS[0], *platforms]))

    def is_built(python: str, platform: str) -> bool:
        name = _identifier(python, platform)
        named = [p for p in build if python in _PYTHONS or p.startswith(name.partition("-")[0])]
        is_selected = any(fnmatchcase(name, pattern) for pattern in named)
        is_skipped = any(fnmatchcase(name, pattern) for pattern in skip)
        return is_selected and not is_skipped and f"{python.rstrip('t')}.99" in allowed

    every = sorted((*_PYTHONS_IF_NAMED, *_PYTHONS), key=lambda v: (int(v[2:].rstrip("t")), v))
    built = {p: [v for v in every if is_built(v, p)] for p in _PLATFORMS}
    # With no `archs`, each runner builds for itself, so only a selector can tell of a platform.
    if not platforms and built["x86_64"] != built["aarch64"]:
        platforms = list(_PLATFORMS)
    platforms = [platform for platform in platforms if built[platform]]
    pythons = [v for v in every if any(v in built[p] for p in platforms or _PLATFORMS)]
    excluded = [
        {"python": python, "platform": platform}
        for python in pythons
        for platform in platforms
        if python not in built[platform]
    ]

    identifiers = [_identifier(python, platform) for python in every for platform in _PLATFORMS]
    for pattern in build:
        if not any(fnmatchcase(name, pattern) for name in identifiers):
            problems.append(f"{pattern} in build")
    problems += [f"{arch} in archs" for arch in archs if arch not in {*_PLATFORMS, *_NATIVE}]
    if not pythons:
        problems.append("build and skip, which select no wheel that wheelkiln builds")
    return Builds(pythons, platforms, excluded)


def _identifier(python: str, platform: str) -> str:
    return f"cp{python.replace('.', '')}-manylinux_{platform}"


def _read_image(left: dict[str, Any]) -> str:
    """Return one template for both platforms' images. If there is none, `left` keeps the keys."""
    images = {
        key: str(left[key]).replace(platform, "{platform}")
        for platform in _PLATFORMS
        if left.get(key := f"manylinux-{platform}-image")
    }
    if len(set(images.values())) != 1:
        return ""
    image = next(iter(images.values()))
    if re.fullmatch(r"manylinux\w+", image):
        image = f"quay.io/pypa/{image}_{{platform}}"
    elif len(images) == 1:
        # The other platform's image may not exist.
        image = str(left[next(iter(images))])
    for key in images:
        del left[key]
    return image


def _read_environment(value: object, problems: list[str]) -> dict[str, Any]:
    """Return `env` and `archs`. cibuildwheel expands `$NAME` and `$(command)`, and we don't."""
    env, archs = {}, []
    for name, text in _settings(value).items():
        if (
            not isinstance(text, str)
            or re.search(r"[$`]", text)
            or _TOOLKIT_VARIABLE.fullmatch(name)
        ):
            problems.append(f"environment.{name}")
        elif name != ARCH_LIST_VARIABLE:
            env[name] = text
        else:
            try:
                archs = list(map(str, read_archs([text], name)))
            except ConfigError:
                problems.append(f"environment.{name}")
    return {"archs": archs, "env": env}


def _command(left: dict[str, Any], key: str) -> str:
    """Return a command, which now runs in the source. One that doesn't fit stays in `left`."""
    value = left.get(key, "")
    command = " && ".join(map(str, value)) if isinstance(value, list) else str(value)
    # The cell has its framework already, and another build of it must not replace that.
    if "{wheel}" in command or re.search(
        rf"pip3? install.*\b(?:{'|'.join(FRAMEWORKS)})\b", command
    ):
        return ""
    left.pop(key, None)
    return re.sub(r"\{(?:project|package)\}", ".", command)


def _test_requirements(left: dict[str, Any], document: dict[str, Any]) -> list[str]:
    extras = _table(value_at(document, "project.optional-dependencies"))
    groups = _table(document.get("dependency-groups"))
    found = _words(left.pop("test-requires", []))
    for key, known in (("test-extras", extras), ("test-groups", groups)):
        names = " ".join(_words(left.get(key, []))).replace(",", " ").split()
        listed = [item for name in names for item in known.get(name, [None])]
        # A missing list, or a group that includes another, is left for the user.
        if all(isinstance(item, str) for item in listed):
            left.pop(key, None)
            found += listed
    return list(dict.fromkeys(found))


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return list(map(str, value))
    try:
        return shlex.split(str(value))
    except ValueError:
        return str(value).split()


def _settings(value: object) -> dict[str, str | list[str]]:
    """Return a table, which may be written as `NAME=VALUE` words. A name may repeat there."""
    if isinstance(value, dict):
        return {k: _words(v) if isinstance(v, list) else str(v) for k, v in value.items()}
    found: dict[str, list[str]] = {}
    for word in _words(value):
        name, _, text = word.partition("=")
        found.setdefault(name, []).append(text)
    return {name: texts[0] if len(texts) == 1 else texts for name, texts in found.items()}


def _patterns(value: object) -> list[str]:
    return [pattern for word in " ".join(_words(value)).split() for pattern in _expanded(word)]


def _expanded(pattern: str) -> list[str]:
    """Expand braces as a shell does: `cp3{10,11}` and `cp3{10..12}`."""
    match = re.search(r"\{([^{}]*)\}", pattern)
    if not match:
        return [pattern]
    parts = match[1].split(",")
    if span := re.fullmatch(r"(\d{1,3})\.\.(\d{1,3})", match[1]):
        parts = list(map(str, range(int(span[1]), int(span[2]) + 1)))
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [text for part in parts for text in _expanded(before + part + after)]
