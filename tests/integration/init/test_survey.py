"""What `init` concludes from a repository's files."""

import subprocess
import sys
import tomllib

import pytest
import uv
import yaml
from support import commit_all, git, write_files
from version_cases import DEEPRAY, IN_FILES, IN_TAGS, MODULE, WRONG, script

from wheelkiln.cli.init.command import initialise
from wheelkiln.cli.init.workflows import FILES
from wheelkiln.config.project import load_project
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import Framework
from wheelkiln.repo.version_file import project_version
from wheelkiln.run.pipeline import plan_change


@pytest.fixture
def init(tmp_path):
    def run(files, ci="none"):
        write_files(tmp_path, files)
        output = initialise(tmp_path, ci, "")
        return tomllib.loads((tmp_path / "pyproject.toml").read_text()), output

    return run


@pytest.mark.parametrize("case", IN_FILES)
def test_a_stale_version_file_is_never_chosen(init, tmp_path, case):
    init({"VERSION.txt": "9", "old/version.py": WRONG} | IN_FILES[case])
    project = load_project(tmp_path)
    assert project.config.publish.version_file
    assert project_version(project).release[:2] == (1, 2)


SUFFIX = " + os.getenv('SUFFIX', '')"
LOADS = "import os\nv = load(os.path.join('python', 'deep/dm', 'version.py'))"


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (IN_FILES["setup.py execs into a dict"], "dm/version.py"),
        (IN_FILES["attr is imported"], "dm/_version.py"),
        (script(DEEPRAY, f"version=version['__version__']{SUFFIX}", {"dm/version.py": MODULE}),
         "dm/version.py"),
        (script(LOADS, "version=v", {"python/deep/dm/version.py": MODULE}),
         "python/deep/dm/version.py"),
        (script("", "version=f('a/VERSION', 'b/VERSION')", {"a/VERSION": "1", "b/VERSION": "2"}),
         None),
        (script("", "version=f(open('CUDA_VERSION'))", {"CUDA_VERSION": "12.4"}), None),
        (script("", "version=today()", {}), None),
    ],
)  # fmt: skip
def test_the_version_file_is_the_one_that_setup_py_reads(init, files, chosen):
    document, output = init({"VERSION.txt": "9"} | files)
    assert document["tool"]["wheelkiln"].get("publish", {}).get("version-file") == chosen
    assert ("no publish table" in output) == (chosen is None)


@pytest.mark.parametrize("case", IN_TAGS)
def test_a_version_from_tags_gets_a_publish_table_and_their_trigger(init, tmp_path, case):
    document, _ = init(IN_TAGS[case], "github")
    assert document["tool"]["wheelkiln"]["publish"] == {}
    assert "[0-9]*.*" in (tmp_path / FILES["github"]).read_text()


def matrix_of(init, files):
    matrix = init({"setup.py": "", **files})[0]["tool"]["wheelkiln"]["matrix"]
    return {axis: values[0] for axis, values in matrix.items() if axis != "python"}


PINNED = "torch==2.8.0"


