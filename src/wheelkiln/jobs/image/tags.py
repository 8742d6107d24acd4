"""Lists a repository's tags, which neither Docker nor buildx can do."""

import base64
import json
import re
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

import msgspec
import requests

from wheelkiln.runtime.docker_config import DOCKER_HUB_HOSTS, config_folder, login_server
from wheelkiln.runtime.engines import Unavailable
from wheelkiln.system import http, process
from wheelkiln.system.log import hide

from .references import parse_reference

_SECONDS = 30


class _TagPage(msgspec.Struct):
    tags: list[str] | None = None


class _TokenAnswer(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None


def list_tags(repository: str) -> list[str]:
    """Return a repository's tags. Their order differs between registries, and means nothing."""
    reference = parse_reference(repository)
    host = "registry-1.docker.io" if reference.host in DOCKER_HUB_HOSTS else reference.host
    scheme = "http" if re.match(r"(?:localhost|127(?:\.\d+){3})(?::|$)", host) else "https"
    url = f"{scheme}://{host}/v2/{reference.path}/tags/list?n=1000"
    try:
        return _read_pages(url, reference.host)
    except (requests.RequestException, msgspec.MsgspecError, ValueError, KeyError) as error:
        raise Unavailable(
            f"the tags of {repository} can't be listed ({http.describe_failure(error)})"
        ) from None


def _read_pages(url: str, login_host: str) -> list[str]:
    """Return the tags on this page and on those that follow it."""
    client, host = http.HttpClient(_SECONDS), urlsplit(url).netloc
    tags: list[str] = []
    for _ in range(http.MOST_PAGES):
        response = client.request("GET", url)
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            challenge = response.headers.get("WWW-Authenticate", "")
            client.session.headers["Authorization"] = _authorization(challenge, _login(login_host))
            response = client.request("GET", url)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return tags
        response.raise_for_status()
        tags += msgspec.json.decode(response.content, type=_TagPage).tags or []
        # A short page may not be the last one: only a missing link ends the list.
        following = response.links.get("next", {}).get("url")
        url = urljoin(url, following)
        if not following or urlsplit(url).netloc != host:
            return tags
    raise http.LimitExceeded(f"over {http.MOST_PAGES:,} pages")


def _authorization(challenge: str, login: str | None) -> str:
    """Return the Authorization header that answers a registry's challenge."""
    basic = f"Basic {login or ''}"
    if not challenge.lower().startswith("bearer"):
        return basic

    # https://distribution.github.io/distribution/spec/auth/token/
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    realm, headers = fields.pop("realm"), {"Authorization": basic} if login else {}
    response = http.HttpClient(_SECONDS).request("GET", realm, params=fields, headers=headers)
    response.raise_for_status()
    answer = msgspec.json.decode(response.content, type=_TokenAnswer)
    token = answer.token or answer.access_token or ""
    hide(token)
    return f"Bearer {token}"


def _login(host: str) -> str | None:
    """Return what `docker login` stored for a host, as `user:password` in base 64."""
    server = login_server(host)
    with suppress(OSError, ValueError, KeyError):
        config = json.loads((config_folder() / "config.json").read_bytes())
        if helper := config.get("credHelpers", {}).get(server, config.get("credsStore")):
            argv = [f"docker-credential-{helper}", "get"]
            found = json.loads(process.query(argv, text=server, timeout=_SECONDS).output)
            return base64.b64encode(f"{found['Username']}:{found['Secret']}".encode()).decode()
        return str(config["auths"][server]["auth"])
    return None
