"""Planning images. No engine takes part."""

import random
import re

import pytest
from support import REPOSITORY, commit_all, git, github_event

from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.errors import ConfigError
from wheelkiln.run.pipeline import plan_change

DATA = REPOSITORY.parent / "shared/data"
COREWEAVE = """
[tool.wheelkiln.inputs]
suffix = "torch{torch}-vision{vision}-audio{audio}"
extras-name = "torch-extras"
extras-base = ""

[tool.wheelkiln.images.base]
context = "torch"
repository = "registry.example.com/team/torch"
matrix = "base.yml"
tag-prefix = "{commit7}-"
tag = "base-cuda{cuda}-{os}-{suffix}"

[tool.wheelkiln.images.nccl]
context = "torch"
repository = "registry.example.com/team/torch"
matrix = "nccl.yml"
tag-prefix = "{commit7}-"
tag = "nccl-cuda{image.cuda}-{image.os}-nccl{image.nccl}-{suffix}"

[tool.wheelkiln.images.extras]
context = "extras"
repository = "registry.example.com/team/{extras-name}"
base = ["base", "nccl"]
base-image = "{extras-base}"
matrix.flash-attn = ["2.5.8"]
tag-prefix = "{commit7}-"
tag = "{base.tag}"
"""
CHAIN = """
builder = "dev"
matrix.python = ["3.11", "3.12"]
paths = ["tiny/**"]
[tool.wheelkiln.images]
dev = { context = "dev", matrix.python = [3.11, 3.12, 3.10], tag = "py{python}" }
release = { context = "release", wheel = "tiny", matrix.python = ["3.12"], test.command = "true" }
"""


def jobs(project, everything=True, settings=(), kind="image"):
    planned = plan_change(project.root, None, everything, settings).to_json()["jobs"]
    return [job for job in planned if kind in (None, job["kind"])]


def tags(project, **options):
    return [tag for job in jobs(project, **options) for tag in job["tags"]]


@pytest.fixture
def coreweave(project):
    if not DATA.is_dir():
        pytest.skip("../shared is absent")
    for name in ("base", "nccl"):
        project.write({f"{name}.yml": next(DATA.glob(f"coreweave-*{name}.yml")).read_bytes()})
    commit_all(project.configure(f"default = false\n{COREWEAVE}").root)
    return project


def test_coreweaves_matrices_give_36_images(coreweave):
    names = [job["name"] for job in jobs(coreweave)]
    assert [names.count(name) for name in ("base", "nccl", "extras")] == [9, 9, 18]
    commit, planned = git(coreweave.root, "rev-parse", "HEAD")[:7], tags(coreweave)
    versions = "torch2.3.1-vision0.18.1-audio2.3.1"
    assert len(set(planned)) == 36
    for image in ("torch", "torch-extras"):
        for tag in ("base-cuda11.8.0-ubuntu20.04", "nccl-cuda12.2.2-ubuntu22.04-nccl2.19.3-1"):
            assert f"registry.example.com/team/{image}:{commit}-{tag}-{versions}" in planned
    assert not any("cuda11.8.0-ubuntu22.04" in tag for tag in planned)


def test_a_change_selects_an_image_and_its_children_and_needs_its_bases(coreweave):
    def selected(path):
        with (coreweave.write({} if "." in path else {path: ""}).root / path).open("a") as file:
            file.write("# edited\n")
        commit_all(coreweave.root)
        planned = jobs(coreweave, everything=False)
        ids = {job["id"] for job in planned}
        assert all(need in ids for job in planned for need in job["needs"])
        return len([job for job in planned if "conditional" not in job]), len(planned)

    assert selected("extras/Dockerfile") == (18, 36)
    assert selected("nccl.yml") == (18, 18)
    assert selected("torch/Dockerfile") == (36, 36)
    assert selected("pyproject.toml") == (0, 0)


def test_a_manual_run_sets_the_name_the_suffix_and_one_base(coreweave, monkeypatch, tmp_path):
    assert all(tag.endswith("-try") for tag in tags(coreweave, settings=["suffix=try"]))
    assert tags(coreweave, settings=["suffix="]) == tags(coreweave)
    tag = "base-cuda12.4.1-ubuntu22.04-torch2.3.1-vision0.18.1-audio2.3.1"
    inputs = {"EXTRAS_NAME": "mine", "set": f"extras-base=example.com/torch:abcdef0-{tag}"}
    github_event(monkeypatch, tmp_path, "workflow_dispatch", inputs=inputs | {"other": True})
    [extras] = [job for job in jobs(coreweave) if job["name"] == "extras"]
    assert re.fullmatch(rf".*/team/mine:\w{{7}}-{tag}", extras["tags"][0]) and not extras["needs"]
    with pytest.raises(ConfigError, match="Did you mean 'suffix'"):
        jobs(coreweave, settings=["sufix=a"])


