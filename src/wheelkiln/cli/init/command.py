"""The `init` command. It writes only once all that it would write is known to be valid."""

import re
from itertools import count
from pathlib import Path

from wheelkiln.cli.user_files import change_files
from wheelkiln.config.decode import parse_toml, value_at
from wheelkiln.config.project import TABLE, load_project, read_project
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.repo.git import git_line
from wheelkiln.sources.file_copies import is_package
from wheelkiln.system.units import printable

from . import front_ends
from .caller import ACTION
from .source import check_source, own_source, renewed_source
from .table import tables_for
from .workflows import (
    FILES,
    github_files,
    gitlab_job,
    gitlab_keys,
    is_unedited,
    plain_text,
    uses_lfs,
)

_CHOICES = (*FILES, "none")
# Each line for .gitignore, and the lines that make it needless. A release needs a clean checkout,
# and nox and invoke leave bytecode in it.
_IGNORED = {
    "/wheelhouse/": rb"/?wheelhouse/?",
    "__pycache__/": rb"(?:\*\*/)?__pycache__/?|\*\.py(?:c|\[\w*c\w*\])",
}


def initialise(
    root: Path, ci: str | None, source: str, *, update: bool = False, dry: bool = False
) -> str:
    """Set a project up, and return the text that tells the user what was written."""
    changes = _Changes(root, update=update)
    changes.decide(ci, source)
    if not dry:
        change_files(root, changes.contents)

    lines = [*changes.actions, *(f"note: {note}" for note in changes.notes)]
    if dry:
        lines.append("--dry: nothing was written")
    elif update:
        lines.append("Review the changes, and commit them." if lines else "Nothing has changed.")
    else:
        lines.append(f"Next: `{changes.plan_command} --all`, and `{changes.wheels_command}`.")
    return printable("\n".join(lines))


