"""`invoke upgrade` and trial runs, against stand-ins for PyPI and PyTorch's index on loopback."""

import json
import os
import re
import tomllib

import pytest
from indexes import SIGN_IN_PAGE, Loopback
from support import PYTHON, commit_all, free_port, github_event, make_wheel, stand_in_torch

from wheelkiln.cli.upgrade import upgrade
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.client import open_index
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.model.cell import this_platform
from wheelkiln.run.pipeline import plan_change, plan_for_github
from wheelkiln.run.planning.upgrade.table_file import rewritten

TABLE = """\
[project]
name = "tiny"  # not ours

[tool.wheelkiln.matrix]
python = ["3.12"]
torch = [
  "2.13.0",  # for the old cluster
  "2.14.1",
]
cuda = ["13.0"]  # what the drivers allow
"""
TOOLKIT = "cuda-toolkit[cublas,cudart]=={}.1; platform_system == 'Linux'"


def add_torch(folder, version, cuda=None, pythons=("3.12", "3.13"), platform="x86_64"):
    for python in pythons:
        requires = [TOOLKIT.format(cuda)] if cuda else []
        wheel, tag = make_wheel(folder / "torch", "torch", version, {}, requires), python[2:]
        tags = f"cp3{tag.rstrip('t')}-cp3{tag}-manylinux_2_28_{platform}"
        wheel.rename(wheel.with_name(f"torch-{version}-{tags}.whl"))


