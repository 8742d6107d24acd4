"""What release 001ffb6 printed and wrote, which every later version must match or still open.

The files in `data/` came from that release and are never regenerated. These tests only run
`invoke` and `nox`, and import nothing from wheelkiln, so they outlast any change to its modules.
"""

import platform
import shutil

import pytest
from support import SIDE_CACHE, isolate


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """Isolate the test, and fix git's dates so that commit ids never vary."""
    if platform.machine() != "x86_64":
        pytest.skip("the golden data was recorded on x86_64")
    isolate(monkeypatch, tmp_path, SIDE_CACHE)
    monkeypatch.setenv("GIT_AUTHOR_DATE", "2024-05-06T07:08:09Z")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-05-06T07:08:09Z")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    shutil.rmtree(SIDE_CACHE / "compile", ignore_errors=True)
    return SIDE_CACHE