def test_a_childs_axes_multiply_and_nested_values_can_be_excluded(project):
    matrix = """
        image: [{os: a, cuda: 12.10}, {os: b, cuda: 13.0}]
        python: [3.10, 3.11]
        exclude: [{image: {os: b}, python: 3.10}]
    """
    table = """
        [tool.wheelkiln.images]
        a = { matrix = "m.yml", tag = "{image.cuda}-{python}" }
        b = { base = "a", matrix.fa = [1, 2], tag = "{base.tag}-{fa}{image.os}" }
    """
    planned = tags(project.write({"m.yml": matrix}).configure(table))
    assert planned[:3] == ["a:12.10-3.10", "a:12.10-3.11", "a:13.0-3.11"]
    assert len(planned) == 9 and planned[-1] == "b:13.0-3.11-2b"


def test_a_branch_and_a_version_are_made_fit_for_a_tag(project):
    table = '[project]\nversion = "1.0+a"\n[tool.wheelkiln.images.a]\ntag = "{version}-{branch}"'
    commit_all(project.configure(table).root)
    git(project.root, "checkout", "-qb", "fix/{date}$(x)")
    assert tags(project) == ["a:1.0-a-fix--date---x-"]


def test_a_wheel_and_the_images_on_both_sides_of_it(project):
    def after(path):
        commit_all(project.write({path: ""}).root)
        planned = jobs(project, everything=False, kind=None)
        return [f"{job['kind']} {job['name']}{'?' * ('conditional' in job)}" for job in planned]

    commit_all(project.configure(CHAIN).root)
    last = ["image release", "test release"]
    assert after("release/a") == ["image dev?", "wheel tiny", *last]
    assert sorted(after("tiny/a")) == sorted(["image dev?"] * 2 + ["wheel tiny"] * 2 + last)
    assert sorted(after("dev/a")) == sorted(["image dev"] * 3 + ["wheel tiny"] * 2 + last)
    with pytest.raises(ConfigError, match="cycle: the image dev -> the wheel tiny -> the image"):
        jobs(project.configure(CHAIN.replace("3.10], tag", '], wheel = "tiny", tag')))
    with pytest.raises(ConfigError, match=r"0 cells of dev match py3\.11"):
        jobs(project.configure(CHAIN.replace("[3.11, ", "[")))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('a.base = "b"\nb.base = "a"', "has a cycle"),
        ('torch = {}\na.base = "torc"', "Did you mean 'torch'?"),
        ('a = { matrix.cuda = [1], tag = "{cude}" }', "no field {cude}. Did you mean 'cuda'?"),
        ('a.tag = "1.0+cu130"', "is not a legal tag"),
        ('a.tag = "{"', "has a lone {"),
        ('a.repository = "example.com/Team/a"', "in lower case"),
        ('a.repository = "example.com/a:1"', "holds a tag"),
        ("a.matrix.cuda = [1, 2]", "share the tag a:latest. Put {cuda} into it."),
        ('a.matrix = "gone.yml"', "gone.yml can't be read"),
        ('a.matrix = "tasks.py"', "must hold a matrix's axes"),
        ('a = {}\nb = { base = "a", platforms = ["s390x"] }', "the platforms of a"),
        ("a.test = {}", "would always pass"),
        ('a.secrets.ID = "hunter 2"', "names of variables"),
        ('[tool.wheelkiln.nightly]\ntimezone = "US/Los_Angeles"', "like 'America/Los_Angeles'"),
    ],
)
def test_what_is_refused_at_planning(project, table, message):
    with pytest.raises(ConfigError) as error:
        jobs(project.configure(f"[tool.wheelkiln.images]\n{table}"))
    assert message in str(error.value) and "hunter" not in str(error.value)


def test_a_value_is_never_read_as_a_template():
    generator = random.Random(6)
    for _ in range(500):
        value, literal = ("".join(generator.choices("{}ab \\1", k=6)) for _ in "12")
        scope = Scope(TemplateFields(defaults={"b": "{a}"}, chosen={"b": value}), {"a": value})
        escaped = literal.replace("{", "{{").replace("}", "}}")
        assert scope.render(f"{{a}}-{escaped}-{{b}}", "") == f"{value}-{literal}-{value}"
