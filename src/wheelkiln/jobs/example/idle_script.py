"""Recognises a `test_ci.sh` that runs nothing of its example."""

import re

_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\((?!dirname|pwd|realpath)|`")
_SEPARATOR = re.compile(r"[\n;|]|(?<![<>])&")
_TESTS_NOTHING = re.compile(
    r"(?:\w+=\S*(?: |$))*"
    r"(?:(?:echo|printf|set|export|unset|cd|pwd|sleep|true|:|exit(?: 0)?$"
    r"|(?:uv |python[\d.]* -m )?pip[\d.]*(?: -\S+)* (?:un)?install)(?: .*)?)?"
)


def is_idle(script: str) -> bool:
    """Return whether every command of a shell script only prints, sets something or installs."""
    for command in _SEPARATOR.split(_QUOTED_OR_COMMENT.sub(_blank, script)):
        words = " ".join(command.split())
        if _SUBSTITUTION.search(words) or not _TESTS_NOTHING.fullmatch(words):
            return False
    return True


def _blank(match: re.Match[str]) -> str:
    """Return a placeholder for a comment or a quoted word. A substitution stays visible as "`"."""
    text = match[0]
    if text[0] == "#" or text == "\\\n":
        return " "
    return "`" if text[0] == '"' and _SUBSTITUTION.search(text) else "_"
