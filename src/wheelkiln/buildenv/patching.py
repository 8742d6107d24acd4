"""Applies a wheel's patches to a copy of its source."""

import os
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.config.patches import Patch
from wheelkiln.errors import WheelkilnError
from wheelkiln.repo.git_copy import git_in_copy
from wheelkiln.system.process import Finished

_NO_SUCH_PROGRAM = 127


def apply_patch(patch: Patch, folders: Sequence[Path]) -> None:
    """Apply a patch in the first of the folders that it fits. If it fits none, nothing changes."""
    failures = []
    for folder in folders:
        # The second lets a patch with LF fit a file with CRLF.
        for options in ([], ["--ignore-whitespace"]):
            finished = _git_apply(patch, folder, *options)
            if not finished.status:
                return
        failures.append(finished)
    if failures[0].status == _NO_SUCH_PROGRAM:
        raise WheelkilnError(f"git applies the patch {patch.name}, and is missing. Install git.")
    # Where the files exist, git's complaint is the one that helps.
    errors = min((failure.errors for failure in failures), key=lambda text: "No such file" in text)
    raise WheelkilnError(
        f"the patch {patch.name} doesn't apply. {_advice(patch, folders, errors)}\n{errors}"
    )


def _advice(patch: Patch, folders: Sequence[Path], errors: str) -> str:
    if any(not _git_apply(patch, folder, "--reverse", "--check").status for folder in folders):
        return "The source has this change already: remove it from the wheel's patches."
    if "patch failed" in errors:
        return "Make it again for this version of the source, on top of the patches before it."
    return (
        "Write it with `git diff` or `diff -ru a b`, so that each path is one folder name and then "
        "the file's path in the source, as in a/setup.py."
    )


def _git_apply(patch: Patch, folder: Path, *options: str) -> Finished:
    # With no repository, git applies every path from `folder`, and skips none in silence.
    argv = [f"--git-dir={os.devnull}", "apply", "-p1", "--whitespace=nowarn", *options]
    return git_in_copy(folder, *argv, text=os.fsdecode(patch.content))
