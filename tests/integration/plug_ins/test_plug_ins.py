"""A new framework, or a new kind of job, is one module and one line in a registry."""

import json
import shutil
from pathlib import Path

import pytest
from support import PYTHON, REPOSITORY, commit_all, make_wheel

from wheelkiln.model.cell import this_platform

ANSWER_FROM_LEGO = """
    options = {"define_macros": [("STUDS", os.environ["LEGO_STUDS"])]}
"""


@pytest.fixture
def add_plug_in(tmp_path, monkeypatch):
    """Return a function that adds a module to a copy of wheelkiln, which the tests then run."""
    copy = shutil.copytree(REPOSITORY / "src/wheelkiln", tmp_path / "patched/wheelkiln")
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))

    def add(package, module, name, entry):
        shutil.copy(Path(__file__).with_name(f"{module}.py"), copy / package)
        registry = copy / package / "__init__.py"
        text = registry.read_text().replace(",\n}\n", f",\n    {entry},\n}}\n", 1)
        registry.write_text(text.replace("from .base", f"from .{module} import {name}\nfrom .base"))

    return add


def test_a_new_framework_is_planned_built_against_and_indexed(
    project, add_plug_in, tmp_path, monkeypatch
):
    add_plug_in("frameworks", "toy_framework", "Lego", '"lego": Lego()')
    for version, studs in (("1.2.0", 4), ("1.3.1", 8)):
        make_wheel(tmp_path / "links", "lego", version, {"lego/__init__.py": f"STUDS = {studs}"})
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    table = """
        matrix = { lego = ["1.2.0", "1.3.1", "1.4.0"] }
        test-command = "python -c 'import lego, tiny._C; assert tiny._C.answer() == lego.STUDS'"
        [tool.wheelkiln.compat]
        lego."1.4".python = ["3.8"]
        [tool.wheelkiln.ext]
        cell = { lego = "1.3.1" }
    """
    project.package("c", ANSWER_FROM_LEGO).configure(table)
    project.write({"csrc/answer.c": "int answer(void) { return STUDS; }"})
    commit_all(project.root)

    plan = json.loads(project.invoke("plan", "--all", "--json").stdout)
    assert [job["cell"]["lego"] for job in plan["jobs"]] == ["1.2.0", "1.3.1", "1.3.1"]
    assert "lego 1.4.0 has no build for Python" in plan["skipped"][0]["reason"]

    assert f"tiny py{PYTHON} lg1.3.1 {this_platform()}: passed" in project.build("--lego", "1.3.1")
    (entry,) = project.manifest
    assert (entry["version"], entry["lego"]) == ("1.0+lg1.3", "1.3.1")
    assert b"Requires-Dist: lego==1.3.*" in project.in_wheel("METADATA")

    shell = project.invoke("shell", "--command", "echo $LEGO_STUDS")
    assert shell.stdout == "4\n"
    project.invoke("index")
    assert '"lego": "1.3"' in (project.root / "wheelhouse/index/index.html").read_text()
    project.nox("ext")
    assert list(project.root.glob("tiny/_C.*.so"))


def test_a_new_kind_is_planned_spread_and_run(project, add_plug_in, tmp_path, monkeypatch):
    add_plug_in("jobs", "toy_kind", "ListingKind", '"listing": ListingKind')
    project.package("pure").configure('paths = ["tiny/**"]')
    commit_all(project.write({".gitignore": "__pycache__\n"}).root)
    commit_all(project.write({"listing.cfg": ""}).root)

    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    jobs = json.loads(project.invoke("plan", "--json", "--github").stdout)["jobs"]
    reasons = [(job["kind"], job["reason"]) for job in jobs]
    assert reasons == [("wheel", "it is to be listed"), ("listing", "listing.cfg changed")]
    assert ",".join(job["id"] for job in jobs) in (tmp_path / "outputs").read_text()

    assert "listing: passed" in project.nox("ci")
    assert "tiny/__init__.py" in project.jobs[1]["detail"]
    assert 'classname="listing"' in (project.root / ".wheelkiln/junit.xml").read_text()
