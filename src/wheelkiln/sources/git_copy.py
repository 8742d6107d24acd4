"""Gives a copy of a checkout a `.git` of its own, which answers as the original does.

`git clone` can't do that: it drops the index, and of a shallow, partial clone it fetches what is
missing. The copy shares no file with the original, so it works in a container, and a build can't
harm the original. It has none of the original's hooks and credentials.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.repo.git import TIMEOUT_SECONDS, git, git_line, git_paths
from wheelkiln.repo.paths import SUBMODULE_MODE
from wheelkiln.system import process

_COPIED_SETTINGS = (
    r"^(remote\..*\.(url|fetch)|submodule\.(.*\.)?(url|active|update|ignore)|core\.abbrev)$"
)
# With these, git trusts its index in every further copy that keeps sizes and modification times.
_OWN_SETTINGS = [("core.checkstat", "minimal"), ("core.trustctime", "false"), ("gc.auto", "0")]


def git_in_copy(folder: Path, *arguments: str, text: str = "") -> process.Finished:
    """Run git in a copy, without the user's settings and blind to any repository above `folder`."""
    # Under a hook, GIT_DIR and GIT_INDEX_FILE would lead git to the user's own repository.
    variables = [f"PATH={os.environ.get('PATH', os.defpath)}", "GIT_CONFIG_NOSYSTEM=1"]
    argv = ["env", "-i", *variables, f"GIT_CEILING_DIRECTORIES={folder.parent}", "git", *arguments]
    return process.query(argv, cwd=folder, text=text, timeout=TIMEOUT_SECONDS)


def copy_repository(checkout: Path, copy: Path) -> None:
    """Create `copy/.git`. The checkout's files, and its submodules' `.git`, must be there first."""
    folder = copy / ".git"
    branch = git(checkout, "symbolic-ref", "-q", "HEAD")
    _create(folder, checkout, f"ref: {branch}" if branch else _ask(checkout, "rev-parse", "HEAD"))
    refs = _ask(checkout, "for-each-ref", "--format=%(objectname) %(refname)")
    _write(folder / "packed-refs", refs)
    for objects in _object_folders(_git_path(checkout, "objects")):
        _copy_objects(objects, folder / "objects")

    index = _ask(checkout, "ls-files", "-z", "--stage")
    for entry in index.split("\0"):
        if entry.startswith(SUBMODULE_MODE):
            # To git, a submodule that is not checked out is an empty folder.
            (copy / entry.partition("\t")[2]).mkdir(parents=True, exist_ok=True)
    _change(copy, "update-index", "-z", "--index-info", text=index)

    # A file that `paths` leaves out, or that is in LFS, differs from the index with no edit.
    _assume_unchanged(copy, _edited(copy) - set(git_paths(checkout, "diff", "--name-only") or []))


@contextmanager
def plain_repository(checkout: Path, commit: str) -> Iterator[Path]:
    """Yield a temporary git folder that has a checkout's objects, and none of its settings.

    Its HEAD is the commit. It has no filters, so it gives each file as a plain clone would.
    """
    with tempfile.TemporaryDirectory(prefix="wheelkiln-git-") as name:
        folder = Path(name)
        _create(folder, checkout, commit)
        _write(folder / "objects/info/alternates", str(_git_path(checkout, "objects").resolve()))
        yield folder


@contextmanager
def unnoticed_by_git(copies: Sequence[Path]) -> Iterator[None]:
    """Keep the edits of the `with` block from making these copies dirty, innermost first."""
    before = {copy: _edited(copy) for copy in copies}
    yield
    for copy in copies:
        _change(copy, "config", "status.showUntrackedFiles", "no")
        _assume_unchanged(copy, _edited(copy) - before[copy])


def shallow_commits(checkout: Path) -> str:
    """Return the commits at which a shallow clone's history ends, one on each line."""
    file = _git_path(checkout, "shallow")
    return file.read_text(encoding="ascii") if file.is_file() else ""


def _create(folder: Path, checkout: Path, head: str) -> None:
    """Create a git folder that has no objects yet."""
    for name in ("refs", "objects/info", "objects/pack"):
        (folder / name).mkdir(parents=True)
    _write(folder / "config", _settings(checkout))
    _write(folder / "HEAD", head)
    _write(folder / "shallow", shallow_commits(checkout))


def _settings(checkout: Path) -> str:
    """Return the text of the copy's `config`."""
    settings = list(_OWN_SETTINGS)
    if git_line(checkout, "rev-parse", "--show-object-format") == "sha256":
        settings += [("core.repositoryformatversion", "1"), ("extensions.objectformat", "sha256")]
    for entry in git_paths(checkout, "config", "--get-regexp", _COPIED_SETTINGS) or []:
        key, has_value, value = entry.partition("\n")
        plain = re.sub(r"^(https?://)(?:[^/]*@)?([^?]*).*", r"\1\2", value)
        settings.append((key, plain if has_value else "true"))

    lines = []
    for key, value in settings:
        section, *middle, name = key.split(".")
        header = f"{section} {_quoted('.'.join(middle))}" if middle else section
        lines.append(f"[{header}]\n\t{name} = {_quoted(value)}\n")
    return "".join(lines)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", r"\n") + '"'


def _object_folders(objects: Path) -> list[Path]:
    """Return a folder of objects, and those that it borrows from, as after `clone --reference`."""
    found = [objects.resolve()]
    for folder in found:
        file = folder / "info/alternates"
        lines = os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
        others = ((folder / line).resolve() for line in lines if not line.startswith("#"))
        found += [other for other in others if other.is_dir() and other not in found]
    return found


def _copy_objects(objects: Path, copy: Path) -> None:
    for file in [*objects.glob("??/*"), *objects.glob("pack/*.pack"), *objects.glob("pack/*.idx")]:
        process.check_cancelled()
        target = copy / file.parent.name / file.name
        if not (target.exists() or file.name.startswith(("tmp_", ".tmp"))):
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target)


def _edited(copy: Path) -> set[str]:
    """Refresh a copy's index, and return the paths that differ from it."""
    _change(copy, "update-index", "-q", "--unmerged", "--refresh")
    return set(_change(copy, "diff-files", "-z", "--name-only").split("\0")[:-1])


def _assume_unchanged(copy: Path, paths: set[str]) -> None:
    if paths:
        listing = "".join(f"{path}\0" for path in paths)
        _change(copy, "update-index", "--assume-unchanged", "-z", "--stdin", text=listing)


def _git_path(checkout: Path, name: str) -> Path:
    """Return where a file of `.git` really is. Worktrees and submodules keep theirs elsewhere."""
    return checkout / _ask(checkout, "rev-parse", "--git-path", name).removesuffix("\n")


def unreadable(checkout: Path) -> WheelkilnError:
    """Return the error for a checkout on which a git command has failed."""
    return WheelkilnError(f"git can't read {checkout}. Check that `git fsck` works there.")


def _ask(checkout: Path, *arguments: str) -> str:
    output = git(checkout, *arguments)
    if output is None:
        raise unreadable(checkout)
    return output


def _change(copy: Path, *arguments: str, text: str = "") -> str:
    finished = git_in_copy(copy, *arguments, text=text)
    if finished.status:
        raise process.failure_of("copying git's state", finished._replace(output=finished.errors))
    return finished.output


def _write(file: Path, text: str) -> None:
    # An empty `shallow` would still mark the clone as shallow.
    if text:
        file.write_bytes(os.fsencode(text))
