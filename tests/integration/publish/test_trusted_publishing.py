"""twine is told that a relay on loopback is PyPI. The relay also plays GitHub's identity server."""

import base64
import json
import ssl
import subprocess

import pytest
from indexes import TOKEN, Relay
from support import write_files

CLAIMS = b'{"aud": "pypi"}'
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


def test_ci_proves_who_it_is_and_attests_each_file(release, index, pypi, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", "a password")
    assert "takes only API tokens" in release.aim(f"{pypi.url}/", "sdist = false").publish(status=1)

    identity = f"e30.{base64.b64encode(CLAIMS).decode()}.e30"
    answers = {
        "/_/oidc/audience": (200, {"audience": "pypi"}),
        "/_/oidc/mint-token": (422, {"errors": [{"code": "invalid-publisher", "description": ""}]}),
        "/identity": (200, {"value": identity}),
    }
    attested = []

    def answer(handler, body):
        attested.extend([True] * (b'name="attestations"' in body))
        if found := answers.get(handler.path.partition("?")[0]):
            return handler.reply(found[0], json.dumps(found[1]).encode()) or True
        return None

    pypi.intercept = index.intercept = answer
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{index.url}/identity?v=1")
    monkeypatch.delenv("TWINE_PASSWORD")
    assert "invalid-publisher" in release.publish(status=1) and pypi.uploads == []
    answers["/_/oidc/mint-token"] = (200, {"token": TOKEN})
    release.publish()
    assert index.files() == release.bundled and len(attested) == 4
