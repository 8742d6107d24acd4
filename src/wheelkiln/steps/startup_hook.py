"""Makes every Python process of a build load `scripts/sitecustomize.py`."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime


def install_startup_hook(
    runtime: Runtime, env: Mapping[str, str], archs: Sequence[Arch]
) -> dict[str, str]:
    """Copy the hook and the frameworks' start-up scripts. Return the variables that enable them."""
    folder = runtime.work / "hooks"
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("scripts") / "sitecustomize.py", folder)
    for name, framework in FRAMEWORKS.items():
        if framework.startup_script:
            shutil.copyfile(framework.startup_script, folder / f"wheelkiln_startup_{name}.py")
    search_path = {**runtime.env, **env}.get("PYTHONPATH")
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), search_path]))}
    if archs:
        variables["WHEELKILN_CAPABILITY"] = str(archs[-1].number)
    return variables
