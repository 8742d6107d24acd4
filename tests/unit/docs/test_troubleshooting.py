"""The troubleshooting page quotes messages that wheelkiln really prints."""

import ast
import re

from support import REPOSITORY


def test_every_quoted_message_is_in_the_source():
    strings = [
        node.value
        for path in (REPOSITORY / "src").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    quoted = re.findall(r"^\| `([^`]+)` \|", page, re.M)
    assert quoted
    assert [message for message in quoted if not any(message in text for text in strings)] == []
