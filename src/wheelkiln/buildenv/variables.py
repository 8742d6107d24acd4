"""The variables that a table gives its command, by `env` and `pass-env`."""

import os
from collections.abc import Mapping

from wheelkiln.config.schema import Ext, Wheel
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.runtime.base import Runtime
from wheelkiln.system.log import is_secret_name


def own_variables(table: Wheel | Ext | ScriptSettings) -> dict[str, str]:
    """Return a table's `env`, and the caller's values for its `pass-env`."""
    passed = {name: os.environ[name] for name in table.pass_env if name in os.environ}
    return {**passed, **table.env}


def deciding_variables(table: Wheel | Ext) -> dict[str, str]:
    """Return the variables that count as inputs of a build.

    Secrets don't: a renewed token changes no binary, and no digest of it should be stored.
    """
    return {name: value for name, value in own_variables(table).items() if not is_secret_name(name)}


def search_path(activated: str, own: Mapping[str, str], runtime: Runtime) -> str:
    """Return PATH. A table's own replaces the runtime's, behind the environment's folders."""
    if "PATH" not in own:
        return activated
    return activated.removesuffix(runtime.env["PATH"]) + own["PATH"]
