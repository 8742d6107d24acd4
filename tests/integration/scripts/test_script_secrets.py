"""A script sees no other step's secret, unless `pass-env` names it. No output shows one."""

import pytest

TABLES = """
[tool.wheelkiln.publish.targets]
team = { repository-url = "https://index.invalid/", password-env = "TEAM" }
other = { repository-url = "https://other.invalid/", password-env = "NAMED" }
github.github-release = "v{version}"
[tool.wheelkiln.images.a]
secrets.id = "FOR_IMAGE"
[tool.wheelkiln.examples]
pass-env = ["NAMED"]
"""
SECRETS = """
    TWINE_PASSWORD TWINE_USERNAME TEAM NAMED GITHUB_TOKEN GH_TOKEN FOR_IMAGE WHEELKILN_REMOTE_TOKEN
    ACTIONS_ID_TOKEN_REQUEST_URL ACTIONS_ID_TOKEN_REQUEST_TOKEN PYPI_ID_TOKEN SIGSTORE_ID_TOKEN
""".split()  # noqa: SIM905


def everything_written(project):
    files = (project.root / ".wheelkiln").rglob("*")
    return "".join(file.read_text() for file in files if file.is_file())


@pytest.mark.offline
def test_an_example_gets_only_the_secret_that_it_asks_for(project, monkeypatch):
    for name in SECRETS:
        monkeypatch.setenv(name, f"sesame-{name}")
    monkeypatch.setenv("ORDINARY", "kept")
    script = 'env | grep -e =sesame- -e ^ORDINARY= | sort | tee seen; echo "$NAMED"; false'
    output = project.configure(TABLES).examples({"a": script}).nox("examples", "a", succeeds=False)
    seen = (project.root / "examples/a/seen").read_text().split()
    assert seen == ["NAMED=sesame-NAMED", "ORDINARY=kept"]
    assert "NAMED=***" in project.log("a")
    assert "sesame-NAMED" not in output + everything_written(project)


@pytest.mark.exhaustive
@pytest.mark.downloads
def test_the_ext_command_gets_none(project, monkeypatch):
    for name in SECRETS:
        monkeypatch.setenv(name, f"sesame-{name}")
    ext = '[tool.wheelkiln.ext]\ncommand = "env > seen"'
    project.configure(TABLES + ext, top='accept = ["nothing-compiled"]').package("pure")
    project.nox("ext")
    seen = (project.root / "seen").read_text()
    assert "BUILD_EXT=1" in seen and "sesame-" not in seen


@pytest.mark.exhaustive
def test_an_installer_that_fails_shows_no_token_of_the_index(project, monkeypatch, server):
    url = server.url.replace("://", "://me:pass%2Fsesame@") + "/simple?token=query-sesame"
    for name in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
        monkeypatch.setenv(name, url)
    project.configure().package("pure").examples({"a": "pip install -v no-such-package"})
    output = project.fail() + everything_written(project)
    output += project.nox("examples", "a", succeeds=False) + everything_written(project)
    assert server.requests and "token=***" in output and "sesame" not in output
