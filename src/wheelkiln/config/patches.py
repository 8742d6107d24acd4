"""Reads the files that a wheel's `patches` names."""

import codecs
import re
from typing import NamedTuple

from wheelkiln.errors import ConfigError

from .project import Project
from .schema import Wheel
from .wheels import wheel_key


class Patch(NamedTuple):
    """A patch, with the same content however an editor or a checkout has saved it."""

    name: str
    content: bytes


def read_patches(project: Project, name: str, wheel: Wheel) -> list[Patch]:
    """Return a wheel's patches, in order."""
    patches = []
    for path in wheel.patches:
        try:
            patches.append(Patch(path, as_git_wrote_it((project.root / path).read_bytes())))
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise ConfigError(
                f"{wheel_key(name)}.patches: {path!r} can't be read: {reason}. "
                f"Name each patch file by its path from {project.root}."
            ) from None
    return patches


def as_git_wrote_it(content: bytes) -> bytes:
    """Undo a byte order mark, UTF-16, converted line endings, and a lost final newline."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    # A patch for a file with CRLF has it too, but never in its headers.
    if re.search(rb"^(?:diff --git|\+\+\+) .*\r$", content, re.MULTILINE):
        content = content.replace(b"\r\n", b"\n")
    return content if content.endswith(b"\n") else content + b"\n"
