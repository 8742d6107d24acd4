"""Having every Python of a build load `scripts/sitecustomize.py`."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime


def python_hooks(runtime: Runtime, env: Mapping[str, str], archs: Sequence[Arch]) -> dict[str, str]:
    folder = runtime.work / "hooks"
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).with_name("scripts") / "sitecustomize.py", folder)
    search = {**runtime.env, **env}.get("PYTHONPATH")
    hooks = {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), search]))}
    return hooks | ({"WHEELKILN_CAPABILITY": archs[-1].code.rstrip("af")} if archs else {})
