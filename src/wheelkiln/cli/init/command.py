"""The `init` command. It writes only once all that it would write is known to be valid."""

import re
from pathlib import Path

from wheelkiln.config.decode import parse_toml
from wheelkiln.config.project import read_project
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.repo.git import git_line
from wheelkiln.sources.file_copies import is_package
from wheelkiln.system.files import write_bytes
from wheelkiln.system.units import printable

from . import front_ends
from .caller import ACTION
from .source import check_source, own_source, renewed_source
from .table import tables_for
from .workflows import FILES, github_files, gitlab_job, is_unedited, plain_text, uses_lfs

_CHOICES = (*FILES, "none")
_BESIDE = ".new"


def initialise(
    root: Path, ci: str | None, source: str, *, update: bool = False, dry: bool = False
) -> str:
    """Set a project up, and return the text that tells the user what was written."""
    additions = _Additions(root, update=update)
    additions.decide(ci, source)
    lines = [*additions.write(dry=dry), *(f"note: {note}" for note in additions.notes)]
    if dry:
        lines.append("--dry: nothing was written")
    elif update:
        lines.append("Review the changes, and commit them." if lines else "Nothing has changed.")
    else:
        lines.append("Next: `invoke plan --all`, and `nox -s wheels`.")
    return printable("\n".join(lines))


