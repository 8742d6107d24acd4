"""Calling a package's build backend, and what is said when that goes wrong."""

import pytest

WRAPPER = """
    import os, warnings

    def get_requires_for_build_wheel(config_settings=None):
        return ["setuptools>=70.1"]

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        warnings.warn("an old habit")
        if os.environ.get("QUIT"):
            os._exit(0)
        from setuptools import build_meta
        return build_meta.build_wheel(folder)
"""
IN_TREE = '[build-system]\nrequires = []\nbuild-backend = "mine"\nbackend-path = ["tools"]\n'


@pytest.mark.parametrize("runtime", ["host", "container"])
def test_a_backend_in_the_source_tree_asks_for_more(project, request, runtime):
    image = f'image = "{request.getfixturevalue("builder_image")}"\n' if runtime != "host" else ""
    project.package("pure").write({"tools/mine.py": WRAPPER})
    output = project.configure(image + IN_TREE, runtime=runtime).build()
    assert len(project.wheels) == 1 and "an old habit" not in output


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (IN_TREE.replace('"mine"', '"other"'), "Backend 'other' is not available"),
        ('[build-system]\nbuild-backend = "mine"', "`requires` is a required property"),
        (f'env.QUIT = "1"\n{IN_TREE}', "the build ended early"),
    ],
)
def test_a_backend_that_cannot_build(project, table, said):
    project.package("pure").write({"tools/mine.py": WRAPPER})
    assert said in project.configure(table).fail()


COUNTS_ITS_RUNS = 'print("setup.py runs")'


def test_setup_py_runs_once_unless_it_may_have_requirements_of_its_own(project):
    project.package("pure", COUNTS_ITS_RUNS).configure().build()
    assert (project.root / project.jobs[0]["log"]).read_text().count("setup.py runs") == 1


@pytest.mark.parametrize(
    "files",
    [
        {"setup.cfg": "[options]\nsetup_requires = six\n"},
        {"tools/options.py": "OPTIONS = dict(setup_requires=['six'])"},
    ],
)
def test_setup_requires_are_installed_wherever_they_are_written(project, files):
    setup = """
        import runpy, setuptools
        options = runpy.run_path("tools/options.py")["OPTIONS"]
        setuptools.setup(name="tiny", version="1", packages=["tiny"], **options)
        import six
    """
    project.package("pure").write({"setup.py": setup, "tools/options.py": "OPTIONS = {}", **files})
    project.configure().build()
    assert len(project.wheels) == 1
