import os
import sys
from pathlib import Path

import pytest
from support import CUDA_MATRIX, stand_in_torch

from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.jobs.runtimes import image_request
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.engines import RuntimeChooser
from wheelkiln.system.log import Log


def put_on_path(monkeypatch, folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("cuda", ["12.8", "13.0"])
def test_a_fetched_toolkit_has_the_profilers_header(toolkit_for, cuda):
    assert list(Path(toolkit_for(cuda).root).rglob("cuda_profiler_api.h"))


def test_another_nvcc_on_path_is_ignored_and_a_forced_one_stops_early(
    project, toolkit_for, monkeypatch
):
    other = toolkit_for("12.8")
    monkeypatch.setenv("PATH", f"{other.root}/bin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_HOME", other.root)
    project.package("cuda").configure(CUDA_MATRIX).build()
    assert b"libcudart.so.13" in project.in_wheel(".so")

    matrix = 'matrix = { torch = ["2.14.1"], cuda = ["13.0"] }'
    output = project.configure(f'{matrix}\nenv = {{ CUDA_HOME = "{other.root}" }}').fail()
    assert "nvcc 12.8" in output and "CUDA 13.0" in output and "installing torch" not in output


def test_a_named_gcc_that_is_too_new_is_refused_with_the_limit(project, cache, monkeypatch):
    limit = 'compat.cuda."12.1".max-gcc = 8'
    wheel = 'matrix = { cuda = ["12.1"] }\ncompiler = "installed"'
    monkeypatch.setenv("CXX", "g++")
    output = project.package("cuda").configure(wheel, limit).fail()
    assert "CUDA 12.1 supports gcc up to 8" in output and "compiles" not in project.jobs[0]


def test_gcc_13_with_cuda_12_1_is_refused(project, tmp_path, monkeypatch):
    put_on_path(monkeypatch, tmp_path / "bin", "g++-13", "echo 13.2.0")
    project.package("cuda").configure('matrix = { cuda = ["12.1"] }\nenv = { CXX = "g++-13" }')
    assert "gcc 13.2.0, but CUDA 12.1 supports gcc up to 12" in project.fail()


def test_gcc_14_is_refused_where_torchs_builder_refuses_it(project):
    project.package("cuda").configure('matrix = { torch = ["2.10"], cuda = ["12.8"] }\ngcc = 14')
    assert "torch 2.10 with CUDA 12.8 supports gcc up to 13" in project.fail()


def test_a_gcc_that_fits_is_fetched_and_leaves_no_path_in_the_wheel(
    project, tmp_path, cache, monkeypatch
):
    put_on_path(monkeypatch, tmp_path / "bin", "g++", "echo 99.1.0")
    project.package("cuda").configure(CUDA_MATRIX + 'compiler = "installed"').build()
    assert project.manifest[0]["compilers"]["c++"].startswith("13.")
    assert bytes(cache) not in project.in_wheel(".so")


def test_each_cuda_takes_torch_from_its_own_index_with_its_own_abi(project, server):
    stand_in_torch(server.folder / "cu124/torch", "2.6.0+cu124", "12.4", abi=False)
    stand_in_torch(server.folder / "cu126/torch", "2.6.0+cu126", "12.6")
    headers = "import torch; FLAGS += ['-I' + torch.__path__[0] + '/include']"
    project.package("cuda", f"{headers}; CUDART = 'cudart_static'")
    project.write({"csrc/abi.cu": "#include <abi.h>\nint abi = NEW_ABI;"})
    wheel = """
        matrix = { python = ["3.12"], torch = ["2.6.0"], cuda = ["12.4", "12.6"] }
        archs = ["8.0"]
        [build-system]
        requires = ["setuptools", "torch==2.1.0"]
    """
    project.configure(wheel, f'torch-index = "{server.url}/cu{{cuda}}"').build()

    assert [(e["version"], e["torch"], e["cxx11_abi"]) for e in project.manifest] == [
        ("1.0+cu124torch2.6", "2.6.0+cu124", False),
        ("1.0+cu126torch2.6", "2.6.0+cu126", True),
    ]
    assert [job["compiles"]["nvcc"]["hit"] for job in project.jobs] == [0, 0]
    assert b"Requires-Dist: torch==2.6.*" in project.in_wheel("METADATA")


def test_which_equal_headers_count_as_one_does_not_depend_on_their_unpacking(project, server):
    twins = dict.fromkeys(["a/one.h", "a/two.h", "b/one.h"], "#pragma once\n+ 1\n")
    stand_in_torch(server.folder / "torch", "2.13.0+cpu", None, headers=twins)
    includes = "".join(f"#include <{name}>\n" for name in twins)
    project.package("c", "import torch; os.environ['CPATH'] = torch.__path__[0] + '/include'")
    project.write({"csrc/twins.c": f'_Static_assert(0\n{includes}== 2, "one for each folder");'})
    matrix = 'matrix = { torch = ["2.13.0"], cuda = ["cpu"] }'
    project.configure(matrix, f'torch-index = "{server.url}"').build()
    assert "csrc/twins.c" in project.manifest[0]["files_read"]


def test_a_torch_for_another_cuda_is_refused(project, server):
    stand_in_torch(server.folder / "torch", "2.13.0+cu132", None)
    project.package("cuda")
    top = f'torch-index = "{server.url}"\ncompat.torch."2.13" = {{ pypi-cuda = "12.6" }}'
    project.configure('matrix = { torch = ["2.13"], cuda = ["13.0"] }', top)
    assert "gave torch 2.13.0+cu132, for the CPU" in project.fail()


def test_mirror_settings_are_read_from_pip_conf_and_the_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "pip").mkdir()
    (tmp_path / "pip/pip.conf").write_text("[global]\nindex_url = http://127.0.0.1/a%40b\n")
    assert read_indexes().env()["UV_DEFAULT_INDEX"] == "http://127.0.0.1/a%40b"
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1/b")
    assert read_indexes().default == "http://127.0.0.1/b"
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert read_indexes().arguments == ["--no-index"]


def test_on_macos_cuda_needs_a_container(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("WHEELKILN_ENGINE", "no-such-engine")
    with pytest.raises(WheelkilnError, match="needs a container"):
        RuntimeChooser("auto").choose(
            image_request(None, Cell("3.12", "x86_64", cuda="13.0")), Log()
        )
