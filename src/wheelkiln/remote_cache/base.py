"""What a server for the shared compile cache must provide."""

from typing import Protocol

TOKEN_VARIABLE = "WHEELKILN_REMOTE_TOKEN"
S3_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

ATTEMPTS = 3
REQUEST_SECONDS = 10
"""A request has this long, and more for each byte that it has moved."""
LONGEST_SECONDS = 300
"""The most that an upload may take."""
LARGEST_ENTRY = 1 << 30


class RemoteFailure(Exception):
    """The server can't be used. The message is safe to show."""


class RemoteStore(Protocol):
    """A server with files below one prefix. Several threads may use it at once."""

    def get(self, path: str) -> bytes | None:
        """Return a file, or None if there is none."""

    def put(self, path: str, content: bytes) -> None:
        """Store a file."""


def secret_variables(url: str) -> tuple[str, ...]:
    """Return the variables that hold the credentials for the remote cache at `url`."""
    return S3_KEY_VARIABLES if url.startswith("s3://") else (TOKEN_VARIABLE,)
