"""The CI files that `init` writes, and `init --update`."""

import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import REPOSITORY, commit_all, from_conda_forge

from wheelkiln.cli.init.caller import ACTION, JOBS
from wheelkiln.cli.init.command import initialise
from wheelkiln.cli.init.workflows import FILES, github_files
from wheelkiln.config.project import load_project
from wheelkiln.errors import ConfigError

WORKFLOW = FILES["github"]
COMMIT = "0123456789abcdef" * 2 + "01234567"
ON_GITHUB = f"git+https://github.com/a-long-organisations-name/wheelkiln@{COMMIT}"
USUAL = """
pass-env = ["DATA_TOKEN"]
[tool.wheelkiln.publish]
[tool.wheelkiln.ci]
schedules = { "30 9 * * *" = "nightly", "0 3 * * 1" = "upgrade" }
"""
EVERY_KEY = f"""{USUAL}
repository = "team/tiny"
release-on = "release"
release-branches = ["r*"]
push-branches = ["try/**"]
pull-request-branches = ["main"]
callable = true
runners.gpu = ["self-hosted", "linux"]
pages-branch = "gh-pages"
input-descriptions.suffix = "It's: a # \\"text\\""
registries."quay.io" = {{ username = "team", password-env = "QUAY_TOKEN" }}
[tool.wheelkiln.inputs]
suffix = "a"
[tool.wheelkiln.images.a]
repository = "ghcr.io/team/a"
[tool.wheelkiln.cache]
remote = "s3://team/cache"
"""


def init(project, ci="github", source="", update=False):
    return initialise(project.root, ci, source, update=update)


def read(project, name=WORKFLOW):
    return (project.root / name).read_text()


def files(project):
    found = (path for path in project.root.glob(".github/**/*") if path.is_file())
    return {str(path.relative_to(project.root)): path.read_bytes() for path in found}


@pytest.mark.parametrize("kind", ["github", "github-one-runner"])
def test_with_a_source_on_github_there_is_one_short_file(project, kind):
    init(project.configure(USUAL), kind, ON_GITHUB)
    text = read(project)
    assert list(files(project)) == [WORKFLOW] and f"/{ACTION}@{COMMIT}" in text
    assert len(text) <= 2500 and max(map(len, text.splitlines())) <= 120
    assert not any(isinstance(token, yaml.AnchorToken) for token in yaml.scan(text))
    assert "DATA_TOKEN=${{ toJSON(secrets.DATA_TOKEN) }}" in text


@pytest.mark.parametrize("labels", ['gpu = ["self-hosted", "gpu"]', 'arm = "our-arm"'])
def test_a_project_with_runners_of_its_own_calls_its_own_copy_of_the_jobs(project, labels):
    init(project.configure(f'{USUAL}runners.cpu = "ubuntu-22.04"'), source=ON_GITHUB)
    assert list(files(project)) == [WORKFLOW]

    init(project.configure(f"{USUAL}runners.{labels}"), None, update=True)
    build = yaml.safe_load(read(project))["jobs"]["build"]
    assert files(project).keys() == {WORKFLOW, JOBS} and build["uses"] == f"./{JOBS}"
    assert build["with"] == {"repository": "a-long-organisations-name/wheelkiln", "ref": COMMIT}
    assert "Nothing has changed" in init(project, None, update=True)


def test_one_runner_is_the_projects_own_except_for_a_fork(project):
    def job(keys):
        init(project.configure(USUAL + keys), "github-one-runner", ON_GITHUB, update=True)
        return yaml.safe_load(read(project))["jobs"]["ci"]

    assert (job("")["runs-on"], job("")["timeout-minutes"]) == ("ubuntu-latest", 360)
    own = job('runners.cpu = ["self-hosted", "big"]\ndeadline = "20h"')
    assert own["runs-on"].endswith(
        """&& 'ubuntu-latest' || fromJSON('["self-hosted", "big"]') }}"""
    )
    assert own["timeout-minutes"] == 20 * 60 + 30
    assert job('runners.gpu = "gpu"\nself-hosted-forks = true')["runs-on"] == "gpu"


