"""Remote stores for the compile cache, chosen by the scheme of the cache's URL.

To add one, write a module with a `Backend` and list it in `BACKENDS`. The launcher starts once for
every compiler command, so import slow libraries inside the methods that use them.
"""

from __future__ import annotations

from typing import Callable

from ..settings import Settings
from .base import Backend
from .http import HttpBackend
from .s3 import S3Backend

# Maps a URL scheme to a constructor, which takes the settings and a function that shows a warning.
BACKENDS: dict[str, Callable[[Settings, Callable[[str], None]], Backend]] = {
    "http": HttpBackend,
    "https": HttpBackend,
    "s3": S3Backend,
}


def open_backend(settings: Settings, warn: Callable[[str], None]) -> Backend | None:
    """Return the backend for the URL `settings.remote`, or None if no remote cache is set.

    An unknown scheme gives a warning and None, so that the build goes on with the local cache.
    """
    if not settings.remote:
        return None
    scheme = settings.remote.partition("://")[0]
    if scheme not in BACKENDS:
        known = " or ".join(f"{name}://" for name in BACKENDS)
        warn(f"the remote cache is not used: its URL must start with {known}")
        return None
    return BACKENDS[scheme](settings, warn)