@pytest.mark.parametrize(
    "files",
    [
        *({"requirements.txt": text} for text in [
            f"\ufeff{PINNED}\r\n", f"{PINNED}\r\n".encode("utf-16"), "torch[opt-einsum]==2.8.0",
            "Torch == 2.8.0", "torch (==2.8.0)", "torch===2.8.0", "torch~=2.8.0", "torch==2.8.*",
            "torch==2.8.0.dev20250101", f"# torch==2.5.0 \\\n{PINNED}  # not 2.6",
            f"torch==2.5.0; sys_platform == 'darwin'\n{PINNED}; python_version >= '3'",
            "torch\\\n==2.8.0 \\\n  --hash=sha256:00", f"torchvision==2.5.0\n-e .\n{PINNED}",
            "torch>=2.5\ntorch<2.9",
        ]),
        {"requirements.txt": "-r r/a.txt", "r/a.txt": "-r ../requirements.txt\n--requirement=b.txt",
         "r/b.txt": PINNED},
        {"requirements.txt": "torch\n-c pins.txt", "pins.txt": PINNED},
        {"pyproject.toml": '[build-system]\nrequires = ["Torch[a]==2.8.0"]'},
        {"pyproject.toml": f'[project]\ndependencies = ["{PINNED}"]\n'
                           'optional-dependencies.old = ["torch<2.5"]'},
        {"requirements.txt": f"# caf\xe9\n{PINNED}".encode("latin-1")},
        {"setup.cfg": "[options]\ninstall_requires = file: r.in", "r.in": PINNED},
        {"setup.py": "LIMIT = '2.9'\nsetup(install_requires=[f'torch>=2.1,<{LIMIT}'])"},
        {"setup.py": "LIMIT = '<2.9'\nneeds = ['torch' + LIMIT]\nsetup(install_requires=needs)"},
        {"setup.cfg": "[options]\ninstall_requires = torch>=2.5,<2.9"},
        {"setup.py": f"setup(install_requires=more(['{PINNED}']))"},
        {"setup.py": "setup(install_requires=open('r.in').readlines())", "r.in": PINNED},
    ],
)  # fmt: skip
def test_requirements_are_read_as_pip_reads_them(init, files):
    matrix = matrix_of(init, {"a.cu": "", **files})
    assert matrix["torch"].startswith("2.8") and matrix["cuda"] == "12.8"


@pytest.mark.parametrize(
    ("bound", "version"),
    [
        ("==2.7.0", "2.7.0"),
        ("<=2.7", "2.7.0"),
        ("<2.7.1", "2.7.0"),
        ("<2.8,!=2.7.1", "2.7.0"),
        (">=2.7.1,<2.8", "2.7"),
        ("<=2.7.99", "2.7"),
    ],
)
def test_the_matrix_follows_patches_only_if_the_package_allows_them(init, bound, version):
    assert matrix_of(init, {"a.cu": "", "requirements.txt": f"torch{bound}"})["torch"] == version


