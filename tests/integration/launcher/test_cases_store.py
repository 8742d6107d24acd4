"""A damaged, remote or busy store changes no result."""

import http.server
import threading
from contextlib import ExitStack

import pytest
from plain_comparison import Cases, compare

from wheelkiln.launcher.store import Store
from wheelkiln.remote_cache.relay import Relay

RELAYS = ExitStack()
CASES = Cases()
case = CASES.add
GXX = "g++ -c a.cpp -o out.o "
ONE = {"a.cpp": "int answer(int x) { return x * 3; }"}


def damage(how):
    return lambda box: [f.write_bytes(how(f.read_bytes())) for f in (box.dir / "store").glob("*/*")]


case("truncated entries", ONE, GXX, damage(lambda b: b[:-5]))
case("empty entries", ONE, GXX, damage(lambda b: b""))
case("flipped bit", ONE, GXX, damage(lambda b: b[:50] + bytes([b[50] ^ 1]) + b[51:]))


def remote(mode):
    def start(box):
        old = box.dir / "remote"
        (box.dir / "store").rename(old)

        class Handler(http.server.BaseHTTPRequestHandler):
            def log_message(*a):
                pass

            def do_GET(self):
                file = old / self.path[1:]
                if not file.exists():
                    self.send_error(404)
                    return
                body = (
                    max(old.glob("*/*"), key=lambda f: (f != file, f.stat().st_size)).read_bytes()
                    if mode == "swapped"
                    else file.read_bytes()
                )
                body = {"html": b"<html>", "short": body[:-9]}.get(mode, body)
                self.send_response(200)
                self.send_header("Content-Length", str(len(body) + 9 * (mode == "cut")))
                self.end_headers()
                self.wfile.write(body)

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        RELAYS.callback(server.server_close)
        RELAYS.callback(server.shutdown)
        url, store = f"http://127.0.0.1:{server.server_port}", Store(str(box.dir / "store"))
        RELAYS.enter_context(Relay(url, store, print, is_writable=False).serving(box.dir / "asked"))
        box.settings.update(remote_requests=str(box.dir / "asked"))

    return start


for mode in ["good", "swapped", "html", "short", "cut"]:
    case(f"remote {mode}", ONE, GXX, remote(mode), hit=mode == "good")
case(
    "four identical at once",
    ONE,
    "for i in 1 2 3; do g++ -c a.cpp -o $i.o & done; "
    + GXX
    + "; wait; cmp 1.o 2.o && cmp 3.o out.o",
)


@pytest.mark.parametrize("each", CASES, ids=str)
def test_it_equals_the_plain_compiler(each, tmp_path, toolkit):
    with RELAYS:
        compare(each, tmp_path, toolkit)
