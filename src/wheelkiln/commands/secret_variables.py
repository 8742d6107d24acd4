"""Knows which environment variables hold a step's secret, and keeps them from the other steps.

A cell's or an image's environment starts nearly empty. The active environment and Slurm jobs
inherit the caller's variables, so these must be taken out there.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from wheelkiln.config.schema import Config, Ext, Script, Wheel
from wheelkiln.remote_cache import base as remote_cache
from wheelkiln.system.log import hide

# twine's settings, and what proves a CI job's identity to PyPI and Sigstore.
_UPLOAD_VARIABLE = re.compile(
    r"TWINE_\w+|ACTIONS_ID_TOKEN_REQUEST_\w+|(?:PYPI|TESTPYPI|SIGSTORE)_ID_TOKEN"
)
_VERSIONS = re.compile(r"(?:\d{1,2}(?:\.\d{1,2}){1,2}(?:[af]|\+PTX)?(?:[;, ]+|$))+")
_GITHUB_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
# An image may take the index's URL as a secret, and every other install still needs it.
_INSTALLER_PREFIXES = ("PIP_", "UV_")


def hide_configured_secrets(config: Config) -> None:
    """Make logs and reports hide the variables that the configuration names as secrets."""
    names = target_variables(config) | build_variables(config)
    names.update(remote_cache.secret_variables(config.cache.remote))
    hide(*(os.environ.get(name, "") for name in names))
    hide_passed(passed_variables(config))


def hide_passed(names: Iterable[str]) -> None:
    """Hide the values of `pass-env` variables. No name tells a setting from a credential."""
    values = (os.environ.get(name, "") for name in names)
    hide(*filter(_could_be_secret, values))


def _could_be_secret(value: str) -> bool:
    """Return False for versions, and for paths that exist, which messages need to show."""
    folders = [folder for folder in value.split(os.pathsep) if folder]
    are_paths = all(map(os.path.isabs, folders)) and any(map(os.path.exists, folders))
    return not (are_paths or _VERSIONS.fullmatch(value))


def inherited_variables(config: Config) -> dict[str, str]:
    """Return the caller's variables that a user's command may see without `pass-env`."""
    for_builds = {n for n in build_variables(config) if not n.startswith(_INSTALLER_PREFIXES)}
    withheld = {*_upload_variables(config), *for_builds, remote_cache.TOKEN_VARIABLE}
    withheld.update(remote_cache.secret_variables(config.cache.remote))
    return {name: value for name, value in os.environ.items() if name not in withheld}


@contextmanager
def without_upload_variables(config: Config) -> Iterator[None]:
    """Unset the upload's variables during the `with` block, which submits jobs to a cluster.

    A variable stays if a job needs it too, as an image's secret or by `pass-env`.
    """
    names = _upload_variables(config) - build_variables(config) - passed_variables(config)
    removed = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(removed)


def _upload_variables(config: Config) -> set[str]:
    return target_variables(config) | set(filter(_UPLOAD_VARIABLE.fullmatch, os.environ))


def target_variables(config: Config) -> set[str]:
    """Return the variables that the named publish targets read their passwords from."""
    names: set[str] = set()
    for target in config.publish.targets.values() if config.publish else ():
        if target.password_env:
            names.add(target.password_env)
        elif target.github_release:
            names.update(_GITHUB_TOKENS)
    return names


def build_variables(config: Config) -> set[str]:
    """Return the variables that Dockerfiles get as secrets."""
    tables = [table.secrets for table in config.images.values()]
    tables += [table.secrets for table in config.wheels.values()]
    return {name for table in tables for name in table.values() if not name.startswith("file:")}


def passed_variables(config: Config) -> set[str]:
    """Return the variables that any table lists in `pass-env`."""
    tables: list[Wheel | Ext | Script | None] = [config.ext, config.tests, config.examples]
    tables += [*config.wheels.values(), *config.examples.overrides.values()]
    tables += [image.test for image in config.images.values()]
    return {name for table in tables if table for name in table.pass_env}
