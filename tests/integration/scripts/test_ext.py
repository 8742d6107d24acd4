import os
import shutil
import subprocess
import sys

import pip
import pytest
from support import PYTHON, Project, commit_all, git, make_wheel

TABLE = '[tool.wheelkiln.ext]\npaths = ["csrc/**"]\n'
CUDA_13 = 'matrix = { cuda = ["13.0"] }'
ANSWER_C = '#include "../generated/value.inc"\nint answer(void) { return VALUE + MORE; }\n'
OPTIONS = """
    import sys
    sys.path.insert(0, ".")
    import builder
    assert os.environ["BUILD_EXT"] == "1"
    options = {"define_macros": [("MORE", builder.MORE)]}
"""
CHECK = "python -c 'import tiny._C; assert tiny._C.answer() == 42'"


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """Activates a new environment, and gives a way to call the extension there."""
    venv = tmp_path / "my env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # This pip has its bytecode. The one that Python bundles takes seconds to start.
    next(venv.glob("lib/*/site-packages")).joinpath("pip").symlink_to(pip.__path__[0])
    monkeypatch.setenv("VIRTUAL_ENV", str(venv))
    call = [venv / "bin/python", "-c", "import tiny._C; print(tiny._C.answer())"]
    return lambda: subprocess.run(call, cwd="/", capture_output=True, text=True).stdout.strip()


