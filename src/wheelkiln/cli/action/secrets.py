"""Says which secrets a workflow must pass on, and turns those that it passed into variables."""

import json
import os
from typing import NamedTuple

from wheelkiln.commands.secret_variables import build_variables, passed_variables
from wheelkiln.config.accept import if_accepted
from wheelkiln.config.project import TABLE, check_variables
from wheelkiln.config.schema import Config, Registry
from wheelkiln.errors import ConfigError
from wheelkiln.remote_cache import base as remote_cache
from wheelkiln.report.github import annotate_warning
from wheelkiln.system.log import hide

GITHUB_REGISTRY = "ghcr.io"
_SET_BY_THE_RUNNER = ("GITHUB_", "RUNNER_", "ACTIONS_")


def registries_of(config: Config) -> dict[str, Registry]:
    """Return the registries to log in to. GitHub's own needs no entry if an image is in it."""
    repositories = (image.repository for image in config.images.values())
    uses_github = any(name.startswith(f"{GITHUB_REGISTRY}/") for name in repositories)
    for host, registry in config.ci.registries.items():
        where = f'{TABLE}.ci.registries."{host}"'
        if "/" in host:
            raise ConfigError(f"{where}: name a registry by its host alone, such as 'quay.io'.")
        if bool(registry.username) != bool(registry.password_env):
            raise ConfigError(f"{where} needs both a username and a password-env.")
        if not (registry.username or host == GITHUB_REGISTRY or host.endswith(".ghe.com")):
            raise ConfigError(
                f"{where} needs a username and a password-env: the job's own token is for GitHub."
            )
        check_variables([registry.password_env or "none"], f"{where}.password-env")
    return ({GITHUB_REGISTRY: Registry()} if uses_github else {}) | config.ci.registries


def secret_names(config: Config) -> list[str]:
    """Return the secrets that builds, scripts, the shared cache and the registries use."""
    passwords = {registry.password_env for registry in registries_of(config).values()}
    return sorted(filter(None, {*_names_for_builds(config), *passwords}))


def _names_for_builds(config: Config) -> set[str]:
    names = passed_variables(config) | build_variables(config)
    if config.cache.remote:
        # A session token expires, so nobody stores one.
        names |= set(remote_cache.secret_variables(config.cache.remote)) - {"AWS_SESSION_TOKEN"}
    return {n for n in names if n == "GITHUB_TOKEN" or not n.startswith(_SET_BY_THE_RUNNER)}


class GivenSecrets(NamedTuple):
    """What the workflow gave this step."""

    values: dict[str, str]
    """By name. A secret that is not set, as in a pull request from a fork, is empty."""
    job_token: str
    """The job's `GITHUB_TOKEN`. A pull request's is withheld."""

    def export_for_builds(self, config: Config) -> None:
        """Set the variables that the table names. An empty secret leaves the runner's own value."""
        for name in _names_for_builds(config):
            if value := self.values.get(name):
                os.environ[name] = value

    def export_job_token(self, config: Config) -> None:
        """Give the job's token to the publish targets that are GitHub Releases."""
        targets = config.publish.targets.values() if config.publish else ()
        if self.job_token and any(t.github_release and not t.password_env for t in targets):
            os.environ.setdefault("GH_TOKEN", self.job_token)

    def check_none_is_missing(self, config: Config) -> None:
        """Refuse names that joined the table after the workflow was written."""
        known = self.values.keys() | os.environ.keys()
        if missing := [name for name in secret_names(config) if name not in known]:
            problem = f"the workflow passes no {', '.join(missing)}. Run `wheelkiln init --update`."
            annotate_warning("secrets", if_accepted(config, "missing-secret", problem))


def take_secrets() -> GivenSecrets:
    """Remove the secrets from the environment, so that no script inherits them, and return them."""
    values = {}
    for line in filter(str.strip, os.environ.pop("WHEELKILN_SECRETS", "").split("\n")):
        name, _, text = line.strip().partition("=")
        try:
            values[name] = str(json.loads(text) or "")
        except ValueError:
            # The line may be part of a secret, so the message leaves it out.
            raise ConfigError(
                "each line of the workflow's secrets must be NAME=${{ toJSON(secrets.NAME) }}."
            ) from None
    token = os.environ.pop("WHEELKILN_JOB_TOKEN", "")
    # These two are variables of the repository, and are part of images' names.
    hide(token, *(v for name, v in values.items() if name not in ("REGISTRY", "REGISTRY_USER")))
    return GivenSecrets(values, token)
