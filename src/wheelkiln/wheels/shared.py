"""What the cells of one run have in common."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..compiler import paths
from ..compiler.machine import Machine
from ..compiler.settings import Settings
from ..config.project import Project
from ..runtime.cache import Cache
from ..runtime.indexes import Indexes
from .cells import torch_facts
from .plan import Target

_HEADERS_OF_AXIS = {"torch": paths.SITE, "python": paths.PYTHON}


@dataclass(frozen=True)
class Shared:
    project: Project
    cache: Cache
    indexes: Indexes
    targets: list[Target]
    verify_cache: bool
    folder: Path
    """The run's own, in the cache; it is removed afterwards."""

    def launcher_settings(self, target: Target) -> Settings:
        """Those that follow from the configuration. The workbench adds its folders and tools."""
        config, wheel = self.project.config, target.wheel
        standard = str(torch_facts(target.cell, config.compat).cxx_standard)
        return Settings(
            store=str(self.cache.compile),
            machine=str(self.cache.machine),
            project=target.name,
            archs=list(map(str, target.archs)),
            extra_flags={"nvcc": wheel.nvcc_flags, "c++": wheel.cxx_flags},
            replaced_flags={
                old: new.replace("{cxx-standard}", standard)
                for old, new in wheel.replace_flags.items()
            },
            cores=Machine().cores(),
            fingerprints=config.cache.fingerprints,
            varying_roots=[_HEADERS_OF_AXIS[axis] for axis in target.varying_axes],
            verify=self.verify_cache,
            remote=config.cache.remote,
            remote_writable=not (config.cache.remote_read_only or _is_pull_request()),
            remote_down_marker=str(self.folder / "remote"),
        )


def _is_pull_request() -> bool:
    on_github = os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request")
    on_gitlab = ("CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID")
    return on_github or any(map(os.environ.get, on_gitlab))
