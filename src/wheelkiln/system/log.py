"""Writes a job's log, with secrets hidden."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from .units import size

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(?:^|_)(?:API_?)?KEY(?:$|_)", re.I)
# The second form is a password with an unescaped slash. `host:8080/path@ref` is none.
_URL_CREDENTIALS = re.compile(r"""(?<=://)(?:[^/\s]+|[^/\s:@\[]+:(?!\d+/)[^\s"']{1,512})(?=@)""")
_QUERY_SECRET = re.compile(
    r"([?&](?:amp;)?[\w.-]{0,40}"
    r"(?:token|secret|passw(?:or)?d|pwd|credentials?|key|sig|signature|auth|jwt)=)"
    r"""[^&\s"'`<>)]+""",
    re.I,
)
_QUERY_VALUE = re.compile(r"[?&](?:[^&=\s]*=)?([^&#\s]+)")
# Hiding a shorter value would garble ordinary words and numbers.
_SHORTEST_SECRET = 6
# A user name this long is taken for a token.
_SHORTEST_TOKEN = 16
_LOGGED_BYTES = 16 << 20
_END_BYTES = 1 << 17

_hidden: set[str] = set()


def is_secret_name(name: str) -> bool:
    """Return whether a variable's name suggests that its value is a secret."""
    return bool(_SECRET_NAME.search(name))


def hide(*secrets: str) -> None:
    """Register secrets for `redact`: those from a file, or from a variable with a plain name."""
    _hidden.update(secrets)


def hide_url_secrets(url: str) -> None:
    """Register the password and the query's values of a package server's URL.

    Tools print these in other forms than the URL had: alone, decoded, or encoded again.
    """
    secrets = _QUERY_VALUE.findall(url)
    for credentials in _URL_CREDENTIALS.findall(url):
        user, _, password = credentials.partition(":")
        secrets.append(password)
        if len(user) >= _SHORTEST_TOKEN:
            secrets.append(user)
    hide(*secrets, *map(unquote, secrets))


def redact(text: str) -> str:
    """Return the text with `***` in place of every known secret and of credentials in URLs."""
    values = _hidden | {value for name, value in os.environ.items() if is_secret_name(name)}
    for secret in _spellings(frozenset(values)):
        text = text.replace(secret, "***")
    return _QUERY_SECRET.sub(r"\1***", _URL_CREDENTIALS.sub("***", text))


@lru_cache(maxsize=1)
def _spellings(secrets: frozenset[str]) -> list[str]:
    """Return each secret, plain and percent-encoded, longest first: one may hold another."""
    # A key that spans lines may be printed a line at a time.
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    plain = {line for line in lines if len(line) >= _SHORTEST_SECRET}
    encoded = {quote(line, safe="", errors="replace") for line in plain}
    return sorted(plain | encoded, key=len, reverse=True)


class Log:
    """A job's log file. With no path, what is written is discarded."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path

    def write(self, text: str) -> None:
        """Append the text as whole lines, with secrets hidden."""
        text = redact(text if text.endswith("\n") else text + "\n")
        if self.path:
            # On a full disk the command's own failure is the one to report.
            with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)

    def size(self) -> int:
        """Return how many bytes have been written."""
        return self.path.stat().st_size if self.path and self.path.exists() else 0

    def read_from(self, offset: int) -> str:
        """Return what was written after the log had this size."""
        if not self.size():
            return ""
        assert self.path
        return self.path.read_bytes()[offset:].decode(errors="replace")


class LoggedOutput:
    """Copies one command's output to a log. Of very long output it keeps the start and the end."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._room = _LOGGED_BYTES
        self._unlogged = self._end = b""
        self._left_out = 0

    @property
    def end(self) -> str:
        """The last lines of the output, with secrets not yet hidden."""
        return os.fsdecode(_whole_lines(self._end, _END_BYTES))

    def add(self, block: bytes) -> None:
        """Take the next block of output."""
        self._end = self._end[-_END_BYTES - 1 :] + block
        self._unlogged += block
        if self._room <= 0:
            self._left_out += max(0, len(self._unlogged) - _END_BYTES - 1)
            self._unlogged = self._unlogged[-_END_BYTES - 1 :]
            return
        # Whole lines, so that no secret is cut in two.
        is_endless_line = len(self._unlogged) > _LOGGED_BYTES // 16
        if cut := len(self._unlogged) if is_endless_line else self._unlogged.rfind(b"\n") + 1:
            self._log.write(self._unlogged[:cut].decode(errors="replace"))
            self._room -= cut
            self._unlogged = self._unlogged[cut:]

    def close(self) -> None:
        """Log the rest of the output, and say how much was left out."""
        if self._left_out:
            self._log.write(f"[{size(self._left_out)} of output left out]")
            self._unlogged = _whole_lines(self._unlogged, _END_BYTES)
        if self._unlogged:
            self._log.write(self._unlogged.decode(errors="replace"))


def _whole_lines(data: bytes, limit: int) -> bytes:
    """Return `data`, without its first line if it is over `limit`: that line lacks its start."""
    return data if len(data) <= limit else data.partition(b"\n")[2] or data


def is_debugging() -> bool:
    """Return whether tracebacks are to be shown on the terminal too."""
    return os.environ.get("WHEELKILN_DEBUG", "").lower() not in ("", "0", "false", "no")
