"""Marks the files that `init` writes whole, so that `--update` can tell whether one was edited."""

import hashlib
import re

from wheelkiln.system.files import decode_text

_HEADER = "# From `wheelkiln init`. `wheelkiln init --update` renews it, unless it was edited ({})."


def stamped(text: str) -> str:
    """Return the text below a comment that holds its checksum."""
    return _HEADER.format(hashlib.sha256(text.encode()).hexdigest()[:8]) + "\n" + text


def plain_text(content: bytes) -> str:
    """Return a file's text without what an editor or git may have added: a BOM, and CRLF."""
    return decode_text(content).replace("\r\n", "\n")


def is_unedited(content: bytes) -> bool:
    """Return whether a file is as some version of `init` wrote it."""
    header, _, text = plain_text(content).partition("\n")
    checksum = re.search(r"\((\w{8})\)\.$", header)
    return checksum is not None and checksum[0] in stamped(text).partition("\n")[0]
