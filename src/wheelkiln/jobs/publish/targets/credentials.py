"""Finds the credentials for a package index: in the environment, `.pypirc`, a keyring or CI."""

import base64
import configparser
import os
from typing import NamedTuple

from twine import auth, exceptions, utils

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.system.log import hide

_TOKEN_USER = "__token__"


class Credentials(NamedTuple):
    """What a package index is given to identify the uploader."""

    username: str
    password: str
    """Empty under trusted publishing."""
    certificates: str | None
    client_certificate: str | None

    def with_token(self, token: str) -> "Credentials":
        """Return these credentials with an upload token, and hide the token from logs."""
        _hide_password(_TOKEN_USER, token)
        return self._replace(username=_TOKEN_USER, password=token)

    def for_twine(self) -> dict[str, str]:
        """Return twine's environment, with these credentials as its only `TWINE_` variables.

        The caller's could send twine to another index, or give it another index's password.
        """
        env = {name: value for name, value in os.environ.items() if not name.startswith("TWINE_")}
        own = {"TWINE_USERNAME": self.username, "TWINE_PASSWORD": self.password}
        own["TWINE_CERT"] = self.certificates or ""
        own["TWINE_CLIENT_CERT"] = self.client_certificate or ""
        return env | {name: value for name, value in own.items() if value}


def find_credentials(target: TargetSettings) -> Credentials:
    """Return a target's credentials, and hide the password from logs."""
    table, env = target.table, os.environ
    stored = _from_pypirc(table.repository_url)
    username = env.get("TWINE_USERNAME", "") if target.is_main else table.username
    password = env.get(table.password_env, "").strip()
    username = username or stored.get("username") or _TOKEN_USER
    password = password or stored.get("password") or ""
    if not password and not can_prove_identity(target):
        password = twine_resolver(target, username).get_password_from_keyring() or ""
    if password:
        _hide_password(username, password)
    certificates = env.get("TWINE_CERT") or stored.get("ca_cert")
    return Credentials(username, password, certificates, stored.get("client_cert"))


def check_credentials(target: TargetSettings, credentials: Credentials) -> None:
    """Raise if the credentials are missing, or of a form that the index refuses."""
    url, variable = target.table.repository_url, target.table.password_env
    if target.is_main:
        _refuse_other_repository(url)
    if not credentials.password and not can_prove_identity(target):
        fix = f"Set {variable}" if variable else f"Name a variable in {target.where}.password-env"
        fix += ", use ~/.pypirc"
        if is_pypi(target):
            fix += ", or give the job `id-token: write` for trusted publishing"
        raise WheelkilnError(f"there are no credentials for {url}. {fix}.")
    is_token = credentials.username == _TOKEN_USER and credentials.password.startswith("pypi-")
    if is_pypi(target) and credentials.password and not is_token:
        raise WheelkilnError(
            f"{url} takes only API tokens, which start with `pypi-`, from the user {_TOKEN_USER}."
        )


def is_pypi(target: TargetSettings) -> bool:
    """Return whether the target is the real PyPI or TestPyPI."""
    return twine_resolver(target).is_pypi()


def can_prove_identity(target: TargetSettings) -> bool:
    """Return whether this CI job can use trusted publishing for the target.

    GitHub gives a job a URL to ask for id tokens, and GitLab gives it one token.
    """
    names = ("ACTIONS_ID_TOKEN_REQUEST_URL", "PYPI_ID_TOKEN", "TESTPYPI_ID_TOKEN")
    return any(map(os.environ.get, names)) and is_pypi(target)


def twine_resolver(target: TargetSettings, username: str = _TOKEN_USER) -> auth.Resolver:
    """Return the object through which twine finds a target's password."""
    url = utils.normalize_repository_url(target.table.repository_url)
    return auth.Private({"repository": url}, auth.CredentialInput(username))


def _hide_password(username: str, password: str) -> None:
    hide(password, base64.b64encode(f"{username}:{password}".encode()).decode())


def _sections() -> dict[str, dict[str, str | None]]:
    try:
        return utils.get_config(utils.DEFAULT_CONFIG_FILE)
    except (configparser.Error, exceptions.TwineException):
        # The parser's message quotes the line, which may be the token.
        raise WheelkilnError("~/.pypirc can't be read. Correct it, or remove it.") from None


def _from_pypirc(url: str) -> dict[str, str | None]:
    """Return the `.pypirc` section for a URL. twine ignores that file when given a URL."""
    return next((s for s in _sections().values() if _is_same(s.get("repository"), url)), {})


def _refuse_other_repository(url: str) -> None:
    """Raise if twine's variables name another index than the table does.

    Whoever sets TWINE_REPOSITORY=testpypi doesn't expect an upload to PyPI.
    """
    named, section = os.environ.get("TWINE_REPOSITORY_URL"), os.environ.get("TWINE_REPOSITORY")
    if section and not named:
        named = _sections().get(section, {}).get("repository") or section
    if named and not _is_same(named, url):
        raise WheelkilnError(
            f"TWINE_REPOSITORY or TWINE_REPOSITORY_URL names {named}, and "
            f"{PUBLISH_TABLE}.repository-url "
            f"is {url}. Only the table counts: correct it, or unset the variable."
        )


def _is_same(url: str | None, other: str) -> bool:
    return (url or "").rstrip("/") == other.rstrip("/")
