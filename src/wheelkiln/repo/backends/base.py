"""What the readers of all build backends share."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelkiln.config.decode import parse_toml, value_at
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import ConfigError
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.repo.static_eval.interpreter import Interpreter
from wheelkiln.repo.static_eval.syntax import parse_python
from wheelkiln.repo.static_eval.values import UNKNOWN, Scope
from wheelkiln.system.files import decode_text

_MISSING = "there is no such file"
_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "a table"}


class StatedVersion(NamedTuple):
    """A version, and the file that it was read from."""

    version: Version
    file: Path


class UnreadableVersion(ConfigError):
    """Reading the project's files can't tell its version."""

    def __init__(self, file: str, problem: str) -> None:
        self.file = file
        super().__init__(
            f"the version in {file} can't be read: {problem}. Write it as plain text or as "
            f'__version__ = "1.2.0", in the file that {PUBLISH_TABLE}.version-file names.'
        )


class PackageFolder:
    """A package's folder in a snapshot, with the ways in which backends read its files."""

    def __init__(self, files: Snapshot, folder: Path) -> None:
        self.files, self.folder = files, folder
        self.pyproject = folder / "pyproject.toml"
        self.document = self.toml(self.pyproject)

    def setting(self, key: str, kind: type = str) -> Any:
        """Return the value of a dotted key in pyproject.toml, or None if it is not set."""
        value = value_at(self.document, key)
        if value is not None and not isinstance(value, kind):
            raise self.error(self.pyproject, f"{key} must be {_TYPE_NAMES[kind]}")
        return value

    def path(self, key: str) -> Path:
        """Return the file that a required key in pyproject.toml names."""
        if name := self.setting(key):
            return self.folder / str(name)
        raise self.error(self.pyproject, f"{key} is not set")

    def toml(self, file: Path) -> dict[str, Any]:
        """Return a TOML file's content, which is empty if there is no such file."""
        return parse_toml(self.files.read(file) or b"", self.files.name(file))

    def text(self, file: Path) -> str:
        """Return a file's text, with line ends as Python's `open` gives them."""
        data = self.files.read(file)
        if data is None:
            raise self.error(file, _MISSING)
        return re.sub(r"\r\n?", "\n", decode_text(data))

    def search(self, file: Path, pattern: str, key: str) -> re.Match[str]:
        """Return the first match in a file of `pattern`, which the setting `key` can change."""
        try:
            match = re.search(pattern, self.text(file), re.MULTILINE)
        except re.error as error:
            raise self.error(self.pyproject, f"{key} is no regular expression ({error})") from None
        if not match:
            raise self.error(file, f"nothing in it matches {key}, which is {pattern}")
        return match

    def syntax_tree(self, file: Path) -> ast.Module:
        """Parse a Python file."""
        try:
            return parse_python(self.text(file))
        except SyntaxError as error:
            raise self.error(file, str(error)) from None

    def assignments(self, file: Path, name: str) -> Iterator[ast.expr]:
        """Yield each expression that a Python file assigns to `name` at its top level."""
        for statement in self.syntax_tree(file).body:
            match statement:
                case ast.Assign(targets, value):
                    if any(isinstance(t, ast.Name) and t.id == name for t in targets):
                        yield value
                case ast.AnnAssign(ast.Name(target), _, ast.expr() as value) if target == name:
                    yield value

    def import_file(self, file: Path, search_path: list[Path]) -> tuple[Interpreter, Scope]:
        """Evaluate a Python file. Return the interpreter, and the names that the file binds."""
        if not self.files.is_file(file):
            raise self.error(file, _MISSING)
        interpreter = Interpreter(self.files, self.folder, search_path)
        try:
            return interpreter, interpreter.run_file(file)
        except SyntaxError as error:
            raise self.error(file, str(error)) from None

    def evaluate(self, file: Path, expression: str, search_path: list[Path]) -> Any:
        """Return the value that an expression has after a Python file was imported."""
        interpreter, names = self.import_file(file, search_path)
        return self.known(interpreter.result_of(expression, names), expression, file)

    def known(self, value: Any, name: str, file: Path) -> Any:
        """Return the value of `name` in `file`, unless it is `UNKNOWN`."""
        if value is UNKNOWN:
            raise self.error(file, f"only running the file would tell the value of {name}")
        return value

    def stated(self, text: object, file: Path) -> StatedVersion:
        """Parse the version that `file` states."""
        if text in (None, ""):
            raise self.error(file, "it states none")
        if not isinstance(text, str):
            raise self.error(file, f"{str(text)[:60]} is not in quotes")
        try:
            return StatedVersion(Version(text), file)
        except ValueError:
            problem = f"{text[:60]!r} is not a version like 1.2.0 or 1.2.0rc1"
            raise self.error(file, problem) from None

    def error(self, file: Path, problem: str) -> UnreadableVersion:
        """Return the error for a file that doesn't tell the version."""
        return UnreadableVersion(self.files.name(file), problem)
