"""Every variable that a table gives its build is an input, whatever its name."""

import pytest

from wheelkiln.commands.variables import input_variables
from wheelkiln.config.schema import Wheel
from wheelkiln.system.cache_dir import Cache

EXT = """
    [tool.wheelkiln.ext]
    command = 'echo "$MAX_TOKENS $NUM_KEY_VALUE_HEADS" > built'
    pass-env = ["MAX_TOKENS"]
    env.NUM_KEY_VALUE_HEADS = "{heads}"
"""


def test_a_wheel_is_built_again(project, monkeypatch):
    table = "pass-env = ['MAX_TOKENS']\nbefore-build = 'echo $MAX_TOKENS > tiny/limit.txt'"
    project.package("pure").configure(table)
    for value in ("512", "4096"):
        monkeypatch.setenv("MAX_TOKENS", value)
        project.build()
        assert project.in_wheel("limit.txt").decode().strip() == value
    assert "up to date" in project.build()


def test_ext_is_built_again(project, monkeypatch):
    for tokens, heads in (("512", "8"), ("4096", "8"), ("4096", "32")):
        monkeypatch.setenv("MAX_TOKENS", tokens)
        project.configure(EXT.format(heads=heads), top='accept = ["nothing-compiled"]').nox("ext")
        assert (project.root / "built").read_text().split() == [tokens, heads]
    assert "up to date" in project.nox("ext")


@pytest.mark.parametrize(
    ("name", "value"), [("MY_TOKEN", "1234"), ("MIRROR", "https://me:1234@example.invalid/")]
)
def test_a_secret_cant_be_guessed_without_the_cache(tmp_path, monkeypatch, name, value):
    def inputs(cache):
        monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / cache))
        return input_variables(Wheel(pass_env=[name, "PLAIN"]), Cache())

    monkeypatch.setenv(name, value)
    monkeypatch.setenv("PLAIN", "1")
    here, elsewhere = inputs("one"), inputs("other")
    assert here == inputs("one") and here[name] not in (value, elsewhere[name])
    assert here["PLAIN"] == elsewhere["PLAIN"]
