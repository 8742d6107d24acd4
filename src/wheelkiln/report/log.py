"""A job's log, with secrets kept out of it."""

import os
import re
from contextlib import suppress
from pathlib import Path

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(?:^|_)(?:API_?)?KEY(?:$|_)", re.I)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
_SHORTEST_SECRET = 6


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if is_secret_name(name):
            # A key that spans lines may be printed a line at a time.
            for line in value.splitlines():
                if len(line) >= _SHORTEST_SECRET:
                    text = text.replace(line, "***")
    return _URL_CREDENTIALS.sub("***", text)


class Log:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path

    def write(self, text: str) -> None:
        text = redact(text if text.endswith("\n") else text + "\n")
        if self.path:
            # On a full disk the command's own failure is the one to report.
            with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(text)
