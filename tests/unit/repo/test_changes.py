import pytest
from support import Project, commit_all, git, write_files

from wheelkiln.errors import ConfigError
from wheelkiln.run.pipeline import plan_change

OTHER = '[tool.wheelkiln.wheels.other]\nsource = "examples/other"\npaths = ["examples/**"]\n'


@pytest.fixture
def repository(project):
    project.package("c").configure(OTHER).write({"examples/other/setup.py": ""})
    commit_all(project.root)
    git(project.root, "checkout", "-q", "-b", "work")
    return project


def reasons(project, base=None):
    return {job.name: job.reason for job in plan_change(project.root, base, False).jobs}


def test_a_change_selects_the_wheel_whose_paths_it_touches(repository):
    assert reasons(repository) == {}
    repository.write({"examples/other/a 'é'.cu": ""})
    assert reasons(repository) == dict.fromkeys(
        ["tiny", "other"], "examples/other/a 'é'.cu changed"
    )
    commit_all(repository.root)
    (repository.root / "csrc/answer.c").unlink()
    assert reasons(repository, "HEAD") == {"tiny": "csrc/answer.c changed"}


def test_our_own_output_selects_nothing_and_a_document_selects_what_can_read_it(repository):
    repository.write({"wheelhouse/a.whl": "", ".wheelkiln/report.json": ""})
    assert reasons(repository) == {}
    assert reasons(repository.write({"README.md": ""})) == {"tiny": "README.md changed"}


def test_a_file_above_the_project_selects_its_wheel_and_not_its_image(tmp_path):
    project = Project(tmp_path / "top/python/ops").package("pure").write({"Dockerfile": ""})
    project.configure("[tool.wheelkiln.images.a]")
    base = commit_all(tmp_path / "top")
    write_files(tmp_path, {"top/csrc/a.c": ""})
    assert reasons(project, base) == {"tiny": "../../csrc/a.c changed"}


def test_an_edit_to_a_table_selects_its_wheel(repository):
    repository.configure(f'paths = ["csrc/**"]\n{OTHER}')
    commit_all(repository.root)
    repository.configure(f'paths = ["csrc/**"]\n{OTHER}env = {{ A = "1" }}\n')
    assert reasons(repository, "HEAD") == {"other": "its settings in pyproject.toml changed"}


def test_the_base_is_the_merge_base_or_on_main_the_parent(repository):
    fork = git(repository.root, "rev-parse", "HEAD")
    git(repository.root, "checkout", "-q", "main")
    commit_all(repository.write({"csrc/new.c": ""}).root)
    assert reasons(repository) == {"tiny": "csrc/new.c changed"}
    git(repository.root, "checkout", "-q", "work")
    assert reasons(repository) == {}
    assert plan_change(repository.root, "main", False).base == fork


def test_with_no_base_everything_is_selected_and_says_why(repository, monkeypatch):
    with pytest.raises(ConfigError, match="no such commit"):
        reasons(repository, "--output=oops")
    git(repository.root, "branch", "-D", "main")
    assert set(reasons(repository).values()) == {"no base: main is not in this clone"}
    monkeypatch.setenv("CI", "true")
    assert sorted(reasons(repository)) == ["other", "tiny"]
