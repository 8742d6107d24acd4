"""What the readers of all build backends share."""

import ast
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from wheelkiln.config.decode import parse_toml, value_at
from wheelkiln.config.project import normalise
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import ConfigError
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.repo.static_eval.expressions import Unknown
from wheelkiln.repo.static_eval.statements import Constants
from wheelkiln.repo.static_eval.syntax import parse_python
from wheelkiln.system.files import decode_text

_GIT_PLUGINS = (
    *("setuptools-scm", "setuptools-git-versioning", "vcs-versioning", "flit-scm"),
    *("versioneer", "versioningit", "dunamai", "miniver", "pbr"),
)
_PATTERN_CPU_SECONDS = 1.0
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
            raise self.error(file, "there is no such file")
        return re.sub(r"\r\n?", "\n", decode_text(data, self.files.name(file)))

    def search(self, file: Path, pattern: str, key: str) -> re.Match[str]:
        """Return the first match in a file of `pattern`, which the setting `key` can change."""
        text = self.text(file)
        try:
            with self.time_limit(file, key):
                match = re.search(pattern, text, re.MULTILINE)
        except (re.error, OverflowError, RecursionError) as error:
            raise self.error(self.pyproject, f"{key} is no regular expression ({error})") from None
        if not match:
            raise self.error(file, f"nothing in it matches {key}, which is {pattern}")
        return match

    @contextmanager
    def time_limit(self, file: Path, what: str) -> Iterator[None]:
        """Refuse a file if matching `what` in it takes long, as a regular expression can.

        Only a signal stops `re`, and only in the main thread, which is the one that plans.
        """
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def give_up(*_: object) -> None:
            raise self.error(file, f"matching {what} takes too long")

        previous = signal.signal(signal.SIGPROF, give_up)
        signal.setitimer(signal.ITIMER_PROF, _PATTERN_CPU_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)

    def module_file(self, stem: Path) -> Path | None:
        """Return the file of the package or module at `stem`, which is a path without `.py`."""
        return next(filter(self.files.is_source, [stem / "__init__.py", Path(f"{stem}.py")]), None)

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

    def constant(self, file: Path, name: str) -> Any:
        """Return the value that a name has once a Python file was imported."""
        return self.known(Constants(self.syntax_tree(file)).value_of(name), name, file)

    def known(self, value: Any, name: str, file: Path) -> Any:
        """Return the value of `name` in `file`, unless it is an `Unknown`."""
        if isinstance(value, Unknown):
            problem = f"only running the file would tell the value of {name}, as {value.reason}"
            raise self.error(file, problem)
        return value

    def requires_git_plugin(self) -> bool:
        """Return whether `build-system.requires` has a plug-in that reads git's tags."""
        requirements = self.setting("build-system.requires", list) or []
        return any(is_git_plugin(str(requirement).strip()) for requirement in requirements)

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


def is_git_plugin(text: str) -> bool:
    """Return whether a requirement or a dotted name is that of a plug-in that reads git's tags."""
    return normalise(re.split(r"[^\w-]", text)[0]) in _GIT_PLUGINS
