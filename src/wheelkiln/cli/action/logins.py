"""Logs a CI job in to container registries, beside the logins that its runner has already."""

import base64
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelkiln.config.schema import Config
from wheelkiln.errors import WheelkilnError
from wheelkiln.repo.ci_event import is_pull_request
from wheelkiln.report.github import annotate_warning
from wheelkiln.runtime.docker_config import config_folder, login_server
from wheelkiln.system.files import read_text
from wheelkiln.system.log import hide

from .secrets import GivenSecrets, registries_of


@contextmanager
def registry_logins(config: Config, secrets: GivenSecrets) -> Iterator[None]:
    """Point Docker at a copy of its settings that has this job's logins too.

    `docker login` would leave them on a self-hosted runner, for a later pull request to use.
    """
    logins = {} if is_pull_request() else _logins(config, secrets)
    if not logins:
        yield
        return
    own = config_folder()
    with tempfile.TemporaryDirectory(dir=os.environ.get("RUNNER_TEMP")) as folder:
        _copy_with_logins(own, Path(folder), logins)
        os.environ["DOCKER_CONFIG"] = folder
        try:
            yield
        finally:
            os.environ["DOCKER_CONFIG"] = str(own)


def _logins(config: Config, secrets: GivenSecrets) -> dict[str, str]:
    """Return `user:password` for each registry that has a password."""
    given, logins = secrets.values, {}
    for host, registry in registries_of(config).items():
        if not registry.password_env:
            logins[host] = f"{os.environ.get('GITHUB_ACTOR') or 'github'}:{secrets.job_token}"
        elif password := given.get(registry.password_env):
            logins[host] = f"{registry.username}:{password.strip()}"
        else:
            annotate_warning(host, f"there is no login, since {registry.password_env} is not set")
    if given.get("REGISTRY") and given.get("REGISTRY_TOKEN"):
        host = given["REGISTRY"].rpartition("://")[2].partition("/")[0]
        logins[host] = f"{given.get('REGISTRY_USER', '')}:{given['REGISTRY_TOKEN'].strip()}"
    return logins


def _copy_with_logins(own: Path, copy: Path, logins: dict[str, str]) -> None:
    """Fill `copy` with links to the runner's contexts, builders and plug-ins, and a config.json."""
    file = own / "config.json"
    for path in own.iterdir() if own.is_dir() else ():
        if path != file:
            (copy / path.name).symlink_to(path.absolute())
    try:
        settings = dict(json.loads(read_text(file).strip() or "{}")) if file.is_file() else {}
    except (ValueError, TypeError):
        raise WheelkilnError(f"{file} is not a JSON object. Correct it, or remove it.") from None
    for host, login in logins.items():
        server, encoded = login_server(host), base64.b64encode(login.encode()).decode()
        hide(encoded)
        settings["auths"] = (settings.get("auths") or {}) | {server: {"auth": encoded}}
        # An empty helper makes Docker read this file for one host, whatever `credsStore` says.
        settings["credHelpers"] = (settings.get("credHelpers") or {}) | {server: ""}
    (copy / file.name).write_text(json.dumps(settings), encoding="utf-8")