@pytest.mark.parametrize(
    ("files", "unread"),
    [
        ({"setup.py": "setup(install_requires=[f'torch>=2.1{limit()}'])"}, "setup.py computes"),
        ({"setup.py": "from a import R\nsetup(install_requires=R)"}, "setup.py computes"),
        ({"setup.py": "setup(**settings())"}, "setup.py computes"),
        ({"setup.py": "print 'a'"}, "setup.py, which can't be parsed"),
        ({"requirements.txt": "torch==${VERSION}"}, "torch==${VERSION}"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\ntorch = "~2.5"'}, "tool.poetry"),
        ({"pyproject.toml": '[project]\ndynamic = ["dependencies"]\n'
                            '[build-system]\nbuild-backend = "hatchling.build"'}, "dynamic"),
        ({"setup.py": "setup(install_requires=['torch'])", "requirements.txt": "-e ."}, ""),
    ],
)  # fmt: skip
def test_a_bound_that_cannot_be_read_is_reported(init, files, unread):
    _, output = init({"setup.py": "", "a.cu": "#include <torch/types.h>", **files})
    note = output.partition("check that the package allows torch")[2].partition("\n")[0]
    assert unread in note and bool(note) == bool(unread)


@pytest.mark.parametrize(
    ("bound", "matrix", "reason"),
    [
        ("", {"torch": "2.7", "cuda": "12.8"}, "chose torch 2.7: the active environment has it"),
        ("<2.7", {"torch": "2.6", "cuda": "12.4"}, "The active environment's 2.7 is not among"),
    ],
)
def test_the_active_torch_is_preferred(init, active_site, bound, matrix, reason):
    version = "__version__ = '2.7.1+cu128'\ncuda = '12.8'"
    write_files(active_site, {"torch/__init__.py": "", "torch/version.py": version})
    document, output = init({"setup.py": "", "a.cu": "", "requirements.txt": f"torch{bound}"})
    chosen = document["tool"]["wheelkiln"]["matrix"]
    assert {axis: chosen[axis][0] for axis in matrix} == matrix and reason in output


def test_the_python_is_one_that_the_package_allows(init):
    document, _ = init({"pyproject.toml": '[project]\nrequires-python = "<3.11"', "a.cu": ""})
    assert document["tool"]["wheelkiln"]["matrix"]["python"] == ["3.10"]


@pytest.mark.parametrize(
    "text",
    [
        "torch==2.8.0+cu126",
        f"--extra-index-url https://example.com/whl/cu126/\n{PINNED}",
        "torch @ https://example.com/torch-2.8.0%2Bcu126-cp311-cp311-linux_x86_64.whl#sha256=0",
    ],
)
def test_a_pinned_build_gives_its_cuda(init, text):
    files = {"a.cu": "", "requirements.txt": text}
    assert matrix_of(init, files) == {"torch": "2.8.0", "cuda": "12.6"}


def test_a_pin_that_fits_no_known_version_is_reported(init):
    _, output = init({"setup.py": "", "a.cu": "", "requirements.txt": "torch==1.13.1"})
    assert "no torch that wheelkiln knows is ==1.13.1" in output


@pytest.mark.parametrize(
    ("files", "matrix"),
    [
        ({"a.cu.cc": "", "requirements.txt": "torch\ntensorflow[and-cuda]==2.15.1"},
         {"tensorflow": "2.15.1", "cuda": "12.2"}),
        ({"a.cu.cc": "", "setup.py": "setup(extras_require={'a': ['tensorflow<2.18']})"},
         {"tensorflow": "2.17", "cuda": "12.3"}),
        ({"a.cu": '#include "tensorflow/core/a.h"', "requirements.txt": PINNED},
         {"tensorflow": "2.22", "cuda": "12.5"}),
        ({"a.cu": "", "setup.py": "import torch", "requirements.txt": f"tensorflow\n{PINNED}"},
         {"torch": "2.8.0", "cuda": "12.8"}),
        ({"a.cu.cc": ""}, {"cuda": "13.0"}),
        ({"a.cu": '#include "xla/ffi/api/ffi.h"', "setup.py": "import jax",
          "requirements.txt": "jax==0.7.2"}, {"jax": "0.7.2", "cuda": "12.8"}),
        ({"a.cu": "#include <cuda.h>", "requirements.txt": PINNED}, {"cuda": "12.8"}),
        ({"a.cu": '#include "a.h"', "a.h": "#include <torch/types.h>", "requirements.txt": PINNED},
         {"torch": "2.8.0", "cuda": "12.8"}),
        ({"a.cu": "#include <ATen/ATen.h>", "requirements.txt": PINNED},
         {"torch": "2.8.0", "cuda": "12.8"}),
        ({"a.cu": "int a;", "CMakeLists.txt": "find_package(Torch)", "requirements.txt": PINNED},
         {"torch": "2.8.0", "cuda": "12.8"}),
    ],
)  # fmt: skip
def test_the_framework_is_the_one_that_the_kernels_are_built_against(init, files, matrix):
    assert matrix_of(init, files) == matrix


def test_a_new_framework_needs_no_edit_in_init(init, monkeypatch):
    class Toy(Framework):
        name = display_name = short_name = "toy"
        kernel_suffixes = (".gpu",)

        def default_cudas(self, config):
            return {"1.9": "12.4", "1.10": "12.6", "2.0": "13.0"}

    monkeypatch.setitem(FRAMEWORKS, "toy", Toy())
    files = {"a.gpu": "", "requirements.txt": "toy<2"}
    assert matrix_of(init, files) == {"toy": "1.10", "cuda": "12.6"}


@pytest.mark.parametrize(
    ("files", "requires"),
    [
        ({"setup.py": "import os, distutils.core\nfrom google import protobuf"}, ["protobuf"]),
        ({"setup.py": "try: import a\nexcept ImportError: raise SystemExit\n"
                      "try: import b\nexcept ImportError: pass\nif c(): import c"}, ["a"]),
        ({"setup.py": "def f(): import a\ndef g(): import b\nif __name__ == '__main__': f()"},
         ["a"]),
        ({"setup.py": "from dm.v import x", "dm/__init__.py": "from .b import y",
          "dm/v.py": "import git", "dm/b.py": "from . import v\nimport PIL", "dm/c.py": "import c"},
         ["GitPython", "pillow"]),
        ({"setup.py": "import sys\nsys.path.append('tools')\nimport helper, cmake",
          "tools/helper.py": "", "cmake/a.cmake": ""}, ["cmake"]),
    ],
)  # fmt: skip
def test_the_build_system_requires_what_setup_py_always_imports(init, files, requires):
    assert init(files)[0]["build-system"]["requires"] == ["setuptools", "wheel", *requires]


@pytest.mark.downloads
def test_the_build_system_can_build_with_modules_of_other_names(init, tmp_path):
    imports = "import pkg_resources, yaml, dateutil\nfrom setuptools import setup\n"
    init({"setup.py": imports + "setup(name='dm', version='1', packages=[])"})
    build = [uv.find_uv_bin(), "build", "-q", "--wheel", "--python", sys.executable]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert (tmp_path / "dist/dm-1-py3-none-any.whl").is_file()


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("rule", ["*.bin filter=lfs -text", "# *.bin filter=lfs"])
def test_the_workflow_fetches_lfs_files_where_there_are_any(init, tmp_path, kind, rule):
    init({"setup.py": "", "data/.gitattributes": rule}, kind)
    document = yaml.safe_load((tmp_path / FILES[kind]).read_text())
    if kind == "gitlab":
        fetches = ["git lfs pull" in document["wheelkiln"]["script"][0]]
    else:
        # A job either calls the reusable workflow, or starts with a checkout.
        firsts = [job.get("steps", [job])[0] for job in document["jobs"].values()]
        fetches = ["lfs" in first["with"] for first in firsts]
    assert set(fetches) == {not rule.startswith("#")}


def test_a_workflow_from_before_lfs_is_reported(init):
    init({"setup.py": ""}, "github")
    assert "doesn't fetch those files" in init({".gitattributes": "a filter=lfs"}, "github")[1]


def test_an_empty_name_in_setup_cfg_is_not_the_next_line(init):
    document, _ = init({"setup.py": "", "setup.cfg": "[metadata]\nname =\nversion = 1"})
    assert "version" not in document["tool"]["wheelkiln"]["wheels"]


@pytest.mark.parametrize(("torch", "is_small"), [("2.8.0", True), ("2.6.0+cu118", False)])
def test_the_image_is_small_where_nvcc_can_be_fetched(init, torch, is_small):
    document, _ = init({"setup.py": "", "a.cu": "", "requirements.txt": f"torch=={torch}"})
    image = document["tool"]["wheelkiln"].get("image")
    assert image == ("quay.io/pypa/manylinux_2_28_{platform}" if is_small else None)


CIBUILDWHEEL = """
[project]
name = "ops"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch==2.8.0"]
optional-dependencies.test = ["numpy"]

[tool.cibuildwheel]
build = "cp3{9..12}-* cp314-*"
skip = ["cp311-*", "*-musllinux*"]
build-verbosity = 1
test-command = "pytest {project}/tests"
test-requires = "pytest"
test-extras = ["test"]
before-build = ["make -C {package} protos", "echo done"]
config-settings = "setup-args=-Da=1 setup-args=-Db=2"
environment = { A = "replaced for Linux" }
macos.archs = ["arm64"]

[tool.cibuildwheel.linux]
archs = ["auto", "aarch64"]
before-all = "dnf install -y cuda-toolkit"
manylinux-x86_64-image = "manylinux_2_34"
environment-pass = ["TOKEN"]
environment = 'TORCH_CUDA_ARCH_LIST="9.0;8.0" MODE="a b" PATH=$PATH:/x CUDA_HOME=/usr/local/cuda'
"""


def test_cibuildwheels_settings_are_taken_over_or_named(init):
    document, output = init({"pyproject.toml": CIBUILDWHEEL, "a.cu": ""})
    table = document["tool"]["wheelkiln"]
    assert table["matrix"]["python"] == ["3.10", "3.12"] and "Python 3.14" in output
    assert table["matrix"]["platform"] == ["x86_64", "aarch64"]
    assert table["wheels"]["ops"] == {
        "source": ".",
        "image": "quay.io/pypa/manylinux_2_34_{platform}",
        "archs": ["8.0", "9.0"],
        "env": {"MODE": "a b"},
        "pass-env": ["TOKEN"],
        "config-settings": {"setup-args": ["-Da=1", "-Db=2"]},
        "before-build": "make -C . protos && echo done",
        "test-command": "pytest ./tests",
        "test-requires": ["pytest", "numpy"],
    }
    assert "need them: environment.PATH, environment.CUDA_HOME, before-all\n" in output
    assert "have no use here: build-verbosity, macos\n" in output


def test_nothing_of_cibuildwheels_is_dropped_in_silence(init, tmp_path):
    settings = """
    [tool.cibuildwheel]
    build = "cp311-* cp312-* pp310-*"
    skip = "cp311-*aarch64"
    archs = ["x86_64", "aarch64", "ppc64le"]
    repair-wheel-command = "auditwheel repair --exclude libmpi.so.40 {wheel}"
    test-sources = ["tests"]
    environment.TORCH_CUDA_ARCH_LIST = "7.0;8.0"
    """
    workflow = {".github/workflows/wheels.yml": "env:\n  CIBW_BEFORE_ALL: make"}
    _, output = init({"pyproject.toml": settings, "a.cu": "", **workflow})

    jobs = plan_change(tmp_path, None, True).jobs
    assert {(job.cell["python"], job.cell["platform"]) for job in jobs if job.kind == "wheel"} == {
        ("3.11", "x86_64"),
        ("3.12", "x86_64"),
        ("3.12", "aarch64"),
    }
    for left in ("pp310-*", "ppc64le", "repair-wheel-command", "test-sources", "7.0", "CIBW_BEF"):
        assert left in output


@pytest.mark.parametrize(
    ("branches", "chosen", "is_guess"),
    [
        (["master", "feature"], "master", False),
        (["main", "develop"], "main", True),
        (["stable"], "stable", False),
        (["stable", "feature"], "feature", True),
    ],
)
def test_the_main_branch_is_one_that_exists(init, tmp_path, branches, chosen, is_guess):
    write_files(tmp_path, {"setup.py": ""})
    commit_all(tmp_path)
    git(tmp_path, "branch", "-M", branches[0])
    git(tmp_path, "checkout", "-qB", branches[-1])

    document, output = init({})
    note = output.partition(f"chose main-branch {chosen}: ")[2].partition("\n")[0]
    assert document["tool"]["wheelkiln"]["main-branch"] == chosen
    assert note and ("check it" in note) == is_guess


@pytest.mark.parametrize(
    ("step", "uploads"),
    [
        ("uses: pypa/gh-action-pypi-publish@release/v1", True),
        ("run: python -m twine upload dist/*", True),
        ("run: twine check dist/*  # then twine upload", False),
    ],
)
def test_publishing_is_off_while_another_workflow_uploads(init, step, uploads):
    project = '[project]\nname = "a"\nversion = "1"'
    document, output = init({"pyproject.toml": project, ".github/workflows/cd.yaml": f"- {step}"})
    assert ("publish" not in document["tool"]["wheelkiln"]) == uploads
    assert ("cd.yaml uploads the package already" in output) == uploads


def test_examples_and_tests_get_what_they_import(init):
    project = """
    build-system.build-backend = "scikit_build_core.build"
    [project]
    name = "a"
    version = "1"
    optional-dependencies.test = ["numpy", "torch", "a[more]"]
    """
    empty = ("CMakeLists.txt", "examples/a/test_ci.sh", "tests/test_a.py")
    table = init({"pyproject.toml": project} | dict.fromkeys(empty, ""))[0]["tool"]["wheelkiln"]
    assert table["ext"] == {"requires": ["cmake", "ninja"]}
    assert table["tests"]["requires"] == ["numpy"]
