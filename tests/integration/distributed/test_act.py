"""The generated workflow under act, for small packages. The ports run it with images."""

import json
import re

import pytest
from act import offline_github, pull_request, push
from indexes import TOKEN, digests
from support import CUDA_MATRIX, Project, commit_all, git

pytestmark = [pytest.mark.second_tier, pytest.mark.exhaustive]

SECRET = 'a "quoted" secret\nof two lines $HOME'
TABLES = """
[tool.wheelkiln.tests]
command = "python -c 'from tiny import _C; assert _C.answer() == 42'"
[tool.wheelkiln.examples]
pass-env = ["DATA_TOKEN"]
gpus = 0
[tool.wheelkiln.ci]
runners.gpu = "gpu"
pages-branch = "gh-pages"
repository = "team/tiny"
[tool.wheelkiln.publish]
version-file = "setup.py"
repository-url = "http://127.0.0.1:8080"
"""
# The job that holds the token must not run the package's own code.
NO_TOKEN = "assert os.environ.get('GITHUB_JOB') != 'release'"


@pytest.fixture
def github(tmp_path, project):
    with offline_github(tmp_path / "github") as github:
        github.host("team/tiny", project.root)
        github.start_index()
        yield github


@pytest.fixture
def default_toolchain(tmp_path):
    """Fetch what a runner's C build takes from conda-forge, which the runner can't reach."""
    Project(tmp_path / "ahead").package("c").configure('matrix.python = ["3.12"]').build()


def set_up(project, *options, kind="c", tables=TABLES):
    # Nothing here stands in for GitHub's API, which builds Pages.
    project.package(kind, NO_TOKEN).configure(tables, top='accept = ["unbuilt-pages"]')
    project.examples({"demo": "true"})
    assert project.invoke("init", *options).returncode == 0
    ignored = (project.root / ".gitignore").read_text() + "__pycache__\n*.whl\n"
    return commit_all(project.write({".gitignore": ignored}).root)


def raise_version(project, example):
    setup = (project.root / "setup.py").read_text().replace('"1.0"', '"1.1"')
    return commit_all(project.write({"setup.py": setup}).examples({"demo": example}).root)


@pytest.mark.usefixtures("default_toolchain")
def test_a_forks_pull_request_builds_with_no_variable_and_no_secret(github, project):
    base = set_up(project)
    git(project.root, "checkout", "-qb", "bump")
    raise_version(project, 'test -z "$DATA_TOKEN$GH_TOKEN$WHEELKILN_JOB_TOKEN"')
    run = github.run(project.root, "pull_request", pull_request(base, "bump", origin="other/tiny"))
    assert run.results == {"plan": ["success"], "first": ["success"] * 2, "report": ["success"]}
    statuses = {kind: job["status"] for kind, job in github.report().items()}
    assert statuses == dict.fromkeys(["wheel", "test", "example"], "passed")
    assert [path.name.split("-")[1] for path in github.folder.glob("caches/*")] == ["proposed"]
    assert list(github.index.iterdir()) == []


@pytest.mark.usefixtures("default_toolchain")
def test_a_failing_example_stops_the_release_and_its_fix_publishes(github, project):
    before = set_up(project, "--source", github.host_wheelkiln())
    github.install_pins_ahead()
    secrets = {"PYPI_TOKEN": TOKEN, "DATA_TOKEN": SECRET}

    after = raise_version(project, "exit 3")
    run = github.run(project.root, "push", push(before, after), secrets)
    assert "release" not in run.results and run.results["report"] == ["failure"]
    report = github.report()
    assert (report["example"]["status"], report["publish"]["status"]) == ("failed", "blocked")
    assert report["test"]["status"] == "passed" and list(github.index.iterdir()) == []

    seen = github.folder / "seen"
    example = f'echo "$DATA_TOKEN"; printf %s "$DATA_TOKEN$TWINE_PASSWORD" > "{seen}"'
    run = github.run(project.root, "push", push(before, raise_version(project, example)), secrets)
    once = {job: ["success"] for job in ("plan", "second", "report", "release")}
    assert run.results == once | {"first": ["success"] * 2}
    assert re.search(r"\[first\] .*tiny-1\.1-cp312", run.output)
    assert re.search(r"\[second\] .*tests.*passed", run.output)
    assert github.report()["wheel"]["compiles"]["c++"] == {"hit": 2, "miss": 0}
    sent = digests(github.index.iterdir())
    files = [
        *github.results.glob("wheelhouse/*.whl"),
        *github.folder.glob("artifacts/sdists/**/*.gz"),
    ]
    assert sent == digests(files)
    assert len(list(github.folder.glob("artifacts/**/*.whl"))) == 2
    assert sorted(name.rpartition(".")[2] for name in sent) == ["gz", "whl"]
    listed = json.loads(git(project.root, "show", "gh-pages:whl/wheels.json"))["wheels"]
    assert [sent[wheel["file"]] for wheel in listed] == [listed[0]["sha256"]]

    assert seen.read_text() == SECRET
    kept = [path.read_bytes() for path in github.folder.glob("artifacts/**/*") if path.is_file()]
    for secret in (TOKEN, *SECRET.splitlines()):
        assert secret not in run.output and not any(secret.encode() in data for data in kept)


