"""Parses and checks image names: `registry/repository:tag@digest`."""

import re
from typing import NamedTuple

from wheelkiln.errors import ConfigError
from wheelkiln.system.hashing import make_key

_LONGEST_TAG = 128
_TAG = rf"\w[\w.-]{{0,{_LONGEST_TAG - 1}}}"
_HOST = r"(?:[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+|localhost)"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = rf"(?:(?P<host>{_HOST})/)?(?P<path>{_PART}(?:/{_PART})*)"
_REFERENCE = rf"(?P<name>{_REPOSITORY})(?::(?P<tag>{_TAG}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?"


class Reference(NamedTuple):
    repository: str
    host: str
    """Empty for Docker Hub."""
    path: str
    tag: str
    digest: str


def parse_reference(text: str, where: str = "an image") -> Reference:
    """Split an image's name into its parts, or raise."""
    match = re.fullmatch(_REFERENCE, text, re.ASCII)
    if not match:
        raise ConfigError(
            f"{where}: {text!r} is not the name of an image. Write it like "
            "'registry.example.com/team/name:tag', with the repository in lower case."
        )
    return Reference(*(match[part] or "" for part in ("name", "host", "path", "tag", "digest")))


def check_repository(text: str, where: str) -> str:
    """Return a repository's name, or raise if it is malformed or holds a tag or a digest."""
    if parse_reference(text, where).repository != text:
        raise ConfigError(f"{where}: {text!r} holds a tag or a digest. A tag has its own key.")
    return text


def check_tag(text: str, where: str) -> str:
    """Return a tag, or raise if registries would refuse it."""
    if not re.fullmatch(_TAG, text, re.ASCII):
        raise ConfigError(
            f"{where}: {text!r} is not a legal tag. It takes up to 128 letters, digits, '_', '.' "
            "and '-', and can't start with the last two."
        )
    return text


def fit_tag(text: str, branch: str) -> str:
    """Mend a tag that a branch's name has made too long, or has given a bad first character.

    A hash is added, so that two branches or cells never come to share the mended tag.
    """
    if len(text) <= _LONGEST_TAG and not text.startswith(("-", ".")):
        return text
    suffix = make_key(branch, text)[:8]
    stem = text.lstrip("-.")[: _LONGEST_TAG - len(suffix) - 1]
    return f"{stem}-{suffix}" if stem else suffix
