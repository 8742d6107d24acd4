import venv

import pytest


@pytest.fixture(autouse=True)
def active_site(tmp_path_factory, monkeypatch):
    """Activate an empty environment, since `init` prefers its torch. Return its site-packages."""
    folder = tmp_path_factory.mktemp("active")
    venv.create(folder, symlinks=True)
    monkeypatch.setenv("VIRTUAL_ENV", str(folder))
    return next(folder.glob("lib/*/site-packages"))