class _Additions:
    """What to write to each of a project's files. Nothing that a user wrote is ever changed."""

    def __init__(self, root: Path, *, update: bool) -> None:
        self._root = root
        self._update = update
        self._whole_files: dict[str, bytes] = {}
        self._removals: list[str] = []
        self._additions: dict[str, bytes] = {}
        self.notes: list[str] = []

    def decide(self, ci: str | None, source: str) -> None:
        """Work out every addition, without writing any."""
        if ci not in (None, *_CHOICES):
            raise ConfigError(f"--ci can't be {ci!r}. {suggest(str(ci), _CHOICES)}")
        if not is_package(self._root):
            raise ConfigError(
                f"{self._root} has no pyproject.toml or setup.py. Go to the project's root."
            )
        check_source(source)

        self._add_table()
        session = self._add_sessions()
        self._add_tasks()
        if not re.search(rb"(?m)^/?wheelhouse/?\s*$", self._read(".gitignore")):
            self._add(".gitignore", "/wheelhouse/\n")

        kind = ci or self._default_ci()
        if kind == "gitlab":
            self._add_gitlab_job(source, session)
        elif kind != "none":
            self._add_github_files(kind, source)

    def write(self, *, dry: bool) -> list[str]:
        """Write everything, and return a line of output for each file."""
        lines = []
        for name, addition in self._additions.items():
            path = self._root / name
            lines.append(f"{'added to' if path.exists() else 'wrote'} {name}")
            if not dry:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab") as file:
                    file.write(addition)
        for name, content in self._whole_files.items():
            path = self._root / name
            lines.append(f"{'renewed' if path.exists() else 'wrote'} {name}")
            if not dry:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_bytes(path, content)
        for name in self._removals:
            lines.append(f"removed {name}")
            if not dry:
                (self._root / name).unlink()
        return lines

    def _add_table(self) -> None:
        name, before = "pyproject.toml", self._read("pyproject.toml")
        if "wheelkiln" in parse_toml(before, name).get("tool", {}):
            if not self._update:
                self.notes.append(f"{name} has its table already")
            return
        self._add(name, tables_for(self._root, self.notes))
        read_project(self._root, before + self._additions[name])

    def _add_sessions(self) -> str:
        """Add wheelkiln's sessions to noxfile.py, and return the name that `ci` gets there."""
        before = self._read("noxfile.py")
        addition = front_ends.for_noxfile(before)
        if b"wheelkiln" not in before:
            self._add("noxfile.py", addition.text)
        for name in addition.clashes:
            self.notes.append(
                f"your session {name} keeps its name; ours is {front_ends.PREFIX}{name}"
            )
        return f"{front_ends.PREFIX}ci" if "ci" in addition.clashes else "ci"

    def _add_tasks(self) -> None:
        name = "tasks/__init__.py" if (self._root / "tasks/__init__.py").exists() else "tasks.py"
        before = self._read(name)
        if b"wheelkiln" in before and not (self._update and b"from wheelkiln.tasks" in before):
            return
        if (before.strip() or name != "tasks.py") and not re.search(rb"invoke|wheelkiln", before):
            self.notes.append(
                f"{name} is not invoke's, and is left alone. Put `from wheelkiln.tasks import *` "
                "into another module, and name that as tasks.collection_name in invoke.yaml"
            )
            return
        addition = front_ends.for_tasks(before)
        if addition.text:
            self._add(name, addition.text)
        for task in addition.clashes:
            self.notes.append(
                f"your task {task} keeps its name; ours is {front_ends.PREFIX}{task}, "
                f"also where a message says `invoke {task}`"
            )

    def _default_ci(self) -> str:
        if workflow := self._read(FILES["github"]):
            return "github-one-runner" if re.search(rb"(?m)^  ci:", workflow) else "github"
        origin = git_line(self._root, "remote", "get-url", "origin") or ""
        return "gitlab" if "gitlab" in origin or self._read(FILES["gitlab"]) else "github"

    def _add_gitlab_job(self, source: str, session: str) -> None:
        name, before = FILES["gitlab"], plain_text(self._read(FILES["gitlab"]))
        if re.search(r"(?m)^wheelkiln:", before):
            self._leave_workflow(name, "remove them to have them written anew")
            return
        source = source or own_source()
        self._add(name, gitlab_job(before, source, session, lfs=uses_lfs(self._root)))
        if not source:
            self.notes.append("set the CI variable WHEELKILN_SOURCE to wheelkiln's git+URL@commit")
        if re.search(r"(?m)^include:", before) and not re.search(r"(?m)^stages:", before):
            self.notes.append(f"if a file that {name} includes lists stages, give ours one of them")

    def _add_github_files(self, kind: str, source: str) -> None:
        before = plain_text(self._read(FILES[kind]))
        if before and not self._update:
            self._leave_workflow(FILES[kind], "`wheelkiln init --update` renews them")
            return
        source = source or renewed_source(before)
        pyproject = self._read("pyproject.toml") + self._additions.get("pyproject.toml", b"")
        config = read_project(self._root, pyproject).config
        files = github_files(kind, config, source, lfs=uses_lfs(self._root))
        for name, content in files.items():
            self._replace(name, content)
        # Otherwise every update would leave one more wheel behind.
        wheels = (f"{ACTION}/{path.name}" for path in self._root.glob(f"{ACTION}/wheelkiln-*.whl"))
        if FILES[kind] + _BESIDE not in self._whole_files:
            self._removals = [name for name in wheels if name not in files and name not in source]
        if not source and not before:
            self.notes.append(
                f"CI installs this wheelkiln from a wheel in {ACTION}, so commit that too. "
                "--source git+URL@commit does without it"
            )

    def _leave_workflow(self, name: str, fix: str) -> None:
        self.notes.append(f"{name} has its jobs already; {fix}")
        if uses_lfs(self._root) and b"lfs" not in self._read(name):
            self.notes.append(f"the project uses Git LFS, and {name} doesn't fetch those files")

    def _replace(self, name: str, content: bytes) -> None:
        """Record a file to write whole. If the present one was edited, it goes beside that."""
        before, is_text = self._read(name), not name.endswith(".whl")
        if before == content:
            return
        # wheelkiln's own repository has the originals, which lack the checksum's line.
        if is_text and plain_text(before).encode() in (content, content.partition(b"\n")[2]):
            return
        if is_text and b"\r\n" in before:
            content = content.replace(b"\n", b"\r\n")
        if before and is_text and not is_unedited(before):
            self.notes.append(
                f"{name} may hold your own edits, and is left alone. Carry them over to "
                f"{name}{_BESIDE}, and put that in its place"
            )
            name += _BESIDE
        self._whole_files[name] = content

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
