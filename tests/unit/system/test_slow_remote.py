"""A request to the remote cache is retried, and has a deadline however slow the server is."""

import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from wheelkiln.remote_cache import base
from wheelkiln.remote_cache.relay import open_store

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


@pytest.fixture(params=["http", "s3"])
def store_at(request, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    return lambda url: open_store(url if request.param == "http" else f"s3://team?endpoint={url}")


@pytest.mark.parametrize("part", BEGINNINGS)
def test_a_trickling_server_is_dropped(store_at, part, monkeypatch):
    monkeypatch.setattr(base, "REQUEST_SECONDS", 0.2)
    with trickling(BEGINNINGS[part]) as (url, _):
        if part == "headers":
            with pytest.raises(base.RemoteFailure, match="no whole answer"):
                store_at(url).put("a", b"entry")
        with pytest.raises(base.RemoteFailure, match="no whole answer"):
            store_at(url).get("a")


def test_a_large_entry_earns_time(store_at, monkeypatch):
    monkeypatch.setattr(base, "REQUEST_SECONDS", 1)
    piece = b"x" * 100_000
    with trickling(HEAD % (60 * len(piece)), piece, 60) as (url, _):
        assert store_at(url).get("a") == piece * 60


def test_an_entry_that_is_cut_off_is_a_failure(store_at):
    with trickling(HEAD % 10, count=2) as (url, _), pytest.raises(base.RemoteFailure):
        store_at(url).get("a")


@pytest.mark.parametrize("status", [500, 503])
def test_a_busy_server_is_asked_again(store_at, status):
    statuses = [status, 200]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(statuses.pop(0))
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(b"entry")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert store_at(f"http://127.0.0.1:{server.server_port}").get("a") == b"entry"
        server.shutdown()
    assert statuses == []


@pytest.mark.parametrize("store_at", ["s3"], indirect=True)
def test_a_redirect_to_the_buckets_region_is_signed_for_it(store_at):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_signed = "/eu-north-1/s3/aws4_request" in self.headers["Authorization"]
            body = b"entry" if is_signed else b"<Error><Code>TemporaryRedirect</Code></Error>"
            self.send_response(200 if is_signed else 307)
            self.send_header("x-amz-bucket-region", "eu-north-1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        assert store_at(f"http://127.0.0.1:{server.server_port}").get("a") == b"entry"
        server.shutdown()