def test_the_table_decides_the_triggers_the_rights_and_the_secrets(project):
    init(project.configure(EVERY_KEY), source=ON_GITHUB)
    workflow = yaml.load(read(project), yaml.BaseLoader)
    on, build = workflow["on"], workflow["jobs"]["build"]
    assert on["push"] == {"branches": ["main", "r*", "try/**"]}
    assert on["release"] == {"types": ["published"]} and on["pull_request"]["branches"] == ["main"]
    assert on["workflow_dispatch"]["inputs"]["suffix"] == {"description": 'It\'s: a # "text"'}
    assert list(on["workflow_call"]["inputs"]) == ["run", "suffix"]
    assert build["if"] == "github.repository == 'team/tiny'"
    assert build["permissions"] == {"contents": "read", "packages": "write"}
    assert set(re.findall(r"secrets\.(\w+)", str(build))) == {
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        *("DATA_TOKEN", "QUAY_TOKEN", "REGISTRY_TOKEN"),
    }
    assert re.findall(r"secrets\.(\w+)", str(workflow["jobs"]["release"])) == ["PYPI_TOKEN"]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("repository = \"a/b' || 'c\"", "must be like 'owner/name'"),
        ('input-descriptions.sufix = "a"', "Did you mean 'suffix'?"),
        ('input-descriptions.suffix = "${{ secrets.A }}"', "for an expression"),
        ('registries."quay.io" = {}', "needs a username and a password-env"),
        ('registries."notghcr.io" = {}', "needs a username and a password-env"),
        ('registries."quay.io/team" = {}', "by its host alone"),
        ('registries."quay.io" = { username = "a", password-env = "}}" }', "not the name of"),
    ],
)
def test_a_wrong_key_writes_nothing(project, key, message):
    project.configure(f'[tool.wheelkiln.inputs]\nsuffix = "a"\n[tool.wheelkiln.ci]\n{key}')
    with pytest.raises(ConfigError, match=re.escape(message)):
        init(project)
    assert files(project) == {}


def test_with_no_source_the_project_holds_wheelkiln_itself(project):
    init(project.configure())
    [wheel] = project.root.glob(f"{ACTION}/wheelkiln-*.whl")
    assert {WORKFLOW, JOBS, f"{ACTION}/action.yml"} < files(project).keys()
    assert f"|| '{ACTION}/{wheel.name}'" in " ".join(read(project).split())
    with zipfile.ZipFile(wheel) as packed:
        assert "wheelkiln/cli/action/__main__.py" in packed.namelist()
        action = packed.read("wheelkiln/cli/init/machinery/action.yml")
    assert action == (REPOSITORY / ACTION / "action.yml").read_bytes()
    assert "Nothing has changed" in init(project, update=True)


@pytest.mark.parametrize("source", [ON_GITHUB, "wheelkiln @ git+https://example.com/a.git@v1 #x"])
def test_update_keeps_the_source_and_renews_what_was_not_edited(project, source):
    init(project.configure(), source=source)
    assert "Nothing has changed" in init(project, None, update=True)
    project.configure(USUAL)
    assert "has its jobs already" in init(project) and "DATA_TOKEN" not in read(project)
    assert f"renewed {WORKFLOW}" in init(project, None, update=True)
    assert files(project) == github_files("github", load_project(project.root).config, source)

    project.write({WORKFLOW: (edited := read(project) + "# mine\n")}).configure()
    assert "may hold your own edits" in init(project, None, update=True)
    assert read(project) == edited and "DATA_TOKEN" not in read(project, f"{WORKFLOW}.new")


def test_update_keeps_a_merge_that_was_begun(project):
    init(project.configure(), source=ON_GITHUB)
    init(project.write({WORKFLOW: read(project) + "# mine\n"}), update=True)
    merged = read(project, f"{WORKFLOW}.new") + "# merged by hand\n"
    before = files(project.write({f"{WORKFLOW}.new": merged}))

    init(project, update=True)
    assert files(project) == before

    assert f"over to {WORKFLOW}.new2" in init(project.configure(USUAL), update=True)
    assert read(project, f"{WORKFLOW}.new") == merged
    assert "DATA_TOKEN" in read(project, f"{WORKFLOW}.new2")


