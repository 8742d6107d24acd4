"""Each kind of target on its own, against servers on loopback."""

import threading
import time

import pytest
from indexes import SIGN_IN_PAGE, dribble
from packaging.version import Version
from support import make_wheel, write_files

from wheelkiln.config.project import load_project
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.publish.bundle import BundleFile
from wheelkiln.jobs.publish.sending import Upload
from wheelkiln.jobs.publish.tables import read_publishing
from wheelkiln.jobs.publish.targets import TARGETS, base
from wheelkiln.model.plan import Job
from wheelkiln.report.terminal import Terminal
from wheelkiln.system import process
from wheelkiln.system.hashing import file_digest
from wheelkiln.system.log import Log
from wheelkiln.wheels.filenames import identify

pytestmark = pytest.mark.offline

GITHUB = 'targets.github = { github-release = "v{version}" }\n'
HTML = {"Content-Type": "text/html"}


@pytest.fixture
def job_context():
    return JobContext(Job("publish", "publish", "tiny", {}, [], "", title=""), Log(), Terminal())


@pytest.fixture
def connect(pure, job_context):
    """Call it with more keys of the publish table. It returns the first target."""

    def open_first(keys="", retries=0):
        project = load_project(pure.set_tables(f"retries = {retries}\n{keys}").root)
        publishing = read_publishing(project)._replace(wait=5)
        outgoing = base.OutgoingRelease(project, publishing, job_context, "1.0", pure.pushed)
        return outgoing.target(publishing.targets[0])

    with process.supervision():
        yield open_first


@pytest.fixture
def upload(tmp_path):
    """Call it with a target. It uploads that many wheels."""

    def send(target, count=1):
        paths = [make_wheel(tmp_path / "bundle", "tiny", f"1.0+{n}", {}) for n in range(count)]
        files = [BundleFile(p.name, file_digest(p), p.stat().st_size) for p in paths]
        sending = Upload(target, tmp_path / "bundle", files)
        target.check_room(len(sending.missing))
        target.prepare(paths)
        sending.run()

    return send


@pytest.fixture
def pauses(monkeypatch):
    """The seconds of each pause, which is recorded and not taken."""
    taken = []
    monkeypatch.setattr(process, "check_cancelled", lambda wait=0: wait and taken.append(wait))
    return taken


def answer_project_page(index, *answer):
    index.intercept = lambda h, _: h.path == "/simple/tiny/" and (h.reply(*answer) or True)


@pytest.mark.parametrize(
    "answer",
    [
        (200, SIGN_IN_PAGE, HTML),
        (200, b"<h1>Access denied</h1>The proxy blocks /simple/tiny/.", HTML),
        (200, b'<div id="app"></div><script src="/sso.js"></script>', HTML),
        (200, b'<meta http-equiv="refresh" content="0; url=/login">', HTML),
        (200, b'<a href="/vpn-client-2.0.zip">vpn-client-2.0.zip</a>', HTML),
        (200, b'{"error": "sign in"}', {"Content-Type": "application/json"}),
        (302, b"", {"Location": "/"}),
        (302, b"", {"Location": "/users/sign/in"}),
        (302, b"", {"Location": "/simple/tiny/"}),
    ],
)
def test_another_page_is_not_taken_for_an_empty_index(connect, index, answer):
    answer_project_page(index, *answer)
    with pytest.raises(WheelkilnError, match="index-url") as error:
        connect().list_files("tiny")
    assert "secret" not in str(error.value)


def test_a_redirect_to_another_hosts_sign_in_page(connect, index):
    other_host = index.url.replace("127.0.0.1", "localhost")
    location = f"{other_host}/login?state=secret&next=/simple/tiny/"
    answer_project_page(index, 302, b"", {"Location": location})
    with pytest.raises(WheelkilnError, match="/login, which may be a sign-in page"):
        connect().list_files("tiny")


@pytest.mark.parametrize(
    "page",
    [
        b'<meta name="pypi:repository-version" content="1.1"><p>Nothing yet',
        b"<title>team/dev: links for tiny</title><form><input type=submit></form>",
        b'<title>Simple Index</title><meta name="api-version" value="2">',
        b"<h1>Index of /simple/tiny/</h1><a href='../'>../</a>",
        b"<!DOCTYPE html><html><body></body></html>",
    ],
)
def test_an_empty_listing_is_one(connect, index, page):
    answer_project_page(index, 200, page, HTML)
    assert connect().list_files("tiny") == []


def test_yanked_files_are_no_released_version(connect, index):
    page = b'<a href="tiny-9.tar.gz" data-yanked="">tiny-9.tar.gz</a><a href="a">tiny-1.tar.gz</a>'
    answer_project_page(index, 200, page, HTML)
    assert connect().released_versions("tiny") == {Version("1")}


