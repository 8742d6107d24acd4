import re

import pytest

from wheelkiln.config.project import load_project, parse_size, recipes
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Wheel
from wheelkiln.config.wheels import choose_wheels, find_wheel
from wheelkiln.errors import ConfigError
from wheelkiln.run.pipeline import plan_change
from wheelkiln.run.planning.sessions import plan_session


def plan(tmp_path, text, encoding="utf-8"):
    (tmp_path / "pyproject.toml").write_text(text, encoding=encoding)
    return plan_change(tmp_path, None, select_all=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_bare_numbers_and_byte_order_marks_are_read_as_meant(tmp_path, encoding):
    text = "[tool.wheelkiln.matrix]\r\npython = [3.10]\r\ntorch = [2.10]\r\ncuda = [13.0]\r\n"
    [job] = plan(tmp_path, text, encoding).jobs
    assert (job.cell["python"], job.cell["torch"], job.cell["cuda"]) == ("3.10", "2.10", "13.0")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('runtme = "host"', "tool.wheelkiln.runtme is not a known key. Did you mean 'runtime'?"),
        ('main_branch = "x"', "Did you mean 'main-branch'?"),
        ('runtime = "docker"', "Choose from: auto, container, host"),
        ('ignore = "*.md"', 'tool.wheelkiln.ignore must be a list, not "*.md". Write ["*.md"].'),
        ('wheels.a.arch = ["8.0"]', "wheels.a.arch is not a known key. Did you mean 'archs'?"),
        ('wheels.a.archs = ["ampere"]', "wheels.a.archs: 'ampere' is not a GPU architecture"),
        ("wheels.a.archs = []", "wheels.a.archs is empty"),
        ('wheels.a.default = "no"', "wheels.a.default must be true or false"),
        ("wheels.a.env = { A = true }", "wheels.a.env.A must be a string, not true. Put it in q"),
        ('wheels.a.env = { "A B" = "1" }', "'A B' is not the name of an environment variable"),
        ('wheels.a.source = "nowhere"', "wheels.a.source: 'nowhere' is not a folder"),
        ('wheels.a.source = "x-1.tar.gz"', "there is no file"),
        ('wheels.a.source = "git+https://me:pw@example.invalid/x"', "holds credentials"),
        ('wheels."../a".source = "."', "name a wheel like a package"),
        ('wheels.source = "."', "Each wheel has its own"),
        ('matrix.pyton = ["3.12"]', "Did you mean 'python'?"),
        ('matrix.python = "3.12"', 'Write ["3.12"]'),
        ("matrix.python = []", "matrix.python is empty"),
        ("matrix.python = [3.1]", "can't be '3.1'. Write it like '3.12'"),
        ('matrix.cuda = ["cu130"]', "Write it like '13.0'"),
        ('matrix = { tensorflow = ["2.15.1"], torch = ["2.14.1"] }', "and not both"),
        ('matrix = { python = ["3.12"], exclude = [{ torch = "2.9.1" }] }', "exclude.torch is not"),
        ('matrix = { python = ["3.12"], exclude = [{ python = "3.12" }] }', "leaves no cell"),
        ('cache.max-size = "lots"', "'lots' is not a size"),
        ('torch-index = "https://me:pw@example.invalid/"', "WHEELKILN_TORCH_INDEX"),
        ('cache.remote = "redis://example.invalid"', "must start with https://"),
        ('accept = ["native_cpu"]', "Did you mean 'native-cpu'?"),
        ("runtime = ", "pyproject.toml is not valid TOML"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, line, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as error:
        plan(tmp_path, f"[tool.wheelkiln]\n{line}\n")
    assert "pw@" not in str(error.value)


@pytest.mark.parametrize("table", ["tool.wheelklin", "tools.wheelkiln", "wheelkiln"])
def test_a_misspelt_table_is_not_ignored(tmp_path, table):
    with pytest.raises(ConfigError, match="Spell it exactly"):
        plan(tmp_path, f'[{table}]\nruntime = "host"\n')


def test_with_no_table_the_project_itself_is_built(tmp_path):
    [job] = plan(tmp_path, '[project]\nname = "my_ops"\n[tool.wheel]\nx = 1\n').jobs
    assert (job.name, sorted(job.cell)) == ("my_ops", ["platform", "python"])


def test_a_tables_matrix_replaces_its_recipes(tmp_path):
    jobs = plan(tmp_path, '[tool.wheelkiln.wheels.deepray]\nmatrix.tensorflow = ["2.16.2"]').jobs
    assert [set(job.cell) for job in jobs] == [{"python", "tensorflow", "platform"}]


def test_a_table_is_laid_over_its_recipe(tmp_path):
    text = """
        [tool.wheelkiln.wheels.fa]
        source = "flash_attn==2.7.4"
        env = { A = 1 }
        requires = ["einops"]
    """
    (tmp_path / "pyproject.toml").write_text(text)
    wheel = load_project(tmp_path).config.wheels["fa"]
    assert wheel.source == "flash_attn==2.7.4"
    assert wheel.env == {"FLASH_ATTENTION_FORCE_BUILD": "TRUE", "A": "1"}
    assert wheel.requires == ["packaging", "psutil", "einops"]


def test_the_corpus_builds_by_name_and_never_applies_to_a_users_table_or_source(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.wheelkiln.wheels]\nmmcv = {}\nssm.source = "mamba-ssm==2.2.4"'
    )
    project = load_project(tmp_path)
    [name] = choose_wheels(project, ["Mamba_SSM"], None)
    assert find_wheel(project, name, None).env == {"MAMBA_FORCE_BUILD": "TRUE"}
    assert find_wheel(project, "mmcv", None) == Wheel()
    assert find_wheel(project, "ssm", None) == Wheel(source="mamba-ssm==2.2.4")
    assert find_wheel(project, name, "mamba-ssm==2.2.4") == Wheel(source="mamba-ssm==2.2.4")


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_plans_by_its_name(tmp_path, name):
    (tmp_path / "pyproject.toml").write_text("")
    plan = plan_session("wheels", load_project(tmp_path), Request(names=[name])).plan
    assert [job.name for job in plan.jobs] == [name]


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("1.5GB", 15 * 10**8), ("2 MiB", 2 << 20)])
def test_sizes(text, size):
    assert parse_size(text, "size") == size


def test_a_utf_16_pyproject_is_refused_since_no_backend_reads_it(tmp_path):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        plan(tmp_path, "[tool.wheelkiln]\n", "utf-16")