class _Changes:
    """What to write to each of a project's files. Nothing that a user wrote is ever changed."""

    def __init__(self, root: Path, *, update: bool) -> None:
        self._root = root
        self._update = update
        self.contents: dict[str, bytes | None] = {}
        """Each changed file's whole new content, or None to remove it."""
        self.actions: list[str] = []
        self.notes: list[str] = []
        self.plan_command = "invoke plan"
        self.wheels_command = "nox -s wheels"

    def decide(self, ci: str | None, source: str) -> None:
        """Work out every change, without making any."""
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
        self._add_ignored()

        kind = ci or self._default_ci()
        if kind == "gitlab":
            self._add_gitlab_job(source, session)
        elif kind != "none":
            self._add_github_files(kind, source)

    def _add_table(self) -> None:
        name = "pyproject.toml"
        if value_at(parse_toml(self._read(name), name), TABLE) is not None:
            if not self._update:
                self.notes.append(f"{name} has its table already")
            return
        self._add(name, tables_for(load_project(self._root), self.notes))
        try:
            read_project(self._root, self._read(name))
        except ConfigError as error:
            raise ConfigError(
                f"nothing was written, since [{TABLE}] can't be added to {name}. With it, {error}"
            ) from None

    def _add_sessions(self) -> str:
        """Add wheelkiln's sessions to noxfile.py, and return the name that `ci` gets there."""
        addition = front_ends.for_noxfile(self._read("noxfile.py"))
        self._add("noxfile.py", addition.text)
        for name in addition.clashes:
            self.notes.append(
                f"your session {name} keeps its name; ours is {addition.name_of(name)}"
            )
        self.wheels_command = f"nox -s {addition.name_of('wheels')}"
        return addition.name_of("ci")

    def _add_tasks(self) -> None:
        name = front_ends.tasks_file(self._root)
        invoke = "invoke"
        if problem := front_ends.why_no_place_for_tasks(self._root, name):
            name, invoke = f"{front_ends.OTHER_MODULE}.py", f"invoke -c {front_ends.OTHER_MODULE}"
            if front_ends.why_no_place_for_tasks(self._root, name):
                raise ConfigError(f"{problem}, and {name} is taken too. Rename one of them.")
            if not self._update:
                self.notes.append(f"{problem}. Ours are in {name}: write `{invoke}` for `invoke`")

        addition = front_ends.for_tasks(self._read(name), name, adds_missing=self._update)
        self._add(name, addition.text)
        for task in addition.clashes:
            self.notes.append(
                f"your task {task} keeps its name; ours is {addition.name_of(task)}, "
                f"also where a message says `invoke {task}`"
            )
        self.plan_command = f"{invoke} {addition.name_of('plan')}"

    def _add_ignored(self) -> None:
        lines = self._read(".gitignore").removeprefix(b"\xef\xbb\xbf").splitlines()
        missing = [
            f"{line}\n"
            for line, pattern in _IGNORED.items()
            if not any(re.fullmatch(pattern, present.rstrip()) for present in lines)
        ]
        self._add(".gitignore", "".join(missing))

    def _default_ci(self) -> str:
        if workflow := self._read(FILES["github"]):
            return "github-one-runner" if re.search(rb"(?m)^  ci:", workflow) else "github"
        origin = git_line(self._root, "remote", "get-url", "origin") or ""
        return "gitlab" if "gitlab" in origin or self._read(FILES["gitlab"]) else "github"

    def _add_gitlab_job(self, source: str, session: str) -> None:
        name, before = FILES["gitlab"], self._text(FILES["gitlab"])
        keys = gitlab_keys(before)
        if "wheelkiln" in keys:
            self._leave_workflow(name, "remove them to have them written anew")
            return

        source = source or own_source()
        self._add(name, gitlab_job(before, source, session, lfs=uses_lfs(self._root)))
        try:
            is_intact = gitlab_keys(self._text(name)) == [*keys, "wheelkiln"]
        except ConfigError:
            is_intact = False
        if not is_intact:
            raise ConfigError(
                f"nothing was written, since no job can be added at the end of {name}. Start each "
                "job at the left margin, with no `...` after the last, or leave the file alone "
                "with --ci none."
            )
        if not source:
            self.notes.append("set the CI variable WHEELKILN_SOURCE to wheelkiln's git+URL@commit")
        if "include" in keys and "stages" not in keys:
            self.notes.append(f"if a file that {name} includes lists stages, give ours one of them")

    def _add_github_files(self, kind: str, source: str) -> None:
        workflow = FILES[kind]
        before = self._text(workflow)
        if before and not self._update:
            self._leave_workflow(workflow, "`wheelkiln init --update` renews them")
            return
        source = source or renewed_source(before)
        config = read_project(self._root, self._read("pyproject.toml")).config
        for name, content in github_files(kind, config, source, lfs=uses_lfs(self._root)).items():
            self._replace(name, content)

        # Otherwise every update would leave one more wheel behind.
        for wheel in self._root.glob(f"{ACTION}/wheelkiln-*.whl"):
            if wheel.name in before and wheel.name not in self._text(workflow):
                self.contents[f"{ACTION}/{wheel.name}"] = None
                self.actions.append(f"removed {ACTION}/{wheel.name}")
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
        before = self._read(name)
        if before and not name.endswith(".whl"):
            # wheelkiln's own repository has the originals, which lack the checksum's line.
            if plain_text(before, name).encode() in (content, content.partition(b"\n")[2]):
                return
            if b"\r\n" in before:
                content = content.replace(b"\n", b"\r\n")
            if not is_unedited(before):
                self._put_beside(name, content)
                return
        self._write(name, content)

    def _put_beside(self, name: str, content: bytes) -> None:
        """Record NAME.new. If the user has begun to edit that, it is NAME.new2, and so on."""
        checksum_line = content.splitlines()[0]
        for number in count(1):
            beside = f"{name}.new{number if number > 1 else ''}"
            present = self._read(beside)
            if not present or is_unedited(present):
                self._write(beside, content)
                break
            if checksum_line in present:
                break
        self.notes.append(
            f"{name} may hold your own edits, and is left alone. Carry them over to "
            f"{beside}, and put that in its place"
        )

    def _write(self, name: str, content: bytes) -> None:
        before = self._read(name)
        if content != before:
            self.actions.append(f"{'renewed' if before else 'wrote'} {name}")
            self.contents[name] = content

    def _add(self, name: str, text: str) -> None:
        """Record text to append to a file, after a blank line and with the file's line endings."""
        if not text:
            return
        before = self._read(name)
        if b"\0" in before:
            raise ConfigError(f"{name} is UTF-16. Save it as UTF-8. Nothing was written.")
        if before:
            line_end = "" if before.endswith(b"\n") else "\n"
            blank_lines = "\n\n" if name.endswith(".py") else "\n"
            text = line_end + blank_lines + text
        if b"\r\n" in before:
            text = text.replace("\n", "\r\n")
        self.actions.append(f"{'added to' if before else 'wrote'} {name}")
        self.contents[name] = before + text.encode()

    def _read(self, name: str) -> bytes:
        """Return a file's content as it will be, which is empty if there is no such file."""
        path = self._root / name
        return self.contents.get(name) or (path.read_bytes() if path.exists() else b"")

    def _text(self, name: str) -> str:
        return plain_text(self._read(name), name)
