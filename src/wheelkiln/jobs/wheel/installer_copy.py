"""Copies a wheel to the name that the package's own installer downloads."""

from pathlib import Path

from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.wheels import wheelfile


def write_installer_copy(
    target: WheelTarget, wheel: Path, cxx11_abi: bool | None, work: Path
) -> None:
    """Write the copy into `installer/` beside the wheel, if `installer-name` is set.

    A slim or a nightly wheel gets no copy, since that name could not mark it as one.
    """
    cell, template = target.cell, target.wheel.installer_name
    if not (template and cell.framework and cell.cuda) or target.wheel.without or target.nightly:
        return
    _, version, python, abi, _ = wheel.name.split("-")
    fields = {"version": version.partition("+")[0], "python-tag": python, "abi-tag": abi}
    fields |= {"cuda-major": cell.cuda.partition(".")[0], "platform": cell.platform}
    fields |= {cell.framework.name: cell.framework.minor, "cxx11-abi": str(cxx11_abi).upper()}
    name = Scope(TemplateFields(), fields).render(template, "installer-name")
    if name.count("-") != wheel.name.count("-") or "/" in name:
        raise WheelkilnError(f"installer-name gives {name!r}, which is no wheel's file name.")
    folder = wheel.parent / "installer"
    folder.mkdir(exist_ok=True)
    wheelfile.renamed(wheel, work / "installer", folder / name)
