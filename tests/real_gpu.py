"""What the tests that are marked `gpu` need. docs/gpus.md says how to run them with no network."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from wheelkiln.accelerators.cuda.scripts.driver import Driver
from wheelkiln.accelerators.cuda.toolkit import describe_toolkit, installed_toolkits
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

# Read now, since each test starts with the GPUs hidden.
VISIBLE = os.environ.get("CUDA_VISIBLE_DEVICES")
GPUS = Driver().gpus() if Driver().cuda() else []
ARCH = "{}.{}".format(*GPUS[0]) if GPUS else ""
TORCH_PYTHON = shutil.which(os.environ.get("GPU_TEST_PYTHON", sys.executable))
FILES = os.environ.get("GPU_TEST_FILES") and Path(os.environ["GPU_TEST_FILES"]).resolve()

ON_A_GPU = [
    pytest.mark.gpu,
    pytest.mark.skipif(not GPUS, reason="needs a GPU"),
    pytest.mark.usefixtures("real_gpu"),
]


def use_the_gpu(monkeypatch):
    if VISIBLE is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    else:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", VISIBLE)
    if FILES:
        monkeypatch.setenv("UV_FIND_LINKS", str(FILES))
        monkeypatch.setenv("UV_OFFLINE", "1")


def installed_toolkit(work):
    """Return the machine's own CUDA toolkit."""
    host = Host(Cache(), read_indexes(), Log(), work, this_platform())
    found = (describe_toolkit(host, root) for root in installed_toolkits(host, os.environ))
    return next(filter(None, found), None) or pytest.skip("needs nvcc on PATH, or CUDA_HOME")