def test_an_index_that_sends_a_byte_at_a_time_meets_the_timeout(connect, index):
    stop = threading.Event()
    index.intercept = lambda handler, _: dribble(handler, "body", stop)
    with pytest.raises(WheelkilnError, match="no whole answer"):
        connect('timeout = "1s"').list_files("tiny")
    stop.set()


def test_an_indexs_retry_after_delays_the_next_upload(connect, upload, index, pauses):
    def refuse_first(handler, _):
        if handler.command == "POST" and len(index.uploads) == 1:
            return handler.reply(429, b"slow down", {"Retry-After": "30"}) or True
        return None

    index.intercept = refuse_first
    upload(connect(retries=1))
    assert len(index.files()) == 1 and 20 < max(pauses) <= 30


@pytest.mark.parametrize("body", [SIGN_IN_PAGE, b'{"message": "sign in"}', b"[1]", b"\xff"])
def test_another_page_is_not_taken_for_githubs_api(connect, github, body):
    github.intercept = lambda handler: handler.reply(200, body) or True
    with pytest.raises(WheelkilnError, match="sign-in page"):
        connect(GITHUB).list_files("tiny")


def test_githubs_versions_are_the_tags_of_its_published_releases(connect, github):
    for tag in ("v1.1", "v0.9", "docs-3.0", "vnext"):
        github.add_release(tag_name=tag)
    github.add_release(tag_name="v2.0", draft=True)
    assert connect(GITHUB).released_versions("tiny") == {Version("1.1"), Version("0.9")}


def test_a_draft_keeps_its_tag_and_a_file_costs_one_request(connect, upload, github):
    github.page_size = 100
    upload(connect(GITHUB), 30)
    assert (github.releases[0]["tag_name"], github.releases[0]["draft"]) == ("v1.0", False)
    assert len(github.content) == 30 and len(github.requests) < 40


def test_only_our_own_draft_is_unfinished(connect, github):
    connect(GITHUB).prepare([])
    assert connect(GITHUB).is_unfinished()
    github.releases[0]["body"] = "A maintainer publishes this one."
    assert not connect(GITHUB).is_unfinished()


def test_an_incomplete_asset_is_replaced(connect, upload, github, pauses):
    github.failures_left = 2
    upload(connect(GITHUB, retries=2))
    assert [asset["state"] for asset in github.assets] == ["uploaded"]


@pytest.mark.parametrize("status", [403, 404])
def test_a_commit_with_other_workflows_needs_its_tag_pushed(connect, upload, github, pure, status):
    github.refuses_commits = status
    with pytest.raises(WheelkilnError, match=f"workflows differ.*{pure.pushed}:refs/tags/v1.0"):
        connect(GITHUB).prepare([])
    github.tags.append("v1.0")
    upload(connect(GITHUB))
    assert len(github.content) == 1


def test_a_release_takes_a_thousand_assets(connect, upload, github):
    github.page_size = 100
    github.add_release(tag_name="v1.0")
    github.assets += [
        {"name": f"{n}.txt", "url": "", "size": 1, "state": "uploaded"} for n in range(999)
    ]
    with pytest.raises(WheelkilnError, match="1,001 assets"):
        upload(connect(GITHUB), 2)
    assert not github.content
    upload(connect(GITHUB), 1)


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (403, lambda: {"Retry-After": 90}, 90),
        (429, lambda: {"Retry-After": "soon"}, 60),
        (
            403,
            lambda: {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 900},
            900,
        ),
    ],
)
def test_a_rate_limit_is_waited_out(connect, github, pauses, status, headers, seconds):
    github.intercept = lambda handler: (
        len(github.requests) == 1 and (handler.reply(status, b"rate limit", headers()) or True)
    )
    assert connect(GITHUB, retries=1).list_files("tiny") == []
    assert max(pauses) == pytest.approx(seconds, abs=20)


def test_a_pause_of_hours_is_an_error(connect, github):
    github.intercept = lambda handler: handler.reply(429, b"", {"Retry-After": 20000}) or True
    with pytest.raises(WheelkilnError, match="takes no request for 5h33m"):
        connect(GITHUB, retries=1).list_files("tiny")


class FolderTarget(base.PublishTarget):
    """A toy kind of target: `folder://NAME` is a folder beside the project."""

    @property
    def folder(self):
        return self.outgoing.project.root.with_name(self.url.partition("://")[2])

    def send(self, path):
        write_files(self.folder, {path.name: path.read_bytes()})

    def _list(self, project):
        return [
            base.RemoteFile(path.name, identify(path.name), "", file_digest(path))
            for path in self.folder.glob(f"{project}-*")
        ]


def test_a_new_kind_of_target_is_one_class_and_one_registry_line(
    connect, upload, monkeypatch, tmp_path
):
    monkeypatch.setitem(TARGETS, "folder", f"{__name__}:FolderTarget")
    upload(connect('targets.disk.repository-url = "folder://shelf"'), 2)
    assert len(list((tmp_path / "shelf").iterdir())) == 2
