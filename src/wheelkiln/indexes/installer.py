"""Runs `uv pip install` with index credentials that the packages which it builds can't see.

uv hands its environment to the backend of each sdist that it builds, so the credentials reach it in
a configuration file on its standard input: https://docs.astral.sh/uv/reference/settings/#index
"""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import tomlkit

from .settings import Indexes, bare_url, without_credentials

_LOCATIONS = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_FIND_LINKS")
_VARIABLE = "WHEELKILN_UV_SETTINGS"
# printf is built into the shell, so the text enters no argument list.
_SCRIPT = f"""
    settings=${_VARIABLE}
    unset {_VARIABLE} UV_NO_CONFIG {" ".join(_LOCATIONS)}
    printf %s "$settings" | "$@"
"""


def install_command(
    uv: str, indexes: Indexes, arguments: Sequence[str], env: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Return the command, and what to add to a runtime's variables. `env` may name an index."""
    full = indexes.env() | dict(env)
    # uv has no other way to learn a proxy's password, or where the .netrc is.
    added = {n: v for n, v in full.items() if n == "NETRC" or n.lower().endswith("_proxy")}
    added |= env
    command = ["pip", "install", *indexes.arguments, *arguments]

    extra = [_index(text, full) for text in full.get("UV_INDEX", "").split()]
    default = [
        _index(text, full) | {"default": True} for text in full.get("UV_DEFAULT_INDEX", "").split()
    ]
    links = [link for link in full.get("UV_FIND_LINKS", "").split(",") if link]
    urls = [*(str(index["url"]) for index in (*extra, *default)), *links]
    if all(without_credentials(url) == url for url in urls):
        return [uv, *command], added

    added[_VARIABLE] = tomlkit.dumps({"find-links": links, "index": [*extra, *default]})
    return ["sh", "-c", _SCRIPT, "sh", uv, "--config-file=/dev/stdin", *command], added


def _index(text: str, env: Mapping[str, str]) -> dict[str, object]:
    """Return the settings for `URL` or `NAME=URL`, with a named index's login in its URL."""
    url = bare_url(text)
    # https://docs.astral.sh/uv/concepts/indexes/#providing-credentials-directly
    name = re.sub(r"\W", "_", text.removesuffix(url).rstrip("=")).upper()
    login = [env.get(f"UV_INDEX_{name}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if any(login):
        user, password = (quote(part, safe="") for part in login)
        url = re.sub(r"://(?:[^/]*@)?", f"://{user}:{password}@", url, count=1)
    return {"url": url}
