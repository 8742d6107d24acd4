"""Lists a repository's tags, which neither Docker nor buildx can do."""

import base64
import json
import os
import re
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import requests

from wheelkiln.runtime.engines import Unavailable
from wheelkiln.system import process
from wheelkiln.system.log import hide

from .references import parse_reference

_HUB = ("", "docker.io", "index.docker.io")
_SECONDS = 30


def list_tags(repository: str) -> list[str]:
    """Return a repository's tags. Their order differs between registries, and means nothing."""
    reference = parse_reference(repository)
    host = "registry-1.docker.io" if reference.host in _HUB else reference.host
    scheme = "http" if re.match(r"(?:localhost|127(?:\.\d+){3})(?::|$)", host) else "https"
    url: str | None = f"{scheme}://{host}/v2/{reference.path}/tags/list?n=1000"
    tags: list[str] = []
    try:
        with requests.Session() as session:
            # A short page may not be the last one: only a missing link ends the list.
            while url and urlsplit(url).netloc == host:
                process.check_cancelled()
                response = session.get(url, timeout=_SECONDS)
                if response.status_code == HTTPStatus.UNAUTHORIZED:
                    challenge = response.headers.get("WWW-Authenticate", "")
                    session.headers["Authorization"] = _authorization(
                        challenge, _login(reference.host)
                    )
                    response = session.get(url, timeout=_SECONDS)
                if response.status_code == HTTPStatus.NOT_FOUND:
                    break
                response.raise_for_status()
                tags += response.json().get("tags") or []
                following = response.links.get("next", {}).get("url")
                url = urljoin(url, following) if following else None
    except (requests.RequestException, ValueError, KeyError) as error:
        raise Unavailable(
            f"the tags of {repository} can't be listed ({type(error).__name__})"
        ) from None
    return tags


def _authorization(challenge: str, login: str | None) -> str:
    """Return the Authorization header that answers a registry's challenge."""
    basic = f"Basic {login or ''}"
    if not challenge.lower().startswith("bearer"):
        return basic
    fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
    headers = {"Authorization": basic} if login else {}
    response = requests.get(fields.pop("realm"), fields, headers=headers, timeout=_SECONDS)
    response.raise_for_status()
    token = response.json().get("token") or response.json()["access_token"]
    hide(token)
    return f"Bearer {token}"


def _login(host: str) -> str | None:
    """Return what `docker login` stored for a host, as `user:password` in base 64."""
    server = "https://index.docker.io/v1/" if host in _HUB else host
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    with suppress(OSError, ValueError, KeyError):
        config = json.loads((folder / "config.json").read_bytes())
        if helper := config.get("credHelpers", {}).get(server) or config.get("credsStore"):
            found = json.loads(
                process.query([f"docker-credential-{helper}", "get"], text=server).output
            )
            return base64.b64encode(f"{found['Username']}:{found['Secret']}".encode()).decode()
        return str(config["auths"][server]["auth"])
    return None