def test_update_removes_only_the_wheel_that_the_workflow_named(project):
    init(project.configure().write({f"{ACTION}/wheelkiln-0+ours-py3-none-any.whl": ""}))
    init(project, source=ON_GITHUB, update=True)
    [wheel] = project.root.glob(f"{ACTION}/*.whl")
    assert "+ours" in wheel.name


@pytest.mark.parametrize("job", ["build", "ci"])
def test_update_puts_a_workflow_of_the_same_kind_beside_one_with_no_checksum(project, job):
    before = f"jobs:\n  {job}:\n    runs-on: ubuntu-latest\n"
    init(project.configure().write({WORKFLOW: before}), None, ON_GITHUB, update=True)
    assert read(project) == before
    assert job in yaml.safe_load(read(project, f"{WORKFLOW}.new"))["jobs"]


def test_update_adds_the_new_tasks_to_a_list_of_imports(project):
    project.configure().write({"tasks.py": "from wheelkiln.tasks import plan\n"})
    init(project, "none", update=True)
    assert "upgrade" in project.invoke("--list").stdout


@pytest.mark.parametrize(
    ("stages", "stage"),
    [("", "test"), ("stages: [build, test, deploy]", "test"), ("stages: [a, b, .post]", "b")],
)
def test_gitlabs_job_joins_a_stage_that_exists_and_stops_in_time(project, stages, stage):
    project.configure().write({".gitlab-ci.yml": f"{stages}\nlint: {{ script: [ruff check] }}"})
    init(project, None, "git+https://example.com/wheelkiln@abc")
    jobs = yaml.safe_load(read(project, ".gitlab-ci.yml"))
    assert "lint" in jobs and jobs["wheelkiln"]["stage"] == stage
    for limit, deadline in (("", "3240s"), ("600", "540s")):
        shell = ["sh", "-c", "echo " + jobs["wheelkiln"]["script"][-1]]
        command = subprocess.check_output(shell, env={"CI_JOB_TIMEOUT": limit}, text=True)
        assert command == f"nox -s ci -- --deadline {deadline}\n"


def test_this_repository_holds_the_files_that_init_writes():
    output = initialise(REPOSITORY, None, "", update=True, dry=True)
    assert output == "--dry: nothing was written"


def test_the_action_pins_all_that_wheelkiln_requires():
    document = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    text = (REPOSITORY / ACTION / "requirements.txt").read_text()
    pins = dict(re.findall(r"(?m)^([\w-]+)==(\S+) \\\n +--hash=sha256:", text))
    assert len(pins) == len(re.findall(r"(?m)^\w", text)) and "://" not in text
    needed = document["project"]["dependencies"] + document["build-system"]["requires"]
    needed += document["project"]["optional-dependencies"]["attestations"]
    runner = {"python_version": "3.12", "sys_platform": "linux"}
    for requirement in map(Requirement, needed):
        if not requirement.marker or requirement.marker.evaluate(runner):
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_oldest_list_of_classifiers_that_is_allowed_is_the_pinned_one():
    """A release is refused for a classifier that the installed list lacks."""
    document = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    pinned = re.search(
        r"trove-classifiers==(\S+)", (REPOSITORY / ACTION / "requirements.txt").read_text()
    )
    assert f"trove-classifiers>={pinned[1]}" in document["project"]["dependencies"]


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("kind", "source"), [("github", ""), ("github", ON_GITHUB), ("github-one-runner", "")]
)
def test_the_files_pass_actionlint_and_zizmor(project, tmp_path, kind, source):
    checks = ".github/workflows/checks.yml"
    project.configure(EVERY_KEY).write({checks: (REPOSITORY / checks).read_bytes()})
    init(project, kind, source)
    commit_all(project.root)
    actionlint = from_conda_forge("actionlint", tmp_path) / "actionlint"
    subprocess.run([actionlint], cwd=project.root, check=True)
    zizmor = Path(sys.executable).with_name("zizmor")
    subprocess.run([zizmor, "--offline", "--strict-collection", "."], cwd=project.root, check=True)
