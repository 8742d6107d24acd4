"""Wheels of one table that need each other."""

import json

import pytest
from support import MODULE_C, OTHER_PYTHON, PYTHON

# No index has this name, so a build that looks it up fails.
HEADERS = "wheelkiln-test-headers"
HEADERS_SETUP = f"""
    from setuptools import setup
    setup(name="{HEADERS}", version="1.0", packages=["headers"], package_data={{"": ["*.h"]}})
"""
OPS_SETUP = """
    import headers
    from setuptools import Extension, setup
    setup(name="tiny", version="1.0", packages=["tiny"], install_requires={requires!r},
          ext_modules=[Extension("tiny._C", ["ext.c"], include_dirs=list(headers.__path__))])
"""
TABLE = """
    [tool.wheelkiln]
    runtime = "host"
    [tool.wheelkiln.wheels.ops]
    source = "ops"
    {ops}
    [tool.wheelkiln.wheels.{name}]
    source = "headers"
    {headers}
"""


def two_packages(project, ops="", headers="", requires=()):
    return project.write(
        {
            "pyproject.toml": TABLE.format(ops=ops, headers=headers, name=HEADERS),
            "headers/setup.py": HEADERS_SETUP,
            "headers/headers/__init__.py": "",
            "headers/headers/value.h": "#define VALUE 41\n",
            "ops/setup.py": OPS_SETUP.format(requires=list(requires)),
            "ops/tiny/__init__.py": "",
            "ops/ext.c": MODULE_C + '#include "value.h"\nint answer(void) { return VALUE; }\n',
        }
    )


def test_a_build_requirement_comes_from_this_run_and_its_header_counts(project):
    check = "test-command = \"python -c 'import tiny._C; assert tiny._C.answer() == 41'\""
    requires = f'[build-system]\nrequires = ["setuptools", "{HEADERS}>=1"]\n'
    two_packages(project, check).write({"ops/pyproject.toml": requires}).build("ops")
    assert [job["name"] for job in project.jobs] == [HEADERS, "ops"]
    by_name = {entry["name"]: entry for entry in project.manifest}
    assert by_name["ops"]["needs"][0]["sha256"] == by_name[HEADERS]["sha256"]

    project.build("ops")
    assert all(job["up_to_date"] for job in project.jobs)

    project.write({"headers/headers/value.h": "#define VALUE 42\n"}).fail("ops")
    assert "check 'test-command'" in project.results["ops"]["detail"]


def test_the_checks_get_a_needed_wheel_only_if_the_wheel_requires_it(project):
    needs, uses = f'needs = ["{HEADERS}"]', {"ops/tiny/__init__.py": "import headers"}
    two_packages(project, needs).write(uses).fail()
    assert "No module named 'headers'" in project.results["ops"]["detail"]
    two_packages(project, needs, requires=[HEADERS]).write(uses).build()


def test_each_cell_needs_the_matching_cell(project):
    matrix = f'matrix.python = ["{PYTHON}", "{OTHER_PYTHON}"]'
    two_packages(project, f'{matrix}\nneeds = ["{HEADERS}"]', matrix)
    plan = json.loads(project.invoke("plan", "--all", "--json").stdout)
    jobs = {job["id"]: job for job in plan["jobs"]}
    ops = [job for job in jobs.values() if job["name"] == "ops"]
    assert len(ops) == 2
    assert all([jobs[id]["cell"] for id in job["needs"]] == [job["cell"]] for job in ops)


@pytest.mark.parametrize(
    ("ops", "headers", "message"),
    [
        (f'needs = ["{HEADERS}"]', 'needs = ["ops"]', "there is a cycle"),
        (f'needs = ["{HEADERS[:-1]}"]', "", f"Did you mean '{HEADERS}'"),
        (f'needs = ["{HEADERS}"]', 'matrix.cuda = ["12.8", "13.0"]', "2 cells of"),
    ],
)
def test_needs_that_cannot_be_met_are_refused_before_any_build(project, ops, headers, message):
    assert message in two_packages(project, ops, headers).fail()
    assert not project.wheels
