"""Package indexes on loopback, and a relay in front of one that can make any request fail."""

import hashlib
import http.client
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import requests
from passlib.apache import HtpasswdFile
from support import free_port, listening

TOKEN = "pypi-AgEIcHlwaS5vcmc-only-for-tests"


def digests(files):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


@contextmanager
def pypiserver(folder):
    """Yield a pypiserver's URL. It lists its folder for each request, so a test may edit that."""
    folder.mkdir()
    passwords = HtpasswdFile(str(folder.with_suffix(".htpasswd")), new=True)
    passwords.set_password("__token__", TOKEN)
    passwords.save()
    port = free_port()
    argv = [sys.executable, "-m", "pypiserver", "run", "-i", "127.0.0.1", "-p", port]
    argv += ["-P", passwords.path, "--backend", "simple-dir"]
    # Its default is to send clients on to PyPI. Nothing listens at this one.
    argv += ["--fallback-url", "http://127.0.0.2:9/simple/", folder]
    with listening(argv, port) as url:
        yield url


@contextmanager
def devpi(folder):
    """Yield the URL of an index that the user `team` may upload to."""
    programs, port = Path(sys.executable).parent, free_port()
    setup = [programs / "devpi-init", "--serverdir", folder, "--no-root-pypi"]
    setup += ["--root-passwd", "root"]
    subprocess.run(setup, check=True, capture_output=True)
    argv = [programs / "devpi-server", "--serverdir", folder, "--offline-mode"]
    with listening([*argv, "--host", "127.0.0.1", "--port", port], port) as url:
        index = {"bases": [], "volatile": False, "acl_upload": ["team"]}
        for path, settings in (("team", {"password": TOKEN}), ("team/dev", index)):
            requests.put(f"{url}/{path}", json=settings, auth=("root", "root")).raise_for_status()
        yield f"{url}/team/dev/"


class Loopback:
    """Answers every request with `self.answer(handler, body)`."""

    def __init__(self, tls=None):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                while self.headers["Transfer-Encoding"] and (n := int(self.rfile.readline(), 16)):
                    body += self.rfile.read(n + 2)[:-2]
                if self.headers["Transfer-Encoding"]:
                    self.rfile.readline()
                del self.headers["Transfer-Encoding"]
                owner.answer(self, body)

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

            def reply(self, status, body=b"", headers=()):
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **dict(headers)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.handle_error = lambda *_: None
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


# What the client sees, and whether the server got the request.
FAULTS = {
    "500": (500, False),
    "429": (429, False),
    "403": (403, False),
    "false yes": (200, False),
    "false no": (400, True),
    "502 after": (502, True),
    "reset": ("reset", False),
    "reset after": ("reset", True),
    "hang": ("hang", False),
}


SIGN_IN_PAGE = b"""<html><title>Sign in</title><form action="/login?next=/simple/tiny/">
<input name="user"><input type="password" name="password"></form><a href="/help">Help</a></html>"""


def dribble(handler, part, stop):
    """Answer with five bytes a second of the `headers` or the `body`, until `stop` is set."""
    start = b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n"
    handler.wfile.write(start + (b"\r\n" if part == "body" else b"X-Slow: "))
    while not stop.wait(0.2):
        handler.wfile.write(b"x")
    return True


class Relay(Loopback):
    """Passes requests on to a real server, unless `intercept` says otherwise."""

    def __init__(self, upstream, tls=None):
        super().__init__(tls)
        self.upstream = urlsplit(upstream).netloc
        self.requests = []
        self.uploads = []
        """The names of the files that were offered, in order."""
        self.intercept = lambda handler, body: None
        """May return the name of a fault, or True if it has answered the request itself."""

    def answer(self, handler, body):
        self.requests.append(f"{handler.command} {handler.path}")
        if name := re.search(rb'name="content"; filename="([^"]+)"', body):
            self.uploads.append(name[1].decode())
        fault = self.intercept(handler, body)
        if fault is True:
            return
        seen, arrives = FAULTS.get(fault, (None, True))
        if arrives:
            status, content, headers = self.forward(handler, body)
        if seen is None:
            handler.reply(status, content, headers)
        elif seen == "hang":
            time.sleep(20)
        elif seen != "reset":
            # Some servers repeat what they were sent.
            handler.reply(seen, f"no, {handler.headers['Authorization']} {TOKEN}".encode())

    def forward(self, handler, body):
        connection = http.client.HTTPConnection(self.upstream)
        connection.request(handler.command, handler.path, body, dict(handler.headers))
        response = connection.getresponse()
        own = ("date", "server", "connection", "transfer-encoding")
        headers = [(k.title(), v) for k, v in response.getheaders() if k.lower() not in own]
        return response.status, response.read(), headers
