"""Records the settings that a wheel is built under, so that a release can compare them."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from wheelkiln.config.accept import accepted_for_wheels
from wheelkiln.config.patches import Patch, read_patches
from wheelkiln.config.project import Project
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import Folder, Sdist
from wheelkiln.frameworks import install_settings
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.system.hashing import make_key

# These select wheels and cells, shape the merged wheel, or count only through a field of
# `WheelTarget`. Any other key, including one that is added later, counts as it is.
_INDIRECT_KEYS = (
    *("source", "default", "paths", "matrix", "archs", "image", "shards"),
    *("merge", "share_device_code"),
)
_FIELD_OF_THE_RUN = re.compile(r"\{\s*(?:date|branch)\s*\}")


def direct_settings(wheel: Wheel) -> Wheel:
    """Return a wheel's table, with the keys that don't directly affect the build left blank."""
    defaults = {key: getattr(Wheel(), key) for key in _INDIRECT_KEYS}
    return msgspec.structs.replace(wheel, **defaults | {"source": ""})


def settings_record(project: Project, target: WheelTarget) -> dict[str, str]:
    """Return a digest of each setting that differs from its default, by its key.

    It covers the configuration and the command line, and is the same on every machine. The
    manifest has the cell, the architectures and the source's commit in fields of their own.
    """
    table = msgspec.to_builtins(direct_settings(target.wheel))
    values = _without_defaults(table, msgspec.to_builtins(direct_settings(Wheel())))
    values |= _without_defaults(_shared_settings(project.config), _shared_settings(Config()))
    resolved = {
        "source": _source_folder(project, target),
        "image": target.image,
        "builder": target.builder,
        "build-args": _build_args(project.config, target),
        "build-constraints": target.constraints,
        "patches": patch_digests(read_patches(project, target.name, target.wheel)),
    }
    values = {key: value for key, value in values.items() if key not in resolved}
    values |= {key: value for key, value in resolved.items() if value}
    return {key: _digest(value) for key, value in sorted(values.items())}


def merge_settings(wheel: Wheel) -> dict[str, str]:
    """Return the record of the settings that shape a merged wheel, besides those of its cells."""
    return {"share-device-code": _digest(True)} if wheel.share_device_code else {}


def patch_digests(patches: Iterable[Patch]) -> list[str]:
    """Return a digest of each patch's content."""
    return [hashlib.sha256(patch.content).hexdigest() for patch in patches]


def differing_settings(one: Mapping[str, str], other: Mapping[str, str]) -> list[str]:
    """Return the keys on which two records differ."""
    return sorted(key for key in {*one, *other} if one.get(key) != other.get(key))


def _shared_settings(config: Config) -> dict[str, object]:
    return {
        "accept": accepted_for_wheels(config),
        "container-args": config.container_args,
        "cache.fingerprints": config.cache.fingerprints,
        "framework-index": install_settings(config),
    }


def _without_defaults(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Leave the defaults out, so that a record still matches after wheelkiln gains a key."""
    return {key: value for key, value in values.items() if value != defaults[key]}


def _source_folder(project: Project, target: WheelTarget) -> str:
    """Return which folder of the project, or of a download, is built."""
    source = target.source
    if isinstance(source, Folder):
        return os.path.relpath(source.path, project.root.resolve())
    return "" if isinstance(source, Sdist) else source.subdirectory


def _build_args(config: Config, target: WheelTarget) -> dict[str, str]:
    """Return the build arguments. One that may use the date or the branch stays a template."""
    inputs = "".join(config.inputs.values())
    return {
        key: template if _FIELD_OF_THE_RUN.search(template + inputs) else target.build_args[key]
        for key, template in target.wheel.build_args.items()
    }


def _digest(value: object) -> str:
    # The order of a table's keys means nothing.
    return make_key(sorted(value.items()) if isinstance(value, dict) else value)[:16]
