"""The `upgrade` command."""

from collections.abc import Iterator
from pathlib import Path

from wheelkiln.config.project import Project
from wheelkiln.config.sources import own_folder
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.run import pipeline
from wheelkiln.run.planning.upgrade.proposal import Proposal, propose_upgrade
from wheelkiln.system.units import counted, printable

from .init.requirements import read_requirements
from .user_files import change_files


def upgrade(root: Path, *, check: bool) -> str:
    """Add the newest releases to the project's matrices, and return the text for the user."""
    project = pipeline.open_project(root)
    proposal = propose_upgrade(project)
    lines = []
    for name, release in proposal.releases:
        lines += [f"{name} {release.version}", f"  Python   {', '.join(release.pythons)}"]
        for platform, cudas in release.cudas.items():
            lines.append(f"  {platform:8} {'CUDA ' + ', '.join(cudas) if cudas else 'no CUDA'}")
    if proposal.new_cells:
        lines.append(f"{counted(len(proposal.new_cells), 'new cell')}:")
        lines += [f"  {target.title}" for target in proposal.new_cells]
    lines += [f"note: {note}" for note in (*proposal.notes, *_conflicts(project, proposal))]
    if proposal.pyproject is None:
        lines.append("The table is up to date.")
    elif check:
        lines.append("Nothing was written. `invoke upgrade` edits pyproject.toml.")
    else:
        change_files(root, {"pyproject.toml": proposal.pyproject})
        lines.append("Edited pyproject.toml. Next: `nox -s wheels`.")
    return printable("\n".join(lines))


def _conflicts(project: Project, proposal: Proposal) -> Iterator[str]:
    """Yield a note for each package whose own requirements rule a new cell out."""
    snapshot = Snapshot(project.root)
    newest = {target.name: target for target in proposal.new_cells}
    for name, target in newest.items():
        folder, axis = own_folder(project, target.wheel), target.cell.framework
        if folder and axis:
            declared = read_requirements(PackageFolder(snapshot, folder.resolve()))
            allowed = declared.versions_of([axis.name])
            if allowed and axis.version not in allowed:
                yield f"{name} requires {axis.name}{allowed}: widen that to allow {axis.version}"
            elif unread := "; ".join(declared.unread_for([axis.name])):
                version = f"{axis.name} {axis.version}"
                yield f"check that {name} allows {version}, since these can't be read: {unread}"
