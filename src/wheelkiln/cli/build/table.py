"""Finds the keys of the one wheel: in its folder's own table, and in each `--set`."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from wheelkiln.config.decode import decode, parse_toml, read_pyproject, value_at
from wheelkiln.config.project import TABLE, extend_table, load_project, overlay
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.errors import ConfigError

# These say where a wheel is built, for which cells, or how it is released.
_FOR_A_PROJECT = (
    *("source", "default", "matrix", "image", "builder", "needs", "shards", "installer-name"),
    *("merge", "share-device-code", "dockerfile", "target", "network", "build-args", "secrets"),
)
_WHEEL_KEYS = [key for key in Wheel.__struct_encode_fields__ if key not in _FOR_A_PROJECT]
_TOP_KEYS = ("cache", "compat", "torch-index")
_ADVICE = re.compile(rf"(?<![\w-])(?:{'|'.join(_WHEEL_KEYS)}) = (?:\[.*?\]|\{{.*?\}})")


class Keys(NamedTuple):
    """Keys of the wheel's table, and of `[tool.wheelkiln]` itself."""

    wheel: dict[str, Any]
    top: dict[str, Any]

    def extended(self, other: "Keys") -> "Keys":
        """Return these keys with others laid over them, as a table is laid over a recipe."""
        return Keys(extend_table(self.wheel, other.wheel), overlay(self.top, other.top))


class OwnTable(NamedTuple):
    """The table that a project has for a folder."""

    name: str
    root: Path
    """The project's folder."""
    config: Config
    keys: Keys
    unused: list[str]
    """The keys that would change the wheel, but need the whole project."""


def find_own_table(folder: Path, current: Path) -> OwnTable | None:
    """Return the table that builds a folder: its own, or else the current folder's."""
    for root in dict.fromkeys([folder, current.resolve()]):
        if not folder.is_relative_to(root) or value_at(read_pyproject(root), TABLE) is None:
            continue
        project = load_project(root)
        wheels = project.config.wheels
        names = [name for name in wheels if (root / wheels[name].source).resolve() == folder]
        if not names:
            continue

        name = next((name for name in names if wheels[name].default), names[0])
        written = project.table.get("wheels", {}).get(name, {})
        wheel = {key: value for key, value in written.items() if key in _WHEEL_KEYS}
        top = {"compat": project.config.compat, "torch-index": project.config.torch_index}
        unused = [key for key in ("needs", "image", "builder", "dockerfile") if written.get(key)]
        return OwnTable(name, root, project.config, Keys(_from(root, wheel), top), unused)
    return None


def read_flags(settings: Iterable[str], current: Path) -> Keys:
    """Return the keys that the `--set` options give."""
    keys = Keys({}, {})
    for text in settings:
        wheel = _parse(text)
        top = {key: wheel.pop(key) for key in _TOP_KEYS if key in wheel}
        for key in wheel:
            if key in _FOR_A_PROJECT or key in Config.__struct_encode_fields__:
                raise ConfigError(
                    f"--set: {key} doesn't apply to one wheel for this environment. "
                    "It needs a table, and `nox -s wheels`."
                )
        decode(wheel, Wheel, "--set")
        decode(top, Config, "--set")
        keys = keys.extended(Keys(_from(current, wheel), top))
    return keys


def how_to_set(error: str) -> str:
    """Return a line on how to give the keys that an error advises."""
    flags = []
    for advice in dict.fromkeys(_ADVICE.findall(error)):
        # The error may quote a build's own code.
        with suppress(ConfigError):
            read_flags([advice], Path())
            flags.append(shlex.join(["--set", advice]))
    shown = " or ".join(flags) or "--set 'KEY = VALUE', with the value in TOML"
    return f"To give the wheel a key, run the command again with {shown}"


def _parse(text: str) -> dict[str, Any]:
    try:
        return parse_toml(os.fsencode(text), "this one")
    except ConfigError as error:
        raise ConfigError(
            f"--set takes KEY = VALUE, and {error}. Put text in double quotes, and the whole in "
            """single ones, as in --set 'skip-checks = ["import"]'."""
        ) from None


def _from(root: Path, wheel: dict[str, Any]) -> dict[str, Any]:
    """Return a wheel's keys with the full path of each file that they name from `root`."""
    wheel = dict(wheel)
    if "patches" in wheel:
        wheel["patches"] = [str(root / str(path)) for path in wheel["patches"]]
    if path := wheel.get("build-constraints"):
        wheel["build-constraints"] = str(root / str(path))
    return wheel