def test_another_workflow_calls_for_a_nightly_whose_badges_reach_pages(github, project):
    outer = {"uses": "./.github/workflows/wheelkiln.yml", "with": {"run": "nightly"}}
    project.write({".github/workflows/outer.yml": json.dumps({"on": "push", "jobs": {"a": outer}})})
    tables = TABLES[TABLES.index("[tool.wheelkiln.examples]") :]
    head = set_up(project, kind="pure", tables=tables.replace("runners.gpu", "callable = true\n#"))
    github.install_pins_ahead()
    elsewhere = github.run(project.root, "push", push(head, head), name="someone/tiny")
    assert elsewhere.results == {}
    run = github.run(project.root, "push", push(head, head), workflow="outer.yml")
    assert run.results["release"] == ["success"] and list(github.index.iterdir()) == []
    badge = json.loads(git(project.root, "show", "gh-pages:badges/nightly.json"))
    # The example's script is only `true`, so it is skipped.
    assert (badge["schemaVersion"], badge["message"]) == (1, "1/2 passed")


def test_one_runner_keeps_the_bundle_only_of_a_release_that_failed(github, project):
    set_up(project, "--ci", "github-one-runner", kind="pure", tables=TABLES.split("\n", 3)[3])
    github.install_pins_ahead()
    tag = {"ref": "refs/tags/v1.0"}
    run = github.run(project.root, "push", tag, {"PYPI_TOKEN": "mistyped"})
    assert run.results == {"ci": ["failure"]}
    assert list(github.folder.glob("artifacts/wheelkiln-release-1/releases/*/tiny-*.whl"))

    run = github.run(project.root, "push", tag, {"PYPI_TOKEN": TOKEN})
    assert run.results == {"ci": ["success"]} and len(list(github.index.iterdir())) == 2
    assert len(list(github.folder.glob("artifacts/**/*.whl"))) == 1


def test_a_runner_that_setup_python_has_no_build_for_uses_its_own(github, project):
    head = set_up(project, "--ci", "github-one-runner", kind="pure", tables="")
    github.install_pins_ahead()
    own = (github.folder / "python3.12").rename(github.folder / "own-python")
    run = github.run(project.root, "push", push("0" * 40, head))
    assert run.results == {"ci": ["failure"]} and "Put python3.12, with venv" in run.output

    (own.parent / "bin").mkdir()
    own.rename(own.parent / "bin/python3.12")
    github.env["PATH"] = f"{own.parent}/bin:{github.env['PATH']}"
    github.env["LD_LIBRARY_PATH"] = github.folder / "python-libraries"
    assert github.run(project.root, "push", push("0" * 40, head)).results == {"ci": ["success"]}


def test_a_hosted_runner_downloads_nvcc_once(github, project):
    parts = "cuda-toolkit[nvcc,cccl,cudart,crt,nvvm,profiler]==13.0.*"
    github.offer("nvcc-13.0", parts, "nvidia-cuda-cuobjdump")
    github.install_pins_ahead()
    github.env["RUNNER_ENVIRONMENT"] = "github-hosted"
    project.package("cuda", 'CUDART = "cudart_static"')
    project.configure(CUDA_MATRIX + 'compiler = "installed"')
    assert project.invoke("init", "--source", github.host_wheelkiln()).returncode == 0
    assert [path.name for path in project.root.glob(".github/*/*")] == ["wheelkiln.yml"]
    base = commit_all(project.root)
    passed = {job: ["success"] for job in ("plan", "first", "report")}
    assert github.run(project.root, "push", push("0" * 40, base)).results == passed

    for wheel in github.packages.glob("nvidia_*"):
        wheel.unlink()
    head = commit_all(project.write({"tiny/new.py": ""}).root)
    assert github.run(project.root, "push", push(base, head)).results == passed
    assert github.report()["wheel"]["compiles"]["nvcc"]["miss"] == 0
    assert len(list(github.folder.glob("caches/wheelkiln-toolchains-*"))) == 1
