"""Secrets are hidden in every form in which tools print them, and other text stays."""

import os
import random
import string
from urllib.parse import quote

import pytest

from wheelkiln.commands.secret_variables import (
    hide_configured_secrets,
    inherited_variables,
    without_upload_variables,
)
from wheelkiln.config.project import read_project
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.system import log
from wheelkiln.system.log import hide, redact


@pytest.fixture(autouse=True)
def no_registered_secrets(monkeypatch):
    monkeypatch.setattr(log, "_hidden", set())


@pytest.mark.parametrize(
    "url",
    [
        "https://host/simple?token=@@",
        "https://host/simple/?a=1&access_token=@@&b=2",
        "https://host/a.whl?X-Amz-Credential=@@&amp;X-Amz-Signature=@@",
        "https://host/simple?sv=1&sig=@@",
        "https://host/simple?apiKey=@@",
        "https://@@@host/simple",
        "https://@@:@@@host:8443/simple",
    ],
)
def test_credentials_in_any_url_are_hidden(url):
    expected = url.replace("@@:@@", "@@").replace("@@", "***")
    assert redact(f"can't get `{url.replace('@@', 'ab%2Fc')}`") == f"can't get `{expected}`"


@pytest.mark.parametrize("password", ["a/b", "a@b", "a#b?c", "/a:b@c/d"])
def test_a_password_that_was_not_escaped_is_hidden(password):
    assert redact(f"https://me:{password}@host/simple") == "https://***@host/simple"


@pytest.mark.parametrize(
    "text",
    [
        "git+https://host:8443/team/repo@v1",
        "docker://host/team/image@sha256:abc",
        "http://[::1]:80/repo@v1",
        "https://host/list?page=2&max_tokens=5&keyword=x",
    ],
)
def test_other_urls_stay(text):
    assert redact(text) == text


def test_an_indexs_secrets_are_hidden_alone_decoded_and_encoded(monkeypatch, tmp_path):
    generator = random.Random(1)
    alphabet = string.ascii_letters + "/@:+=%&#?é"
    places = ["PIP_INDEX_URL", "UV_INDEX", "PIP_FIND_LINKS", "https_proxy", "WHEELKILN_TORCH_INDEX"]
    for _ in range(50):
        password, token = ("".join(generator.choices(alphabet, k=12)) for _ in range(2))
        url = f"https://me:{quote(password, safe='')}@host/simple?t={quote(token, safe='')}"
        with monkeypatch.context() as patch:
            if generator.random() < 0.8:
                patch.setenv(generator.choice(places), url)
            else:
                (tmp_path / "pip.conf").write_text(f"[global]\nfind-links = {url}")
                patch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
                patch.delenv("PIP_FIND_LINKS", raising=False)
            read_indexes()
        forms = [form for text in (password, token) for form in (text, quote(text, safe=""))]
        assert redact(" ".join(forms)) == "*** *** *** ***", url
        assert redact(url) == "https://***@host/simple?t=***"


def test_a_secret_that_holds_another_is_hidden_whole():
    hide("sesame", "open-sesame-now")
    assert redact("open-sesame-now") == "***"


def test_cluster_jobs_keep_only_the_secrets_that_they_need(tmp_path, monkeypatch):
    table = b"""
        [tool.wheelkiln]
        publish.targets.a.password-env = "UPLOAD"
        publish.targets.b.password-env = "NAMED"
        publish.targets.c.github-release = "v{version}"
        examples.overrides.x.pass-env = ["NAMED"]
        images.x.secrets = { git = "GH_TOKEN", index = "PIP_EXTRA_INDEX_URL" }
    """
    config = read_project(tmp_path, table).config
    needed = {"NAMED", "GH_TOKEN", "PIP_EXTRA_INDEX_URL", "WHEELKILN_REMOTE_TOKEN"}
    names = {*needed, "UPLOAD", "GITHUB_TOKEN", "TWINE_PASSWORD", "PYPI_ID_TOKEN"}
    for name in names:
        monkeypatch.setenv(name, "value")
    with without_upload_variables(config):
        assert names & os.environ.keys() == needed
    assert names <= os.environ.keys()
    assert names & inherited_variables(config).keys() == {"PIP_EXTRA_INDEX_URL"}


def test_a_github_token_that_no_target_uses_is_inherited(tmp_path, monkeypatch):
    monkeypatch.setenv("GH_TOKEN", "value")
    assert "GH_TOKEN" in inherited_variables(read_project(tmp_path, b"").config)


@pytest.mark.parametrize(
    ("value", "is_hidden"),
    [
        ("ghp_madeUpValue", True),
        ("12345678", True),
        ("/made/up+base64=", True),
        ("8.0;9.0+PTX", False),
        ("/usr/bin:/no/such/folder", False),
    ],
)
def test_a_passed_value_is_hidden_whatever_its_name(tmp_path, monkeypatch, value, is_hidden):
    monkeypatch.setenv("PLAIN_NAME", value)
    table = b'[tool.wheelkiln.examples]\npass-env = ["PLAIN_NAME"]'
    hide_configured_secrets(read_project(tmp_path, table).config)
    assert redact(f"--auth {value}") == f"--auth {'***' if is_hidden else value}"
