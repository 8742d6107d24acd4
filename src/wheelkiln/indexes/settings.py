"""The machine's index, proxy and certificate settings, in the form that uv reads.

They may hold credentials, so they travel in the environment and never in arguments.
"""

import configparser
import os
import re
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from wheelkiln.system.files import read_text
from wheelkiln.system.log import hide_url_secrets

PYPI = "https://pypi.org/simple"
_PASSED_ON = re.compile(
    r"(?i:(?:https?|all|no)_proxy)|UV_INDEX_\w+_(?:USERNAME|PASSWORD)"
    r"|UV_(?:HTTP_TIMEOUT|OFFLINE|EXCLUDE_NEWER|NATIVE_TLS|SYSTEM_CERTS)"
)
_LOGIN_VARIABLE = re.compile(r"UV_INDEX_\w+_(?:USERNAME|PASSWORD)")
_URL_VARIABLE = re.compile(r"(?i:\w+_proxy)|(?:PIP|UV|WHEELKILN)_\w*(?:INDEX|CHANNEL)\w*")


@dataclass(frozen=True)
class Indexes:
    """Where packages are installed from, and how those servers are reached."""

    default: str | None
    extra: tuple[str, ...]
    find_links: tuple[str, ...]
    certificates: str | None
    insecure_hosts: tuple[str, ...]
    strategy: str
    netrc: str | None

    @property
    def arguments(self) -> list[str]:
        """The arguments of `uv pip install` that no variable can replace."""
        return [] if self.default else ["--no-index"]

    @property
    def local_paths(self) -> list[str]:
        """The local files and folders that these settings name, which a container must mount."""
        locations = [self.default, *self.extra, *self.find_links, self.certificates, self.netrc]
        paths = [place.removeprefix("file://") for place in locations if place]
        return [path for path in paths if path.startswith("/") and os.path.exists(path)]

    def public_env(self) -> dict[str, str]:
        """Return `env` without any credentials, for other people's code."""
        return {
            name: without_credentials(value)
            for name, value in self.env().items()
            if name != "NETRC" and not _LOGIN_VARIABLE.fullmatch(name)
        }

    def env(self) -> dict[str, str]:
        """Return the variables that give these settings to uv, pip, curl and git."""
        env = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
        settings = {
            "UV_DEFAULT_INDEX": self.default,
            "UV_INDEX": " ".join(self.extra),
            "UV_INDEX_STRATEGY": self.strategy,
            "UV_FIND_LINKS": ",".join(self.find_links),
            "UV_INSECURE_HOST": " ".join(self.insecure_hosts),
            "NETRC": self.netrc,
            # For builds that run pip, curl or git themselves.
            "PIP_INDEX_URL": self.default and bare_url(self.default),
            "PIP_EXTRA_INDEX_URL": " ".join(map(bare_url, self.extra)),
            "PIP_NO_INDEX": None if self.default else "1",
            "PIP_FIND_LINKS": " ".join(
                link if "://" in link else Path(link).as_uri() for link in self.find_links
            ),
            "PIP_TRUSTED_HOST": " ".join(self.insecure_hosts),
        }
        bundles = (
            "SSL_CERT_FILE",
            "PIP_CERT",
            "REQUESTS_CA_BUNDLE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
        )
        settings |= dict.fromkeys(bundles, self.certificates)
        return env | {name: value for name, value in settings.items() if value}


def without_credentials(urls: str) -> str:
    """Return a list of URLs without their user names, passwords and queries."""
    return re.sub(r"(?<=://)(?:(?!://)\S)*@|\?[^\s,]*", "", urls) if "://" in urls else urls


def bare_url(index: str) -> str:
    """Return an index's URL without the `name=` prefix that uv allows."""
    name, _, url = index.partition("=")
    return url if url and "/" not in name else index


def read_indexes() -> Indexes:
    """Read the settings. uv's variables win over pip's, and those over uv.toml and pip.conf.

    From then on, logs hide the credentials in these URLs and in those of mirrors and proxies.
    """
    indexes = _read_settings()
    others = [value for name, value in os.environ.items() if _URL_VARIABLE.fullmatch(name)]
    for urls in (indexes.default or "", *indexes.extra, *indexes.find_links, *others):
        for url in urls.split():
            hide_url_secrets(url)
    return indexes


def _read_settings() -> Indexes:
    env = os.environ
    pip, uv = _pip_files(), _uv_file()

    def setting(key: str, *variables: str) -> str:
        names = (*variables, "PIP_" + key.upper().replace("-", "_"))
        return next((env[name] for name in names if env.get(name)), uv.get(key) or pip.get(key, ""))

    no_index = setting("no-index").lower() in ("1", "true", "yes", "on")
    uv_extra = env.get("UV_INDEX") or env.get("UV_EXTRA_INDEX_URL") or uv.get("extra-index-url")
    links = env.get("UV_FIND_LINKS", "").split(",") + setting("find-links").split()
    netrc = os.path.expanduser(env.get("NETRC", "~/.netrc"))
    certificates = setting("cert", "SSL_CERT_FILE") or env.get("REQUESTS_CA_BUNDLE")
    return Indexes(
        default=None
        if no_index
        else setting("index-url", "UV_DEFAULT_INDEX", "UV_INDEX_URL") or PYPI,
        extra=()
        if no_index
        else tuple(setting("extra-index-url", "UV_INDEX", "UV_EXTRA_INDEX_URL").split()),
        find_links=tuple(
            link if "://" in link else os.path.abspath(link)
            for link in links
            if "://" in link or os.path.exists(link)
        ),
        certificates=os.path.abspath(certificates) if certificates else None,
        insecure_hosts=tuple(setting("trusted-host", "UV_INSECURE_HOST").split()),
        # pip takes the best version on any index; uv takes the first index that has the name.
        strategy=env.get("UV_INDEX_STRATEGY")
        or ("unsafe-best-match" if setting("extra-index-url") and not uv_extra else "first-index"),
        netrc=netrc if os.path.isfile(netrc) else None,
    )


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()


def _pip_files() -> dict[str, str]:
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return {}
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", os.path.expanduser("~/.pip/pip.conf")]
    files += [str(_config_home() / "pip/pip.conf"), os.path.join(sys.prefix, "pip.conf"), named]
    parser = configparser.RawConfigParser(strict=False)
    for file in files:
        with suppress(configparser.Error, OSError):
            parser.read_string(read_text(Path(file)))
    sections = [parser[name] for name in ("global", "install") if name in parser]
    return {key.replace("_", "-"): value for section in sections for key, value in section.items()}


def _uv_file() -> dict[str, str]:
    for file in (_config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")):
        with suppress(OSError, ValueError, KeyError):
            table = tomllib.loads(read_text(file))
            table |= table.get("pip", {})
            listed = [index for index in table.get("index", []) if not index.get("explicit")]
            defaults = [index["url"] for index in listed if index.get("default")]
            extra = [index["url"] for index in listed if not index.get("default")]
            return {
                "index-url": next(iter(defaults), table.get("index-url", "")),
                "extra-index-url": " ".join(extra + table.get("extra-index-url", [])),
            }
    return {}
