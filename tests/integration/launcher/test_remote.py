import getpass
import shutil
import socket
import subprocess
from contextlib import suppress

import pytest
from support import free_port, wait_until

from wheelkiln.launcher.store import Store
from wheelkiln.remote_cache import base
from wheelkiln.remote_cache.relay import Relay

NGINX = """
daemon off; user {user}; pid {folder}/pid; error_log {folder}/errors;
events {{}}
http {{
  access_log off;
  client_body_temp_path {folder}/tmp; proxy_temp_path {folder}/tmp; fastcgi_temp_path {folder}/tmp;
  uwsgi_temp_path {folder}/tmp; scgi_temp_path {folder}/tmp;
  server {{
    listen 127.0.0.1:{port}; root {folder}/data;
    dav_methods PUT; create_full_put_path on; client_max_body_size 1g;
    if ($http_authorization != "Bearer sesame-123") {{ return 401; }}
  }}
}}
"""


@pytest.fixture
def remote(launcher, monkeypatch):
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if not nginx:
        pytest.skip("needs nginx; .ci/run installs it")
    folder, port = launcher.folder / "nginx", free_port()
    (folder / "data").mkdir(parents=True)
    (folder / "conf").write_text(NGINX.format(folder=folder, port=port, user=getpass.getuser()))
    server = subprocess.Popen([nginx, "-c", folder / "conf", "-e", folder / "errors"])

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    wait_until(listens, 10)
    monkeypatch.setenv("WHEELKILN_REMOTE_TOKEN", "sesame-123")
    launcher.url = f"http://127.0.0.1:{port}/team"
    launcher.write({"a.cpp": "int answer() { return 3; }", "a.cu": "__global__ void k() {}"})
    yield folder / "data"
    server.terminate()
    server.wait()


def on_a_new_machine(launcher, file, *, is_writable=True):
    """Compile with an empty local cache, and with the run's side of the remote one."""
    shutil.rmtree(launcher.settings.store, ignore_errors=True)
    requests, warnings = launcher.folder / "requests", []
    store = Store(launcher.settings.store)
    with Relay(launcher.url, store, warnings.append, is_writable=is_writable).serving(requests):
        compiled = launcher.compile(file, remote_requests=str(requests))
    requests.rmdir()
    compiled.warnings = warnings
    return compiled


def test_another_machine_hits_without_running_a_step(launcher, remote):
    first = on_a_new_machine(launcher, "a.cu")
    second = on_a_new_machine(launcher, "a.cu")
    assert second.hit and second.steps == [] and second.object == first.object


def test_a_reader_writes_nothing(launcher, remote):
    on_a_new_machine(launcher, "a.cpp", is_writable=False)
    assert list(remote.iterdir()) == []


def test_a_damaged_or_swapped_remote_entry_is_a_miss(launcher, remote):
    on_a_new_machine(launcher, "a.cpp")
    first, second = remote.glob("team/*/*")
    first.write_bytes(second.read_bytes())
    second.write_bytes(b"<html>")
    again = on_a_new_machine(launcher, "a.cpp")
    assert (again.hit, again.call()) == (False, 3)


def test_a_wrong_token_is_reported_and_not_shown(launcher, remote, monkeypatch):
    monkeypatch.setenv("WHEELKILN_REMOTE_TOKEN", "wrong-token")
    [warning] = on_a_new_machine(launcher, "a.cpp").warnings
    assert "401" in warning and "wrong-token" not in warning


def test_a_remote_that_hangs_is_asked_once(launcher, monkeypatch):
    monkeypatch.setattr(base, "REQUEST_SECONDS", 0.5)
    launcher.write({"a.cpp": "int a;"})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        launcher.url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        [warning] = on_a_new_machine(launcher, "a.cpp").warnings
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()
    assert "not used for the rest of this run: no whole answer" in warning


def test_a_compile_after_the_run_has_ended_does_not_wait(launcher):
    launcher.write({"a.cpp": "int answer() { return 3; }"})
    assert launcher.compile("a.cpp", remote_requests=str(launcher.folder / "gone")).call() == 3


def test_a_saved_folder_serves_another_machine(launcher):
    launcher.write({"a.cpp": "int a;"})
    launcher.compile("a.cpp")
    restored = shutil.copytree(launcher.settings.store, launcher.folder / "restored")
    assert launcher.compile("a.cpp", store=str(restored), machine=str(launcher.folder / "m2")).hit
