"""The `init` command."""

from pathlib import Path

from wheelkiln.cli.commands import SESSIONS, TASKS
from wheelkiln.system.units import printable

from .additions import Additions


def initialise(
    root: Path, ci: str | None, source: str, *, update: bool = False, dry: bool = False
) -> str:
    """Set a project up, and return the text that tells the user what was written."""
    additions = Additions(root, update=update)
    additions.decide([*SESSIONS], TASKS, ci, source)
    lines = [*additions.write(dry=dry), *(f"note: {note}" for note in additions.notes)]
    if dry:
        lines.append("--dry: nothing was written")
    elif update:
        lines.append("Review the changes, and commit them." if lines else "Nothing has changed.")
    else:
        lines.append("Next: `invoke plan --all`, and `nox -s wheels`.")
    return printable("\n".join(lines))
