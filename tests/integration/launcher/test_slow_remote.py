"""A request to the remote cache has a deadline, however slowly the server answers."""

import signal
import socketserver
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from wheelkiln.launcher.backends import http
from wheelkiln.launcher.settings import Settings

KEY = "a" * 64
HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n"
BEGINNINGS = {
    "headers": b"HTTP/1.1 200 OK\r\nX-Slow: ",
    "body": HEAD % 10**8,
    "chunks": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n",
}


@contextmanager
def trickling(beginning, piece=b"x", count=10**6):
    """Yield the URL of a server that answers a piece at a time, and an event for its request."""
    asked = threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(1 << 16)
                asked.set()
                self.request.sendall(beginning)
                for _ in range(count):
                    self.request.sendall(piece)
                    time.sleep(0.02)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", asked
        server.shutdown()


def backend_for(url, folder, warnings):
    marker = str(folder / "down")
    settings = Settings("", "", remote=url, remote_writable=True, remote_down_marker=marker)
    return http.HttpBackend(settings, warnings.append)


@pytest.mark.parametrize("part", BEGINNINGS)
def test_a_trickling_server_is_dropped(part, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "_BASE_SECONDS", 0.2)
    warnings = []
    with trickling(BEGINNINGS[part]) as (url, _):
        backend = backend_for(url, tmp_path, warnings)
        if part == "headers":
            backend.put(KEY, b"entry")
            assert "not written to" in warnings.pop()
        assert backend.get(KEY) is None and backend.get(KEY) is None
    assert warnings == [
        "the remote cache is not used for the rest of this run: it timed out, being too slow"
    ]


def test_a_large_entry_earns_time_but_only_up_to_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(http, "_BASE_SECONDS", 0.5)
    piece, warnings = b"x" * 100_000, []
    with trickling(HEAD % (30 * len(piece)), piece, 30) as (url, _):
        assert backend_for(url, tmp_path, warnings).get(KEY) == piece * 30
        monkeypatch.setattr(http, "_LONGEST_SECONDS", 0.1)
        assert backend_for(url, tmp_path, warnings).get(KEY) is None


def test_an_entry_that_is_cut_off_is_reported(tmp_path):
    warnings = []
    with trickling(HEAD % 10, count=2) as (url, _):
        assert backend_for(url, tmp_path, warnings).get(KEY) is None
    assert "in the middle of an entry" in warnings[0]


@pytest.mark.exhaustive
def test_a_compile_goes_on_after_the_deadline_and_a_signal_ends_it_sooner(launcher):
    launcher.write({"a.cpp": "int answer() { return 3; }"})
    with trickling(BEGINNINGS["body"]) as (url, asked):
        settings = {"remote": url, "remote_down_marker": str(launcher.folder / "down")}
        waiting = launcher.start("a.cpp", **settings)
        assert asked.wait(60)
        waiting.process.terminate()
        assert waiting.wait(succeeds=False).process.returncode == -signal.SIGTERM
        assert not list(launcher.folder.glob("down*"))
        compiled = launcher.compile("a.cpp", **settings)
    assert compiled.call() == 3 and "too slow" in compiled.tally.warnings[0]
