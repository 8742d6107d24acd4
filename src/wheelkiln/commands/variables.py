"""The variables that a table gives its command, by `env` and `pass-env`."""

import hmac
import os
from collections.abc import Mapping
from pathlib import Path

from wheelkiln.config.schema import Ext, Wheel
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.runtime.base import Runtime
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.hashing import make_key
from wheelkiln.system.log import is_secret_name, redact

from .secret_variables import hide_passed


def own_variables(table: Wheel | Ext | ScriptSettings) -> dict[str, str]:
    """Return a table's `env`, and the caller's values for its `pass-env`."""
    # A recipe's table is not among those whose secrets are hidden from the start.
    hide_passed(table.pass_env)
    passed = {name: os.environ[name] for name in table.pass_env if name in os.environ}
    return {**passed, **table.env}


def input_variables(table: Wheel | Ext, cache: Cache) -> dict[str, str]:
    """Return the table's variables, in a form whose digest may be stored.

    Every variable is an input of the build, since no name tells a setting from a credential. So
    that a stored digest can't be used to guess a secret, a passed value that may be one is
    replaced by its HMAC under a key that stays in the cache.
    """
    variables = own_variables(table)
    for name, value in variables.items():
        if name not in table.env and (is_secret_name(name) or redact(value) != value):
            variables[name] = hmac.digest(_private_key(cache), os.fsencode(value), "sha256").hex()
    return variables


def callers_digest(variables: Mapping[str, str], cache: Cache) -> str:
    """Return a digest of the caller's variables, from which no value can be guessed.

    A file that one of them names counts by its size and time: it may be huge, or unreadable.
    """
    stamps = []
    for path in filter(os.path.isfile, filter(os.path.isabs, variables.values())):
        status = os.stat(path)
        stamps.append((status.st_size, status.st_mtime_ns))
    described = make_key(sorted(variables.items()), stamps)
    return hmac.digest(_private_key(cache), described.encode(), "sha256").hex()


def _private_key(cache: Cache) -> bytes:
    """Return the cache's random key, which is made on first use."""

    def make(folder: Path) -> None:
        (folder / "key").touch(mode=0o600)
        (folder / "key").write_bytes(os.urandom(32))

    return (cache.made_once(cache.root / f"private-{os.getuid()}", make) / "key").read_bytes()


def search_path(activated: str, own: Mapping[str, str], runtime: Runtime) -> str:
    """Return PATH. A table's own replaces the runtime's, behind the environment's folders."""
    if "PATH" not in own:
        return activated
    return activated.removesuffix(runtime.env["PATH"]) + own["PATH"]
