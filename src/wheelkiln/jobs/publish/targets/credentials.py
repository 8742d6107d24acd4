"""Finds the credentials for a package index: in the environment, `.pypirc`, a keyring or CI."""

import base64
import configparser
import os
import time

import requests
from twine import auth, exceptions, utils

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.system import http
from wheelkiln.system.log import hide

_TOKEN_USER = "__token__"
# https://docs.pypi.org/trusted-publishers/
_TOKEN_LIFETIME = 15 * 60
_RENEWAL_AGE = 10 * 60


def can_request_id_tokens() -> bool:
    """Return whether CI gives out id tokens on request, as GitHub does. GitLab gives just one."""
    return bool(os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL"))


class Credentials:
    """What identifies the uploader to an index. Each password and token is hidden from logs."""

    def __init__(self, target: TargetSettings, request_seconds: float) -> None:
        env, url = os.environ, target.table.repository_url
        self._target = target
        self._request_seconds = request_seconds
        self._token = ""
        self._exchanged_at = 0.0

        # twine ignores .pypirc when it is given a URL.
        stored = next((s for s in _pypirc().values() if _is_same(s.get("repository"), url)), {})
        self.certificates = env.get("TWINE_CERT") or stored.get("ca_cert")
        self.client_certificate = stored.get("client_cert")
        username = env.get("TWINE_USERNAME", "") if target.is_main else target.table.username
        self.username = username or stored.get("username") or _TOKEN_USER

        self.is_pypi = self._resolver(_TOKEN_USER).is_pypi()
        """Whether the index is the real PyPI or TestPyPI."""
        has_id_token = bool(env.get("PYPI_ID_TOKEN") or env.get("TESTPYPI_ID_TOKEN"))
        self._can_prove_identity = self.is_pypi and (has_id_token or can_request_id_tokens())

        password = env.get(target.table.password_env, "").strip() or stored.get("password")
        if not password and not self._can_prove_identity:
            password = self._resolver(self.username).get_password_from_keyring()
        self.password = password or ""
        """Empty under trusted publishing."""
        if password:
            _hide_password(self.username, password)

    def check(self) -> None:
        """Raise if the credentials are missing, or of a form that the index refuses."""
        target = self._target
        url, variable = target.table.repository_url, target.table.password_env
        if target.is_main:
            _refuse_other_repository(url)

        if not self.password and not self._can_prove_identity:
            fix = f"Set {variable}"
            if not variable:
                fix = f"Name a variable in {target.where}.password-env"
            fix += ", use ~/.pypirc"
            if self.is_pypi:
                fix += ", or give the job `id-token: write` for trusted publishing"
            raise WheelkilnError(f"there are no credentials for {url}. {fix}.")

        is_token = self.username == _TOKEN_USER and self.password.startswith("pypi-")
        if self.is_pypi and self.password and not is_token:
            raise WheelkilnError(
                f"{url} takes only API tokens, which start with `pypi-`, from the user "
                f"{_TOKEN_USER}."
            )

    def for_twine(self) -> dict[str, str]:
        """Return twine's environment, with these credentials as its only `TWINE_` variables.

        The caller's could send twine to another index, or give it another index's password.
        """
        env = {name: value for name, value in os.environ.items() if not name.startswith("TWINE_")}
        own = {
            "TWINE_USERNAME": self.username if self.password else _TOKEN_USER,
            "TWINE_PASSWORD": self.password or self.upload_token(),
            "TWINE_CERT": self.certificates,
            "TWINE_CLIENT_CERT": self.client_certificate,
        }
        return env | {name: value for name, value in own.items() if value}

    def upload_token(self) -> str:
        """Return the token of trusted publishing. Near its end it is renewed, where CI allows.

        One serves all files of a release, since PyPI accepts each id token only once.
        """
        now = time.monotonic()
        age = now - self._exchanged_at
        if not self._token or (age > _RENEWAL_AGE and can_request_id_tokens()):
            self._token, self._exchanged_at = self._exchange_id_token(), now
            _hide_password(_TOKEN_USER, self._token)
        elif age > _TOKEN_LIFETIME:
            raise WheelkilnError(
                f"PyPI's upload token has expired after {_TOKEN_LIFETIME // 60} minutes, and this "
                "CI gives a job only one id token. Retry the job: it sends the files that are "
                "missing."
            )
        return self._token

    def _exchange_id_token(self) -> str:
        exchange = self._resolver(_TOKEN_USER).make_trusted_publishing_token
        try:
            if token := http.Deadline(self._request_seconds).run(exchange):
                return token
            problem = "CI gave no identity"
        except (requests.RequestException, KeyError, TypeError) as error:
            raise TransientError(
                "trusted publishing failed: the token exchange got no usable answer "
                f"({http.describe_failure(error)})"
            ) from None
        except exceptions.TwineException as error:
            problem = str(error)
        raise WheelkilnError(
            f"trusted publishing failed: {problem}\nAdd this workflow as a publisher of the "
            "project on PyPI; a reusable workflow can't be one."
        )

    def _resolver(self, username: str) -> auth.Resolver:
        """Return the object through which twine finds a password."""
        url = utils.normalize_repository_url(self._target.table.repository_url)
        return auth.Private({"repository": url}, auth.CredentialInput(username))


def _hide_password(username: str, password: str) -> None:
    hide(password, base64.b64encode(f"{username}:{password}".encode()).decode())


def _pypirc() -> dict[str, dict[str, str | None]]:
    try:
        return utils.get_config(utils.DEFAULT_CONFIG_FILE)
    except (configparser.Error, exceptions.TwineException):
        # The parser's message quotes the line, which may be the token.
        raise WheelkilnError("~/.pypirc can't be read. Correct it, or remove it.") from None


def _refuse_other_repository(url: str) -> None:
    """Raise if twine's variables name another index than the table does.

    Whoever sets TWINE_REPOSITORY=testpypi doesn't expect an upload to PyPI.
    """
    named, section = os.environ.get("TWINE_REPOSITORY_URL"), os.environ.get("TWINE_REPOSITORY")
    if section and not named:
        named = _pypirc().get(section, {}).get("repository") or section
    if named and not _is_same(named, url):
        raise WheelkilnError(
            f"TWINE_REPOSITORY or TWINE_REPOSITORY_URL names {named}, and "
            f"{PUBLISH_TABLE}.repository-url is {url}. Only the table counts: correct it, or "
            "unset the variable."
        )


def _is_same(url: str | None, other: str) -> bool:
    return (url or "").rstrip("/") == other.rstrip("/")
