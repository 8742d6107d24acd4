"""Other people's code sees no password of a package index."""

import tarfile

import pytest
from pure_release import BACKEND, BUILD_SYSTEM
from support import write_files

PASSWORD = "only-for-tests"
DUMP = "import os\nprint(dict(os.environ), file=open({!r}, 'a'))\n"


@pytest.mark.parametrize("form", ["in the URL", "in variables"])
def test_backends_and_imports_get_no_password(project, server, tmp_path, monkeypatch, form):
    dump = DUMP.format(str(tmp_path / "seen"))
    files = {"tiny/__init__.py": dump, "VERSION": "1.0", "pyproject.toml": BUILD_SYSTEM}
    # The requirement exists only as an sdist on the private index, so uv runs its backend.
    helper = (dump + BACKEND).replace("Name: tiny", "Name: helper").replace("tiny-", "helper-")
    write_files(tmp_path / "helper", files | {"backend.py": helper.encode()})
    (server.folder / "helper").mkdir()
    with tarfile.open(server.folder / "helper/helper-1.0.tar.gz", "w:gz") as sdist:
        sdist.add(tmp_path / "helper", "helper-1.0")

    server.credentials = f"ci:{PASSWORD}"
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / "cache"))
    if form == "in the URL":
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.url.replace("//", f"//ci:{PASSWORD}@"))
    else:
        monkeypatch.setenv("UV_INDEX", f"our-own={server.url}")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "ci")
        monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", PASSWORD)
    project.write(files | {"backend.py": (dump + BACKEND).encode()})
    own_command = f'before-build = "env | grep -q $(cat {tmp_path}/password)"'
    write_files(tmp_path, {"password": PASSWORD})
    project.configure(f'requires = ["helper"]\n{own_command}\n{BUILD_SYSTEM}').build()

    seen = (tmp_path / "seen").read_text()
    assert len(seen.splitlines()) >= 3 and PASSWORD not in seen
