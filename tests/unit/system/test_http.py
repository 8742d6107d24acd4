"""Requests end at their deadline, or when the run is interrupted, whatever the server does."""

import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest
from indexes import SIGN_IN_PAGE, Loopback, dribble

from wheelkiln.config.sources import Release
from wheelkiln.errors import Cancelled, WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.jobs.image import tags
from wheelkiln.runtime.engines import Unavailable
from wheelkiln.sources.sdist_download import download_sdist
from wheelkiln.system import http, process


@pytest.fixture
def server():
    with Loopback() as running, process.supervision():
        running.stop = threading.Event()
        yield running
        running.stop.set()


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_byte_at_a_time_meets_the_deadline(server, part):
    server.answer = lambda handler, _: dribble(handler, part, server.stop)
    with pytest.raises(http.LimitExceeded, match="no whole answer"):
        http.HttpClient(0.5).request("GET", server.url)


def test_a_slow_download_earns_the_time_that_it_needs(server):
    block = bytes(10 * http.SLOWEST_BYTES_PER_SECOND)

    def answer(handler, _):
        handler.reply(200, block, {"Content-Length": 4 * len(block)})
        for _ in range(3):
            time.sleep(0.5)
            handler.wfile.write(block)

    server.answer, received = answer, []
    http.HttpClient(1).request("GET", server.url, sink=received.append)
    assert b"".join(received) == block * 4


def test_a_page_has_a_largest_size(server, monkeypatch):
    monkeypatch.setattr(http, "LARGEST_PAGE", 50_000)
    server.answer = lambda handler, _: handler.reply(200, bytes(50_001))
    with pytest.raises(http.LimitExceeded, match="more than 50 kB"):
        http.HttpClient().request("GET", server.url)


def test_cancelling_the_run_stops_a_request(server):
    server.answer = lambda handler, _: (process.cancel(), dribble(handler, "headers", server.stop))
    with pytest.raises(Cancelled):
        http.HttpClient(3600).request("GET", server.url)
    with process.supervision():
        process.check_cancelled()


def test_ctrl_c_ends_a_process_that_waits_for_an_answer(server):
    def answer(handler, _):
        child.send_signal(signal.SIGINT)
        dribble(handler, "headers", server.stop)

    server.answer = answer
    script = "from wheelkiln.system.http import HttpClient\n"
    script += f"HttpClient(3600).request('GET', {server.url!r})"
    child = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    assert child.wait() == -signal.SIGINT


def test_an_indexs_password_goes_to_no_other_server(server, tmp_path):
    logins = {}

    def answer(handler, _):
        logins[handler.path] = handler.headers["Authorization"]
        link = f'<a href="{files.url}/tiny-1.0.tar.gz">tiny-1.0.tar.gz</a>'
        if handler.path == "/tiny/":
            handler.reply(302, b"", {"Location": f"{files.url}/moved/tiny/"})
        else:
            handler.reply(200, link.encode())

    with Loopback() as files:
        server.answer = files.answer = answer
        url = server.url.replace("://", "://team:sesame@")
        indexes = replace(read_indexes(), default=url, extra=[], find_links=[])
        download_sdist(Release("tiny", "1.0", ""), indexes, tmp_path)
    assert logins.pop("/tiny/") and logins == {"/moved/tiny/": None, "/tiny-1.0.tar.gz": None}


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), (None, 0), ("-1", 0), ("soon", 0)])
def test_retry_after(header, seconds):
    assert http.parse_retry_after(header) == seconds


@pytest.mark.parametrize(
    "answer",
    [
        lambda handler, stop: dribble(handler, "body", stop),
        lambda handler, _: handler.reply(200, SIGN_IN_PAGE),
        lambda handler, _: handler.reply(200, b"[]"),
        lambda handler, _: handler.reply(200, b"{}", {"Link": '<?again>; rel="next"'}),
    ],
    ids=["slow", "sign-in", "other JSON", "endless"],
)
def test_a_registry_that_gives_no_list_of_tags(server, monkeypatch, answer):
    monkeypatch.setattr(tags, "_SECONDS", 0.5)
    monkeypatch.setattr(http, "MOST_PAGES", 3)
    server.answer = lambda handler, _: answer(handler, server.stop)
    with pytest.raises(Unavailable, match="can't be listed"):
        tags.list_tags(f"{server.url.removeprefix('http://')}/team/ops")


@pytest.mark.parametrize("fault", ["sign-in page", "no whole answer"])
def test_an_index_that_gives_no_sdist(server, monkeypatch, tmp_path, fault):
    def answer(handler, _):
        if fault == "sign-in page":
            handler.reply(200, SIGN_IN_PAGE)
        elif handler.path == "/tiny/":
            handler.reply(200, b'<a href="/tiny-1.0.tar.gz">tiny-1.0.tar.gz</a>')
        else:
            dribble(handler, "body", server.stop)

    server.answer = answer
    monkeypatch.setattr(http, "REQUEST_SECONDS", 0.5)
    indexes = replace(read_indexes(), default=server.url, extra=[], find_links=[])
    with pytest.raises(WheelkilnError, match=fault):
        download_sdist(Release("tiny", "1.0", ""), indexes, tmp_path)
