"""twine is told that a relay on loopback is PyPI. The relay also plays GitHub's identity server."""

import base64
import json
import ssl
import subprocess
from types import SimpleNamespace

import pytest
from indexes import TOKEN, Relay
from support import Project, write_files

from wheelkiln.config.schema import Destination
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.jobs.publish.targets import credentials

SIGNER = """
import pathlib, sys
assert sys.argv[1] == "sign"
for name in sys.argv[2:]:
    pathlib.Path(name + ".publish.attestation").write_text('{"version": 1}')
"""


@pytest.fixture
def pypi(index, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    argv = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"]
    argv += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Relay(f"http://{index.upstream}", tls) as relay:
        patch = f"import twine.utils\ntwine.utils.DEFAULT_REPOSITORY = '{relay.url}/'"
        write_files(tmp_path / "site", {"sitecustomize.py": patch, "pypi_attestations.py": SIGNER})
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        monkeypatch.setenv("TWINE_CERT", str(certificate))
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        monkeypatch.setenv("GITHUB_ACTIONS", "true")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "the job's own")
        yield relay


def id_token(number):
    claims = json.dumps({"aud": "pypi", "jti": number}).encode()
    return f"e30.{base64.b64encode(claims).decode()}.e30"


class Exchange:
    """Plays GitHub's identity server, and PyPI's exchange, which takes each id token once."""

    def __init__(self, *relays):
        self.used, self.attested = [], 0
        self.knows_publisher = True
        for relay in relays:
            relay.intercept = self.intercept

    def intercept(self, handler, body):
        if b'name="attestations"' in body:
            self.attested += 1
        match handler.path.partition("?")[0]:
            case "/_/oidc/audience":
                status, answer = 200, {"audience": "pypi"}
            case "/identity":
                status, answer = 200, {"value": id_token(len(self.used))}
            case "/_/oidc/mint-token":
                status, answer = self.mint(json.loads(body)["token"])
            case _:
                return None
        return handler.reply(status, json.dumps(answer).encode()) or True

    def mint(self, token):
        if token in self.used or not self.knows_publisher:
            code = "invalid-reuse-token" if self.knows_publisher else "invalid-publisher"
            return 422, {"errors": [{"code": code, "description": ""}]}
        self.used.append(token)
        return 200, {"token": TOKEN}


def publish(project, status=0):
    """Run `invoke publish` in a new Python, which reads the `sitecustomize` of `pypi`."""
    done = Project.invoke(project, "publish")
    assert done.returncode == status, done.stdout
    return done.stdout


def use_gitlab(monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    monkeypatch.setenv("GITLAB_CI", "true")
    monkeypatch.setenv("CI_PIPELINE_SOURCE", "web")
    monkeypatch.setenv("PYPI_ID_TOKEN", id_token("the only one"))


def test_ci_proves_who_it_is_and_attests_each_file(release, index, pypi, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "a password")
    release.aim(f"{pypi.url}/", "sdist = false")
    assert "takes only API tokens" in publish(release, status=1)

    exchange = Exchange(pypi, index)
    exchange.knows_publisher = False
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{index.url}/identity?v=1")
    monkeypatch.delenv("TWINE_PASSWORD")
    assert "invalid-publisher" in publish(release, status=1) and pypi.uploads == []
    exchange.knows_publisher = True
    publish(release)
    assert index.files() == release.bundled and (exchange.attested, len(exchange.used)) == (2, 1)


def test_gitlabs_one_id_token_serves_every_file(release, index, pypi, monkeypatch):
    exchange = Exchange(pypi)
    release.aim(f"{pypi.url}/", "sdist = false")
    use_gitlab(monkeypatch)
    monkeypatch.delenv("TWINE_PASSWORD")
    assert "sent 2 files" in publish(release) and len(exchange.used) == 1


def test_a_token_is_renewed_before_it_expires_where_ci_allows_it(index, pypi, monkeypatch):
    exchange, minutes = Exchange(pypi, index), 0
    monkeypatch.setattr(credentials, "time", SimpleNamespace(monotonic=lambda: minutes * 60))
    target = TargetSettings("pypi", Destination(repository_url=f"{pypi.url}/"), [], None)
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{index.url}/identity?v=1")
    login = credentials.Credentials(target, 60)
    exchanges = []
    for minutes in (0, 9, 11, 20):  # noqa: B007
        assert login.upload_token() == TOKEN
        exchanges.append(len(exchange.used))
    assert exchanges == [1, 1, 2, 2]

    use_gitlab(monkeypatch)
    monkeypatch.delenv("ACTIONS_ID_TOKEN_REQUEST_URL")
    login = credentials.Credentials(target, 60)
    for minutes in (0, 14):  # noqa: B007
        assert login.upload_token() == TOKEN
    minutes = 16
    with pytest.raises(WheelkilnError, match="Retry the job"):
        login.upload_token()
