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
