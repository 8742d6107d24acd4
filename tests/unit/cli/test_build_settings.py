"""What `wheelkiln build` takes from its caller's variables, a folder's table and `--set`."""

import os
from pathlib import Path

import pytest
from support import write_files

from wheelkiln.cli.build.table import find_own_table, how_to_set, read_flags
from wheelkiln.cli.build.variables import callers_variables, fit_to_cuda
from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log


@pytest.mark.parametrize(
    ("name", "value", "fate"),
    [
        ("CMAKE_ARGS", "-DUSE_CUDA=ON", "passed"),
        ("MAX_TOKENS", "131072", "passed"),
        ("NUM_KEY_VALUE_HEADS", "8", "passed"),
        ("PYTHON_EXECUTABLE", "python", "passed"),
        ("DB_PASSWORD", "1234", "secret"),
        ("API_TOKENS", "only-for-tests", "secret"),
        ("GH_PAT", "only-for-tests", "secret"),
        ("TWINE_USERNAME", "me", "secret"),
        ("MIRROR", "https://me:1234@example.invalid/", "secret"),
        ("PYTHONHOME", "/opt/python", "left out"),
        ("PIP_TARGET", "/opt/packages", "left out"),
        ("CUDACXX", "/opt/cuda/bin/nvcc", "left out"),
        ("BASH_FUNC_module%%", "() { :; }", "left out"),
    ],
)
def test_a_variable_reaches_the_build_unless_it_would_do_harm(monkeypatch, name, value, fate):
    monkeypatch.setenv(name, value)
    variables, secrets = callers_variables(Config(), passed=[])
    assert (name in variables, name in secrets) == (fate == "passed", fate == "secret")


def test_cuda_home_is_used_only_for_its_own_release(tmp_path, monkeypatch):
    home = tmp_path / "cuda"
    nvcc = "#!/bin/sh\necho release 12.8, V12.8.93"
    write_files(home, {"bin/nvcc": nvcc, "bin/cuobjdump": ""})
    (home / "bin/nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(home))
    host = Host(Cache(), read_indexes(), Log(), tmp_path, this_platform())
    variables, said = {"CPATH": f"{home}/include{os.pathsep}/opt/include"}, []

    assert fit_to_cuda(variables, "12.8", host, said.append) == variables | {"CUDA_HOME": str(home)}
    assert not said
    assert fit_to_cuda(variables, "13.0", host, said.append) == {"CPATH": "/opt/include"}
    assert "is not a whole toolkit of CUDA 13.0" in said[0]


def test_the_table_is_that_of_the_wheel_whose_source_the_folder_is(tmp_path):
    table = """
        [tool.wheelkiln]
        cache.remote = "https://cache.example.invalid"
        wheels.other = { source = "other" }
        wheels.slim = { source = "ops", default = false }
        wheels.full = { source = "ops", patches = ["fix.patch"], image = "mine", merge = true }
    """
    write_files(tmp_path, {"pyproject.toml": table, "ops/setup.py": "", "third/setup.py": ""})
    own = find_own_table(tmp_path / "ops", tmp_path)
    assert (own.name, own.unused) == ("full", ["image"])
    assert own.keys.wheel == {"patches": [str(tmp_path / "fix.patch")]}
    assert "cache" not in own.keys.top
    assert find_own_table(tmp_path / "third", tmp_path) is None


def test_flags_add_up():
    flags = ['requires = ["a"]', 'requires=["b"]', 'env.A = "1"', "env = { B = 2 }"]
    keys = read_flags([*flags, "cache.fingerprints = false"], Path())
    assert keys.wheel == {"requires": ["a", "b"], "env": {"A": "1", "B": 2}}
    assert keys.top == {"cache": {"fingerprints": False}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("skip-checks=[import]", "Put text in double quotes"),
        ('skip-check = ["import"]', "Did you mean 'skip-checks'"),
        ('requires = "ninja"', "must be a list"),
        ('runtime = "container"', "runtime doesn't apply to one wheel"),
        ("shards = 2", "shards doesn't apply to one wheel"),
    ],
)
def test_a_bad_flag_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        read_flags([text], Path())


def test_an_errors_advice_becomes_a_flag_and_a_builds_own_code_does_not():
    error = 'env = {"A": 1}\nTo compile it, give the wheel env = { FORCE_BUILD = "TRUE" }.'
    assert how_to_set(error).endswith("""again with --set 'env = { FORCE_BUILD = "TRUE" }'""")
