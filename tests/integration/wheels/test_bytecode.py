"""The bytecode that one build keeps for the next."""

import os

CHECK = """
    import os, setuptools, json
    for module in (setuptools, json):
        print("bytecode:", os.path.realpath(module.__cached__))
    print("marked:", hasattr(setuptools, "MARK"))
"""


def printed(project, label):
    lines = (project.root / project.jobs[0]["log"]).read_text().splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith(f"{label}: ")]


def test_bytecode_outlasts_a_build_and_a_patch_to_its_source_does_not(project):
    patch = "before-build = 'echo MARK=1 | tee -a $VIRTUAL_ENV/lib/*/*/setuptools/__init__.py'"
    project.package("pure", CHECK).configure(patch).build()
    assert printed(project, "marked") == ["True"]
    files = printed(project, "bytecode")
    assert len(files) == 2 and all(map(os.path.isfile, files))

    project.configure().build()
    assert printed(project, "marked") == ["False"]
    assert printed(project, "bytecode") == files