def test_it_skips_when_nothing_changed_and_a_failure_keeps_the_binary(project, answer, tmp_path):
    # Neither the header, which git ignores, nor the module is among its paths.
    files = {"csrc/answer.c": ANSWER_C, "generated/value.inc": "#define VALUE 1\n"}
    files |= {"builder.py": "MORE = '10'", ".gitignore": "generated/\n*.so\n*.egg-info\n"}
    commit_all(project.package("c", OPTIONS).configure(TABLE).write(files).root)
    project.nox("ext")
    assert answer() == "11" and project.jobs[0]["compiles"]["c++"] == {"hit": 0, "miss": 2}
    os.utime(project.root / "csrc/answer.c")
    project.write({"tiny/more.py": ""}).nox("ext")
    assert project.jobs[0]["up_to_date"] and "compiles" not in project.jobs[0]

    header = project.root / "generated/value.inc"
    before = header.stat()
    header.write_text("#define VALUE 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    project.nox("ext")
    assert answer() == "12" and project.jobs[0]["compiles"]["c++"] == {"hit": 1, "miss": 1}
    assert "installing build requirements" not in project.log("ext")

    project.write({"builder.py": "MORE = '200'"}).nox("ext")
    assert answer() == "202"

    git(project.root, "checkout", "-qb", "broken")
    commit_all(project.write({"csrc/answer.c": "int answer(void) { return }"}).root)
    assert "csrc/answer.c:1" in project.nox("ext", succeeds=False)
    assert answer() == "202"
    git(project.root, "checkout", "-q", "main")
    project.nox("ext")
    assert answer() == "12" and project.jobs[0]["compiles"]["c++"]["miss"] == 0

    shutil.rmtree(next((tmp_path / "my env").glob("lib/*/site-packages/tiny-*")))
    for record in (tmp_path / "my env").glob("lib/*/site-packages/setuptools*"):
        shutil.rmtree(record)
    project.nox("ext")
    assert project.statuses == {"ext": "passed"}


def test_it_reuses_the_objects_of_a_wheel_in_a_subfolder(project):
    Project(project.root / "ops").package("c")
    table = f'[tool.wheelkiln.ext]\nsource = "ops"\ncell.python = "{PYTHON}"'
    commit_all(project.configure(f'source = "ops"\ncompiler = "installed"\n{table}').root)
    project.build()
    project.nox("ext")
    assert project.jobs[0]["compiles"]["c++"] == {"hit": 2, "miss": 0}


def test_it_takes_the_wheels_archs_that_its_cuda_has(project):
    table = '[tool.wheelkiln.ext]\ncommand = "nvcc -c csrc/kernel.cu"'
    project.package("cuda").configure(f'archs = ["7.0", "8.6"]\n{table}', top=CUDA_13)
    assert "archs: 8.6 (from " in project.nox("ext")
    assert project.jobs[0]["compiles"]["cicc"] == {"hit": 0, "miss": 1}


def test_the_variable_and_the_command_can_be_set(project, answer):
    # This rule overlooks the header.
    rules = b'a.o: a.c\n\ttest "$(WITH_OPS)$(BUILD_EXT)" = 1 && $(CC) -c a.c\n'
    project.write({"Makefile": rules, "a.c": '#include "a.h"', "a.h": "int one;"})
    project.configure('[tool.wheelkiln.ext]\nvariable = "WITH_OPS"\ncommand = "make"').nox("ext")
    project.write({"a.h": "int other;"}).nox("ext")
    assert b"other" in (project.root / "a.o").read_bytes()


def test_examples_get_it_once_in_a_cell_with_cuda_and_no_gpu(project):
    table = f'{TABLE}cell = {{ python = "{PYTHON}", cuda = "13.0" }}\narchs = ["8.0"]'
    project.package("cuda").configure(table).examples({"a": CHECK, "b": CHECK})
    project.nox("examples", "--all")
    assert project.statuses == dict.fromkeys(["ext", "a", "b"], "passed")
    assert project.results["ext"]["compiles"]["nvcc"]["miss"] == 1
    assert "ext" in project.nox("examples", "a") and project.results["ext"]["up_to_date"]
    project.write({"csrc/kernel.cu": "broken"}).nox("examples", "a", succeeds=False)
    assert project.statuses == {"ext": "failed", "a": "blocked"}


def test_an_image_keeps_its_own_torch(project, python_image):
    table = f'{TABLE}[tool.wheelkiln.examples]\nimage = "{python_image}"'
    project.package("c", "import torch; assert torch.__version__ == '2.5.0+own'")
    project.configure(table, runtime="container").examples({"a": CHECK}).nox("examples", "a")
    assert project.statuses == {"ext": "passed", "a": "passed"}
    project.nox("ext", "--image", python_image)
    assert project.jobs[0]["up_to_date"]
    setup = (project.root / "setup.py").read_text()
    project.write({"setup.py": setup.replace("setup(", "setup(install_requires=['torch>=3'], ")})
    assert "exclude torch 2.5.0+own" in project.nox("examples", "a", succeeds=False)


STAND_IN_TENSORFLOW = """
class sysconfig:
    CXX11_ABI_FLAG = 1
    get_compile_flags = lambda: ["-DFROM_TF=7"]
    get_link_flags = lambda: ["-l:libtensorflow_framework.so.2"]
    get_include = get_lib = lambda: "/nowhere"
    get_build_info = lambda: {}
"""


def test_an_installed_tensorflow_is_built_against_only_if_the_project_names_it(
    project, answer, tmp_path
):
    site = next((tmp_path / "my env").glob("lib/*/site-packages"))
    # An environment that uv has made has no pip.
    (site / "pip").unlink()
    wheel = make_wheel(
        tmp_path, "tensorflow", "2.15.1", {"tensorflow/__init__.py": STAND_IN_TENSORFLOW}
    )
    shutil.unpack_archive(wheel, site, "zip")
    options = 'options = {"extra_compile_args": [os.environ.get("TF_CFLAGS", "-DFROM_TF=0")]}'
    project.package("c", options).write({"csrc/answer.c": "int answer(void) { return FROM_TF; }"})
    project.configure(TABLE).nox("ext")
    assert answer() == "0"
    system = '[build-system]\nrequires = ["setuptools", "tensorflow>=2.16"]\n'
    project.configure(TABLE + system).nox("ext")
    assert answer() == "7" and (site / "tensorflow-2.15.1.dist-info").exists()


def test_the_wheelhouse_is_not_taken_for_a_package_of_a_flat_layout(project, answer):
    setup = "from setuptools import *\nsetup(name='tiny', ext_modules=[Extension('tiny._C', %r)])"
    project.package("c").configure("[tool.wheelkiln.ext]\n")
    (project.root / "csrc").rename(project.root / "_csrc")
    project.write({"setup.py": setup % ["_csrc/module.c", "_csrc/answer.c"]})
    # With `ext_modules` and no `[project]`, setuptools would look for no package.
    with (project.root / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "tiny"\nversion = "1"\n')
    project.write({"wheelhouse/index/index.html": ""}).nox("ext")
    assert answer() == "42"


def test_compiling_nothing_fails_only_if_there_is_something_to_compile(project, answer):
    project.configure('[tool.wheelkiln.ext]\ncommand = "true"').nox("ext")
    assert project.jobs[0]["detail"].endswith("with no source to compile")
    assert "compiled nothing" in project.write({"csrc/a.cu": ""}).nox("ext", succeeds=False)
