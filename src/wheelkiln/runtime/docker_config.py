"""Where Docker's client keeps its settings and its logins."""

import os
from pathlib import Path

DOCKER_HUB_HOSTS = ("", "docker.io", "index.docker.io")


def config_folder() -> Path:
    """Return the folder that holds `config.json`."""
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def login_server(host: str) -> str:
    """Return the name under which a registry's login is stored."""
    return "https://index.docker.io/v1/" if host in DOCKER_HUB_HOSTS else host
