"""Exchanges a CI job's id token for a short-lived upload token from PyPI."""

import os
import time

import requests
from twine import exceptions

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.system import http

from .credentials import twine_resolver

_LIFETIME = 15 * 60
_RENEWAL_AGE = 10 * 60


def can_request_id_tokens() -> bool:
    """Return whether CI gives out id tokens on request, as GitHub does. GitLab gives just one."""
    return bool(os.environ.get("ACTIONS_ID_TOKEN_REQUEST_URL"))


class UploadToken:
    """The one token for all files of a release. PyPI accepts each id token only once."""

    def __init__(self, target: TargetSettings, seconds: float) -> None:
        self._target = target
        self._seconds = seconds
        self._token = ""
        self._exchanged_at = 0.0

    def get(self) -> str:
        """Return a valid token. One that is about to expire is renewed, where CI allows it."""
        age = time.monotonic() - self._exchanged_at
        if not self._token or (age > _RENEWAL_AGE and can_request_id_tokens()):
            started = time.monotonic()
            self._token = self._exchange()
            self._exchanged_at = started
        elif age > _LIFETIME:
            raise WheelkilnError(
                f"PyPI's upload token has expired after {_LIFETIME // 60} minutes, and this CI "
                "gives a job only one id token. Retry the job: it sends the files that are missing."
            )
        return self._token

    def _exchange(self) -> str:
        exchange = twine_resolver(self._target).make_trusted_publishing_token
        try:
            token = http.Deadline(self._seconds).run(exchange)
        except (requests.RequestException, KeyError, TypeError) as error:
            raise TransientError(
                "trusted publishing failed: the token exchange got no usable answer "
                f"({http.describe_failure(error)})"
            ) from None
        except exceptions.TwineException as error:
            token, problem = None, str(error)
        else:
            problem = "CI gave no identity"
        if not token:
            raise WheelkilnError(
                f"trusted publishing failed: {problem}\nAdd this workflow as a publisher of the "
                "project on PyPI; a reusable workflow can't be one."
            )
        return token
