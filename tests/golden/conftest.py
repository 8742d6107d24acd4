"""What the first release printed and wrote, which every later version must match or still open.

The files in `data/` came from that release and are never regenerated. JSON is compared as parsed
data. These tests only run `invoke` and `nox`, so they outlast any change to wheelkiln's modules.
"""

import platform

import pytest


@pytest.fixture(autouse=True)
def fixed_dates(cache, monkeypatch):
    """Fix git's dates so that commit ids never vary."""
    if platform.machine() != "x86_64":
        pytest.skip("the golden data was recorded on x86_64")
    monkeypatch.setenv("GIT_AUTHOR_DATE", "2024-05-06T07:08:09Z")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-05-06T07:08:09Z")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
