"""Takes over what `[tool.cibuildwheel]` says about Linux, and reports what it can't."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelkiln.accelerators.cuda.spec import ARCH_LIST_VARIABLE, read_archs
from wheelkiln.config.decode import value_at
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks import FRAMEWORKS

_PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t")
_PYTHONS_IF_NAMED = ("3.8", "3.13t")
_PLATFORMS = ("x86_64", "aarch64")
_OF_NO_USE = re.compile(
    r"macos|windows|ios|android|pyodide.*|musllinux-.*|manylinux-(?!x86_64|aarch64).*|enable"
    r"|build-verbosity|build-frontend|dependency-versions|repair-wheel-command|test-sources"
)
# They point at the toolkit that `before-all` installed, and wheelkiln brings its own.
_TOOLKIT_VARIABLE = re.compile(r"PATH|LD_LIBRARY_PATH|CUDA\w*(?:HOME|PATH|ROOT|CXX)|CC|CXX")


def take_over(
    document: dict[str, Any], notes: list[str]
) -> tuple[dict[str, list[str]], dict[str, Any]]:
    """Return the matrix axes and the wheel's keys that a pyproject.toml gives cibuildwheel.

    The settings that are left are named in `notes`.
    """
    table = value_at(document, "tool.cibuildwheel")
    if not isinstance(table, dict):
        return {}, {}

    # Each reader removes the keys that it has taken over.
    left = table | _table(table.get("linux"))
    left.pop("linux", None)
    problems: list[str] = []
    axes = _read_builds(left, str(value_at(document, "project.requires-python") or ""))
    wheel = {
        "image": _read_image(left),
        **_read_environment(left.pop("environment", {}), problems),
        "pass-env": _words(left.pop("environment-pass", [])),
        "config-settings": _settings(left.pop("config-settings", {})),
        "before-build": _command(left, "before-build"),
        "test-command": _command(left, "test-command"),
        "test-requires": _test_requirements(left, document),
    }

    problems += [key for key, value in left.items() if value and not _OF_NO_USE.fullmatch(key)]
    notes.append("the table has cibuildwheel's settings for Linux")
    if problems:
        notes[-1] += f", but not these, so check whether you need them: {', '.join(problems)}"
    return axes, {key: value for key, value in wheel.items() if value}


def _read_builds(left: dict[str, Any], requires_python: str) -> dict[str, list[str]]:
    """Return the Pythons and platforms that `build`, `skip` and `archs` select."""
    build, skip = _patterns(left.pop("build", "*")), _patterns(left.pop("skip", ""))
    archs = _words(left.pop("archs", []))
    platforms = [name for name in _PLATFORMS if name in archs or "all" in archs]
    if platforms and {"auto", "auto64", "native"} & set(archs):
        platforms = list(dict.fromkeys([_PLATFORMS[0], *platforms]))
    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        allowed = SpecifierSet()

    def is_built(python: str, platform: str) -> bool:
        tag = "cp" + python.replace(".", "")
        name = f"{tag}-manylinux_{platform}"
        named = [p for p in build if python in _PYTHONS or p.startswith(tag)]
        is_selected = any(fnmatchcase(name, pattern) for pattern in named)
        is_skipped = any(fnmatchcase(name, pattern) for pattern in skip)
        return is_selected and not is_skipped and f"{python.rstrip('t')}.99" in allowed

    every = sorted((*_PYTHONS_IF_NAMED, *_PYTHONS), key=lambda v: (int(v[2:].rstrip("t")), v))
    pythons = [v for v in every if any(is_built(v, p) for p in platforms or _PLATFORMS)]
    platforms = [p for p in platforms if any(is_built(v, p) for v in every)]
    return {"python": pythons, "platform": platforms}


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
