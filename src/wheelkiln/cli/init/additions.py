"""Collects what `init` appends to each file, and writes it only when all of it is valid."""

import re
from pathlib import Path

from wheelkiln.config.decode import parse_toml
from wheelkiln.config.project import read_project
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.repo.git import git_line
from wheelkiln.repo.tree import is_package

from . import front_ends
from .survey import survey, uses_lfs
from .table import build_system_for, table_for
from .workflows import FILES, own_source, workflow

_CHOICES = (*FILES, "none")


class Additions:
    """The text to append to each of a project's files. Existing content is never changed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._additions: dict[str, bytes] = {}
        self.notes: list[str] = []

    def decide(self, sessions: list[str], tasks: list[str], ci: str | None, source: str) -> None:
        """Work out every addition, without writing any."""
        if ci not in (None, *_CHOICES):
            raise ConfigError(f"--ci can't be {ci!r}. {suggest(str(ci), _CHOICES)}")
        if not is_package(self._root):
            raise ConfigError(
                f"{self._root} has no pyproject.toml or setup.py. Go to the project's root."
            )
        self._add_table()
        session = self._add_sessions(sessions)
        self._add_tasks(tasks)
        if not re.search(rb"(?m)^/?wheelhouse/?\s*$", self._read(".gitignore")):
            self._add(".gitignore", "/wheelhouse/\n")
        if ci != "none":
            self._add_workflow(ci or self._default_ci(), source or own_source(), session)

    def write(self, *, dry: bool) -> list[str]:
        """Append the additions, and return a line of output for each file."""
        lines = []
        for name, addition in self._additions.items():
            path = self._root / name
            lines.append(f"{'added to' if path.exists() else 'wrote'} {name}")
            if not dry:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(addition)
        return lines

    def _add_table(self) -> None:
        name, before = "pyproject.toml", self._read("pyproject.toml")
        if "wheelkiln" in parse_toml(before, name).get("tool", {}):
            self.notes.append(f"{name} has its table already")
            return
        found = survey(self._root)
        build_system = build_system_for(found) if found.build_requires else ""
        self._add(name, build_system + table_for(found))
        read_project(self._root, before + self._additions[name])
        for framework in sorted(FRAMEWORKS.keys() & found.build_requires):
            self.notes.append(
                f"pip now builds in isolation; --no-build-isolation keeps your {framework}"
            )
        self.notes += found.notes

    def _add_sessions(self, sessions: list[str]) -> str:
        """Add wheelkiln's sessions to noxfile.py, and return the name that `ci` gets there."""
        before = self._read("noxfile.py")
        addition = front_ends.for_noxfile(before, sessions)
        if b"wheelkiln" not in before:
            self._add("noxfile.py", addition.text)
        for name in addition.clashes:
            self.notes.append(
                f"your session {name} keeps its name; ours is {front_ends.PREFIX}{name}"
            )
        return f"{front_ends.PREFIX}ci" if "ci" in addition.clashes else "ci"

    def _add_tasks(self, tasks: list[str]) -> None:
        name = "tasks/__init__.py" if (self._root / "tasks/__init__.py").exists() else "tasks.py"
        before = self._read(name)
        if b"wheelkiln" in before:
            return
        if (before.strip() or name != "tasks.py") and b"invoke" not in before:
            self.notes.append(
                f"{name} is not invoke's, and is left alone. Put `from wheelkiln.tasks import *` "
                "into another module, and name that as tasks.collection_name in invoke.yaml"
            )
            return
        addition = front_ends.for_tasks(before, tasks)
        self._add(name, addition.text)
        for task in addition.clashes:
            self.notes.append(f"{name} has its own {task}, so our task of that name is left out")

    def _default_ci(self) -> str:
        origin = git_line(self._root, "remote", "get-url", "origin") or ""
        return "gitlab" if "gitlab" in origin or self._read(FILES["gitlab"]) else "github"

    def _add_workflow(self, kind: str, source: str, session: str) -> None:
        name, before = FILES[kind], self._read(FILES[kind])
        lfs = uses_lfs(self._root)
        if before and (kind != "gitlab" or re.search(rb"(?m)^wheelkiln:", before)):
            self.notes.append(f"{name} has its jobs already; remove them to have them written anew")
            if lfs and b"lfs" not in before:
                self.notes.append(f"the project uses Git LFS, and {name} doesn't fetch those files")
            return
        pyproject = self._read("pyproject.toml") + self._additions.get("pyproject.toml", b"")
        config = read_project(self._root, pyproject).config
        self._add(name, workflow(kind, config, source, session, lfs=lfs))
        if not source:
            self.notes.append("set the CI variable WHEELKILN_SOURCE to wheelkiln's git+URL@commit")

    def _read(self, name: str) -> bytes:
        path = self._root / name
        return path.read_bytes() if path.exists() else b""

    def _add(self, name: str, text: str) -> None:
        """Record text to append to a file, after a blank line and with the file's line endings."""
        before = self._read(name)
        if b"\0" in before:
            raise ConfigError(f"{name} is UTF-16. Save it as UTF-8. Nothing was written.")
        if before:
            line_end = "" if before.endswith(b"\n") else "\n"
            blank_lines = "\n\n" if name.endswith(".py") else "\n"
            text = line_end + blank_lines + text
        self._additions[name] = (text.replace("\n", "\r\n") if b"\r\n" in before else text).encode()