@pytest.fixture
def pypi(server, monkeypatch):
    """Return the folder of a package index that has torch 2.14.1. PyTorch's lies beside it."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{server.url}/simple")
    monkeypatch.setenv("WHEELKILN_TORCH_INDEX", f"{server.url}/whl/cu{{cuda}}")
    add_torch(server.folder / "simple", "2.14.1", "13.0")
    return server.folder / "simple"


def cells(project, *axes):
    jobs = plan_change(project.root, None, True).jobs
    return sorted(tuple(job.cell[axis] for axis in axes) for job in jobs if job.kind == "wheel")


def table_of(project):
    text = (project.root / "pyproject.toml").read_text("utf-8-sig")
    return tomllib.loads(text)["tool"]["wheelkiln"]


def test_a_release_that_wheelkiln_has_no_data_on(project, pypi, server):
    for version in ("2.40.0", "2.40.1", "2.41.0rc1"):
        add_torch(pypi, version, "13.2", ["3.12", "3.14t"])
    add_torch(pypi, "2.40.1", None, platform="aarch64")
    add_torch(server.folder / "whl/cu130", "2.40.1+cu130")
    add_torch(server.folder / "whl/cu130", "2.40.1+cu130", platform="aarch64")
    file = project.write({"pyproject.toml": TABLE}).root / "pyproject.toml"

    report = project.invoke("upgrade", "--check").stdout
    assert file.read_text() == TABLE
    assert report.splitlines()[:5] == [
        "torch 2.40.1",
        "  Python   3.12, 3.13, 3.14t",
        "  x86_64   CUDA 13.0, 13.2",
        "  aarch64  CUDA 13.0",
        "2 new cells:",
    ]
    assert "tiny py3.12 torch2.40.1 cuda13.2" in report

    assert "Edited" in project.invoke("upgrade").stdout
    for comment in ("# not ours", '"2.13.0",  # for the old cluster', "# what the drivers allow"):
        assert comment in file.read_text()
    assert "up to date" in upgrade(project.root, check=False)
    server.requests.clear()
    assert cells(project, "torch", "cuda") == [
        ("2.13.0", "13.0"),
        ("2.14.1", "13.0"),
        ("2.40.1", "13.0"),
        ("2.40.1", "13.2"),
    ]
    assert plan_change(project.root, None, True).warnings == [] and server.requests == []


def test_without_pytorchs_index_the_package_index_decides(project, pypi, monkeypatch):
    monkeypatch.setenv("WHEELKILN_TORCH_INDEX", f"http://127.0.0.1:{free_port()}/cu{{cuda}}")
    add_torch(pypi, "2.40.0", "13.2", ["3.13"])
    report = upgrade(project.write({"pyproject.toml": TABLE}).root, check=False)
    assert "only the package index's CUDAs are known" in report
    assert cells(project, "torch", "cuda", "python") == [
        ("2.13.0", "13.0", "3.12"),
        ("2.14.1", "13.0", "3.12"),
        ("2.40.0", "13.2", "3.13"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        '[tool.wheelkiln]\nmatrix = { python = ["3.12"], torch = ["2.14"], cuda = ["13.0"] } # a\n',
        '[tool.wheelkiln]\nmatrix.python = [3.12]\nmatrix.torch = [2.14] # a\nmatrix.cuda = [13.0]',
        '[tool]\nwheelkiln.matrix = {python = ["3.12"], torch = ["2.14"], cuda = ["13.0"]} # a\n',
        '\ufeff[tool.wheelkiln.matrix]\r\npython = ["3.12"]\r\ntorch = ["2.14"] # a\r\n'
        'cuda = ["13.0"]\r\n[tool.other]\r\n[tool.wheelkiln.cache]\r\n',
        '[tool.wheelkiln.wheels.a.matrix]\npython = ["3.12"]\ntorch = ["2.14"] # a\n'
        'cuda = ["13.0"]\n[[tool.wheelkiln.wheels.a.matrix.exclude]]\ncuda = "12.6"\n'
        '[tool.wheelkiln.compat]\ncuda."13.0".max-gcc = 14\ntorch."2.13".cuda = ["12.6"]\n',
    ],
)  # fmt: skip
def test_each_way_to_write_the_table(project, pypi, text):
    add_torch(pypi, "2.40.0", "13.2")
    upgrade(project.write({"pyproject.toml": text.encode()}).root, check=False)
    after = (project.root / "pyproject.toml").read_bytes().decode()
    assert cells(project, "torch", "cuda") == [("2.14", "13.0"), ("2.40", "13.2")]
    assert "# a" in after and after[0] == text[0]
    assert after.count("\r\n") == (after.count("\n") if "\r" in text else 0)


@pytest.mark.parametrize(
    "entries",
    [
        '"2.14.1"\n  # "2.15.0" is broken',
        '# "2.14.1"\n  "2.14.1"  # a, b\n\n  # "2.14.1"]\n  # c',
        '"2.13.0"  # a\n  , "2.14.1"\n  # b',
        '"2.14.1",\n  # a',
    ],
)
def test_a_list_may_end_in_comments(entries):
    before = f"[tool.wheelkiln.matrix]\ntorch = [\n  {entries}\n]  # the end\n"
    table = tomllib.loads(before)["tool"]["wheelkiln"]
    table["matrix"]["torch"] += ["2.16.0", "2.17.0"]

    after = rewritten(before.encode(), table).decode()
    assert tomllib.loads(after)["tool"]["wheelkiln"] == table
    assert re.findall("#.*", after) == re.findall("#.*", before)


def test_cpu_cells_follow_and_other_frameworks_stay(project, pypi):
    add_torch(pypi, "2.40.0", "13.2")
    jax = '[tool.wheelkiln.wheels.b]\ndefault = false\nmatrix.jax = ["0.10.2"]\n'
    text = TABLE.replace('["13.0"]', '["13.0", "cpu"]') + "[tool.wheelkiln.wheels.a]\n" + jax
    upgrade(project.write({"pyproject.toml": text}).root, check=False)
    assert cells(project, "torch", "cuda")[-2:] == [("2.40.0", "13.2"), ("2.40.0", "cpu")]
    assert table_of(project)["wheels"]["b"]["matrix"] == {"jax": ["0.10.2"]}


def test_pypi_keeps_its_variant_and_a_narrow_requirement_is_named(project, pypi):
    add_torch(pypi, "2.40.0", "13.0")
    text = TABLE.replace('  "2.13.0",', "") + "[tool.wheelkiln.publish]\n"
    project.write({"pyproject.toml": text, "requirements.txt": "torch<2.15"})
    report = upgrade(project.root, check=False)
    assert table_of(project)["publish"]["variant"] == {"torch": "2.14.1", "cuda": "13.0"}
    assert "tiny requires torch<2.15: widen that to allow 2.40.0" in report


def test_what_stops_an_upgrade_leaves_the_file_alone(project, pypi, server):
    def refusal(text):
        with pytest.raises(WheelkilnError) as error:
            upgrade(project.write({"pyproject.toml": text}).root, check=False)
        assert (project.root / "pyproject.toml").read_text() == text
        return str(error.value)

    add_torch(pypi, "2.40.0", "13.2")
    assert "has a torch axis" in refusal('[tool.wheelkiln]\nmatrix.cuda = ["13.0"]')
    volta = TABLE.replace('"13.0"', '"12.6"') + '[tool.wheelkiln.wheels.a]\narchs = ["7.0"]'
    assert "CUDA 13.2 can't compile for 7.0" in refusal(volta)
    (pypi / "torch/index.html").write_bytes(SIGN_IN_PAGE)
    assert "sign-in page" in refusal(TABLE)
    (pypi / "torch").rename(pypi / "other")
    assert "no package index lists torch" in refusal(TABLE)
    server.credentials = "team:sesame"
    assert "401" in refusal(TABLE)


def test_a_yanked_release_is_left_out(project, pypi):
    add_torch(pypi, "2.40.0", "13.2")
    links = [
        f'<a href="{path.name}" {"data-yanked" if "2.40" in path.name else ""}>{path.name}</a>'
        for path in (pypi / "torch").iterdir()
    ]
    (pypi / "torch/index.html").write_text("".join(links))
    assert "up to date" in upgrade(project.write({"pyproject.toml": TABLE}).root, check=False)


def test_requirements_are_read_without_downloading_the_wheel(pypi, tmp_path):
    large = make_wheel(tmp_path, "torch", "2.40.0", {"lib": os.urandom(8 << 20)}, ["numpy"])
    content, name, sent = large.read_bytes(), "torch-2.40.0-cp312-cp312-linux_x86_64.whl", []

    class WithRanges(Loopback):
        def answer(self, handler, _):
            if handler.path.endswith("/"):
                page = f'<a href="{name}">{name}</a>'.encode()
                return handler.reply(200, page, {"Content-Type": "text/html"})
            if not handler.path.endswith(".whl"):
                return handler.reply(404)
            first, last = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
            sent.append(last + 1 - first)
            span = {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
            return handler.reply(206, content[first : last + 1], span)

    with WithRanges() as server:
        index = open_index(server.url, read_indexes())
        [wheel] = index.files("torch")
        assert index.requirements(wheel.url) == ["numpy"]
    assert sum(sent) < 2 << 20


def on_a_schedule(project, monkeypatch, kind, matrix):
    tables = f'[tool.wheelkiln.ci]\nschedules."0 3 * * *" = "{kind}"\n[tool.wheelkiln.publish]'
    project.package("pure").configure(f"matrix = {matrix}\n{tables}").examples({"a": "exit 1"})
    commit_all(project.write({".gitignore": "__pycache__\nwheelhouse"}).root)
    event = {"schedule": "0 3 * * *", "ref": "refs/heads/main"}
    github_event(monkeypatch, project.root.parent, "schedule", **event)


@pytest.mark.parametrize(
    ("kind", "cell"),
    [("upgrade", ["2.40.0", "13.2"]), ("upgrade-nightly", ["2.41.0.dev20270102", "13.0"])],
)
def test_a_schedule_plans_the_newest_torch_alone(project, pypi, server, monkeypatch, kind, cell):
    add_torch(pypi, "2.40.0", "13.2")
    for day in "12":
        add_torch(server.folder / "whl/nightly/cu130", f"2.41.0.dev2027010{day}+cu130")
    matrix = '{ python = ["3.12"], torch = ["2.14.1"], cuda = ["13.0"] }'
    on_a_schedule(project, monkeypatch, kind, matrix)
    [warning] = plan_change(project.root, None, False).warnings
    assert "will ask the indexes" in warning and server.requests == []
    plan, outputs = plan_for_github(project.root, None, False)
    assert [[job.cell.get("torch"), job.cell.get("cuda")] for job in plan.jobs] == [cell]
    assert outputs["publish"] == "false"


@pytest.mark.downloads
def test_runners_build_the_trial_that_was_planned(project, server, tmp_path, monkeypatch):
    add_torch(server.folder, "2.40.0", pythons=[PYTHON], platform=this_platform())
    stand_in_torch(tmp_path / "torches", "2.40.0", None)
    on_a_schedule(project, monkeypatch, "upgrade", '{ torch = ["2.14.1"] }')
    with monkeypatch.context() as planner:
        for name in ("UV_DEFAULT_INDEX", "WHEELKILN_TORCH_INDEX"):
            planner.setenv(name, server.url)
        outputs = plan_for_github(project.root, None, False)[1]
    server.requests.clear()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "torches"))
    monkeypatch.setenv("WHEELKILN_TICKET", outputs["ticket"])
    [entry] = json.loads(outputs["stages"])[0]["include"]
    project.nox("ci", "--job", entry["job"])
    assert [entry["torch"] for entry in project.manifest] == ["2.40.0"]
    assert server.requests == [] and "2.40" not in (project.root / "pyproject.toml").read_text()


@pytest.mark.downloads
def test_the_old_setuptools_on_pytorchs_index_is_not_built_with(project, server):
    files = {"torch/version.py": "cuda = None"}
    files["torch/__init__.py"] = "def compiled_with_cxx11_abi(): return True"
    make_wheel(server.folder / "torch", "torch", "2.14.1+cpu", files, ["setuptools"])
    make_wheel(server.folder / "setuptools", "setuptools", "59.6.0", {"setuptools.py": "1 / 0"})
    matrix = 'matrix = { torch = ["2.14.1"], cuda = ["cpu"] }'
    project.package("pure").configure(matrix, f'torch-index = "{server.url}"').build()
    assert "setuptools==59.6.0" in project.log("tiny") and len(project.wheels) == 1
